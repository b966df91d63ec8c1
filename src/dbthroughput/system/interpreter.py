"""Checks that another Python can serve as a worker."""

import re
import subprocess

from dbthroughput.errors import UsageError

# A database folder called "lmdb" must not be imported.
IGNORE_CURRENT_FOLDER = "import sys; sys.path[:] = filter(None, sys.path); "

_SECONDS_TO_ANSWER = 60
_QUESTION = "import dbthroughput; print('\\nversion=' + dbthroughput.__version__)"


def require_release(executable: str, ours: str) -> None:
    """A command and its workers exchange internal messages, which any release may change."""
    try:
        answer = subprocess.run(
            [executable, "-c", IGNORE_CURRENT_FOLDER + _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
        )
    except OSError as error:
        raise UsageError(f"--python: cannot start {executable}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"--python: {executable} did not answer within a minute") from None
    theirs = re.search(r"^version=(.*)", answer.stdout, re.MULTILINE)
    if not theirs:
        reason = (answer.stderr.strip().splitlines() or ["it does not seem to be a Python"])[-1]
        raise UsageError(
            f"--python: {executable} cannot import dbthroughput ({reason}); "
            f"install version {ours} in its environment"
        )
    if theirs[1] != ours:
        raise UsageError(
            f"--python: {executable} has dbthroughput {theirs[1]}, and this command is {ours}; "
            "install the same version in both environments"
        )
