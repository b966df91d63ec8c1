from dbthroughput.backends.direct import Placer
from dbthroughput.backends.source import RecordSource
from dbthroughput.storage import Content

class MiniDbCursor(RecordSource):
    def __init__(self, content: Content) -> None: ...
    def close(self) -> None: ...

class MiniDbPlacer(Placer):
    def __init__(self, descriptor: int) -> None: ...
