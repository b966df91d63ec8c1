"""The errors that dbthroughput raises."""

import os

TYPE_CHECKING = False  # importing typing here would delay the handling of Ctrl-C
if TYPE_CHECKING:
    from dbthroughput.notices import Notice

__all__ = ["DatabaseError", "Error", "UsageError"]


class Error(Exception):
    """Base of all our errors. The command line exits with status 3."""

    warnings: "tuple[Notice, ...]" = ()
    """Those that were gathered before the failure, and may be its cause."""

    def __str__(self) -> str:
        from dbthroughput.masking import masked

        return masked(self._text())

    def _text(self) -> str:
        return super().__str__()


class UsageError(Error):
    """The request is wrong, whatever the data. The command line exits with status 2."""


class DatabaseError(Error):
    """The database at `path` cannot be read or written; `cause` says why and what to try."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        self.path = os.fspath(path)
        self.cause = cause
        super().__init__(self.path, cause)

    def _text(self) -> str:
        return f"{self.path}: {self.cause}"
