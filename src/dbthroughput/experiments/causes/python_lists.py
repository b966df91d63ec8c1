"""The numbers of a sample become a Python list, one object each, and then an array again.

A Hugging Face dataset is tried with `with_format("numpy")`, and other code without the lists.
"""

import ast

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import Replacement, source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms, share_of
from dbthroughput.measure.survey import Span

_MANY_NUMBERS, _BYTES_FOR_A_NUMBER = 64, 4
_SOME_TIME = 0.05  # a label that becomes a list is no matter
_HUGGING_FACE = "datasets.arrow_dataset.Dataset"
# Each lookup makes a Python formatter, even if it then uses another.
_FORMATTING = r"^datasets\.formatting\.formatting\.Python(Formatter|ArrowExtractor)\.(?!__init__)"
_TO_LISTS = r"\.(tolist|to_pylist|to_pydict|as_py)$"
_TO_ARRAYS = r"^torch\.([\w.]*\.)?((as_)?tensor|\w*Tensor|collate)$|^numpy\.(as)?array$"
_ARRAYS = {
    "tolist": ".copy()",
    "to_pylist": ".to_numpy(zero_copy_only=False).copy()",
    "as_py": ".values.to_numpy(zero_copy_only=False).copy()",
}
_SENTENCE = "Keep the numbers in arrays."


def find(symptoms: Symptoms) -> Finding | None:
    sample = symptoms.survey.sample
    converting = symptoms.under(f"{_FORMATTING}|{_TO_LISTS}")
    numbers = (
        sample.numbers + (share_of(converting) > _SOME_TIME) * sample.bytes / _BYTES_FOR_A_NUMBER
    )
    if numbers < _MANY_NUMBERS:
        return None
    spans = list(dict.fromkeys([*converting, *symptoms.under(_TO_ARRAYS)]))
    if symptoms.under(_FORMATTING):
        fix = _with_format(symptoms)
    else:
        edits = dict.fromkeys(x for span in converting for x in _without_lists(symptoms, span))
        hint = "# Have each sample return a NumPy array or a tensor, and store it as one."
        fix = (
            Fix(_SENTENCE, tuple(edits), trial="any batches")
            if edits
            else Fix(_SENTENCE, lines=(hint,))
        )
    count = f"about {sample.numbers:,.0f}" if sample.numbers >= _MANY_NUMBERS else "the"
    return symptoms.finding(f"takes {count} numbers of a sample through Python lists", spans, fix)


def _with_format(symptoms: Symptoms) -> Fix:
    sentence = 'Have the dataset give arrays, with with_format("numpy").'
    held = next((x for x in symptoms.survey.holdings.values() if x.type == _HUGGING_FACE), None)
    if held and not held.path:
        return Fix(
            sentence, arguments=(("dataset", '{}.with_format("numpy")'),), trial="any batches"
        )
    file, line = symptoms.place_of(symptoms.under(_FORMATTING))
    source, name = source_of(file), f"self.{held.attribute}" if held else None
    for node in source.at(line, ast.Subscript):
        if ast.unparse(node.value) == name:
            once = source.above(
                source.statement_of(node),
                'if not hasattr(self, "_arrays"):',
                f'    self._arrays = {name}.with_format("numpy")',
            )
            edits = once, source.replacing(node.value, "self._arrays")
            return Fix(sentence, edits, trial="any batches")
    return Fix(sentence, lines=("# Where it is loaded:", 'dataset = dataset.with_format("numpy")'))


def _without_lists(symptoms: Symptoms, span: Span) -> list[Replacement]:
    file, line = symptoms.place_of_span(span)
    source, found = source_of(file), []
    for call in source.at(line, ast.Call):
        if isinstance(call.func, ast.Attribute) and (ending := _ARRAYS.get(call.func.attr)):
            found.append(source.replacing(call, source.text_of(call.func.value) + ending))
    return found[:1]
