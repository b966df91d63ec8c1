from dbthroughput.backends.source import RecordSource

class RowSource(RecordSource):
    def __init__(self, table: object, gives_fields: bool) -> None: ...
