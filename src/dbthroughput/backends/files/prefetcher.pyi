from dbthroughput.backends.prefetcher import Prefetcher

class FilesPrefetcher(Prefetcher):
    def __init__(self, folder: bytes) -> None: ...
