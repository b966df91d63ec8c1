"""An option of a plug-in may have a faster choice.

Each of its choices is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.backends.rows.format import RowFormat
from dbthroughput.experiments.causes import with_backend_option
from dbthroughput.measure.workload import BACKEND_FLAGS
from dbthroughput.system.shell import shell_command


def changes(evidence: Evidence) -> Iterator[Change]:
    if not evidence.format or isinstance(evidence.format, RowFormat):
        return  # the options of a format of rows say what a record is
    for name, option in evidence.format.options.items():
        for value in () if name in BACKEND_FLAGS else option.choices:
            if value != evidence.workload.option.get(name):
                label = shell_command(["--option", f"{name}={value}"])
                yield with_backend_option(evidence, label, name, value)
