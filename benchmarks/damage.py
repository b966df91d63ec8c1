"""What the checking commands make of thousands of damaged copies."""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import HERE, print_table

from dbthroughput.system import launch

sys.path.append(str(HERE.parent / "tests"))
from support import forking
from support.damage import ROW_SUBJECTS, SUBJECTS, UNSEEN, WARNED, trials

COPIES, COPIES_OF_ROWS = 375, 12  # of each subject


def damage() -> None:
    _damage([name for name in SUBJECTS if name not in ROW_SUBJECTS], COPIES)


def of_rows() -> None:
    _damage(list(ROW_SUBJECTS), COPIES_OF_ROWS)


def _damage(subjects: list[str], copies: int) -> None:
    with ProcessPoolExecutor() as pool:
        outcomes = pool.map(_outcomes, subjects, [copies] * len(subjects))
        counts = dict(zip(subjects, outcomes, strict=True))
    total = sum(counts.values(), Counter())
    rows = []
    for subject, own in (counts | {"all": total}).items():
        named = [own["right"], own["refused"], own[WARNED]]
        named.append(sum(own[kind] for kind in UNSEEN))
        rows.append([subject, *(f"{count:,}" for count in [*named, own.total() - sum(named)])])
    print_table(["database", "right", "refused", "warned", "a stated limit", "wrong"], rows)
    for outcome, count in total.items():
        if outcome not in ("right", "refused"):
            print(f"{count:,}: {outcome}")


def _outcomes(subject: str, copies: int) -> Counter[str]:
    forking.start_server()
    launch.Popen = forking.popen  # the imports would take nine tenths of the time
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(copies)
        return Counter(outcome for _, outcome in trials(subject, seeds, Path(folder)))
