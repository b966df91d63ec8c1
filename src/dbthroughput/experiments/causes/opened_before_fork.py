"""Workers use a file that was opened before they were forked, and share its position or locks.
They can read wrong data without an error.

It is reported even if the job keeps up. The edit opens the file in each worker, and is not timed.
"""

import ast

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.experiments.causes.reopens_per_sample import OPEN_ONCE
from dbthroughput.measure.survey import Holding

_SENTENCE = "Open it in each worker."


def find(symptoms: Symptoms) -> Finding | None:
    if not (handle := next(iter(symptoms.survey.inherited.values()), None)):
        return None
    name = f"self.{handle.attribute}" if handle.attribute else "the dataset"
    what = f"opens {name} before the workers are forked, so they all share one handle"
    lines = ("# Keep only its path in __init__, and open it at the first use in each process.",)
    fix = _lazily(handle) or Fix(_SENTENCE, lines=lines)
    return Finding(what, symptoms.place_of_holding(handle), None, fix)


def _lazily(handle: Holding) -> Fix | None:
    source, name = source_of(handle.file), handle.attribute
    found = source.assignment(handle.owner, name)
    if not (
        found
        and isinstance(found.value, ast.Call)
        and ast.unparse(found.targets[0]) == f"self.{name}"
    ):
        return None
    function = source.function_at(found.lineno)
    if not function or function.name != "__init__" or not handle.path.endswith(name):
        return None
    opener = ", ".join([source.text_of(found.value.func), *source.arguments_of(found.value)])
    edits = (
        source.above(
            function,
            "@property",
            f"def {name}(self):",
            f"    return open_once(self._open_{name})",
            "",
        ),
        source.replacing(found, f"self._open_{name} = functools.partial({opener})"),
    )
    return Fix(_SENTENCE, edits, helpers=(OPEN_ONCE,))
