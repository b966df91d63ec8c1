class ReadQueue:
    pid: int
    capacity: int
    def __init__(self, capacity: int) -> None: ...
