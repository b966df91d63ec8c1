from pathlib import Path

class Prefetcher:
    def request_all(self, locators: list[bytes | None]) -> None: ...

class MappedFile:
    def __init__(self, path: Path) -> None: ...
