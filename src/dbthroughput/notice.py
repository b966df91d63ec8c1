"""A warning that travels with a result."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dbthroughput.masking import printable

# The codes that our own judgements depend on.
DIRECT_READS, PARTIAL_COVERAGE, UNEVEN_CACHE = "direct-reads", "partial-coverage", "uneven-cache"
SLOW_START, EARLY_IN_PASS = "slow-start", "early-in-pass"
READ_AMPLIFICATION, OVERSUBSCRIBED = "read-amplification", "oversubscribed"


@dataclass(frozen=True)
class Notice:
    """Says why a number may mislead, and what to do about it. The `code` is stable.

    `message` joins the finding and the remedy. A result file keeps only the code and the message.
    """

    code: str
    finding: str = field(default="", compare=False)
    remedy: str = field(default="", compare=False)
    message: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "finding", self.finding or self.message)
        object.__setattr__(self, "message", " ".join(filter(None, [self.finding, self.remedy])))

    def about(self, subject: str) -> "Notice":
        return Notice(self.code, f"{subject}: {self.finding}", self.remedy)


def warning_lines(notices: Iterable[Notice]) -> str:
    return "".join(printable(f"warning [{each.code}]: {each.message}") + "\n" for each in notices)
