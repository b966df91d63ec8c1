from dbthroughput.backends.direct import Placer
from dbthroughput.backends.prefetcher import Prefetcher

class FilesPrefetcher(Prefetcher):
    def __init__(self, folder: bytes) -> None: ...

class FilesPlacer(Placer):
    def __init__(self, folder: bytes) -> None: ...
