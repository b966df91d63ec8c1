"""How an environment is opened; both engines open it alike."""

from msgspec import Struct

from dbthroughput.backends.lmdb.layout import Layout

MAX_TABLES = 10_000


class Settings(Struct, frozen=True):
    layout: Layout
    is_1_0: bool
    lock: bool
    readahead: bool
    map_size: int
    max_tables: int  # room for each takes memory, which adds up over thousands of parts
    mode: int  # of a lock file that has to be created
