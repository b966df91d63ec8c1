"""pyarrow, which is an extra."""

from dbthroughput.backends.faults import Fault, describe_exception
from dbthroughput.system.shell import install_command

try:
    import pyarrow as arrow
    import pyarrow.compute  # now, or the first cast would import it while the clock runs
    from pyarrow import parquet
except ImportError as error:
    raise Fault(f"Parquet needs pyarrow ({error}); run: {install_command('pyarrow')}") from None

__all__ = ["arrow", "explain", "parquet"]


def explain(error: Exception) -> str:
    # pyarrow raises an OSError without a number for what it cannot parse.
    is_unparsed = isinstance(error, OSError) and error.errno is None
    if is_unparsed or isinstance(error, arrow.ArrowInvalid | UnicodeDecodeError):
        cause = " ".join(str(error).split())[:200]
        return f"the file is damaged or no Parquet ({cause}); restore it from a good copy"
    return describe_exception(error)
