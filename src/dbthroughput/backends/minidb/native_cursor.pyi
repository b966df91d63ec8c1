from dbthroughput.backends.prefetcher import MappedFile, Prefetcher
from dbthroughput.backends.source import RecordSource
from dbthroughput.storage import Content

class MiniDbCursor(RecordSource):
    def __init__(self, content: Content) -> None: ...
    def close(self) -> None: ...

class MiniDbPrefetcher(Prefetcher):
    def __init__(self, file: MappedFile) -> None: ...
