from dbthroughput.backends.lmdb.pages import Tree
from dbthroughput.backends.prefetcher import MappedFile, Prefetcher

class LmdbPrefetcher(Prefetcher):
    def __init__(
        self, file: MappedFile, tree: Tree, page_size: int, is_1_0: bool, leaves_stay: bool
    ) -> None: ...
