from dbthroughput.backends.cursor import Record

class KeyFilter:
    def add(self, batch: list[Record]) -> list[bytes]: ...
