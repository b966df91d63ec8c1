from dbthroughput.backends.direct import Placer
from dbthroughput.backends.source import RecordSource

class RowSource(RecordSource):
    def __init__(self, table: object, gives_fields: bool) -> None: ...

class RowPlacer(Placer):
    def __init__(self, descriptor: int, table: object, gives_fields: bool) -> None: ...
