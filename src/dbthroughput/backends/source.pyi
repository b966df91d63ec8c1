from dbthroughput.backends.table import Table

class RecordSource:
    part: int

class PythonSource(RecordSource):
    def __init__(self, table: Table) -> None: ...
