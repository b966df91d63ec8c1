"""The numbers of a sample become a Python list, one object each, and then an array again.

They can stay in arrays, as a Hugging Face dataset gives them `with_format("numpy")`.
"""

from dbthroughput.training.profile import Span, own_place
from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import MANY_NUMBERS, SECONDS_FOR_A_NUMBER

_MIND = "# Mind that + joins two lists, but adds two arrays: use numpy.concatenate."
_WITH_FORMAT = Fix(
    'Have the dataset give arrays, with with_format("numpy").',
    (_MIND, 'dataset = dataset.with_format("numpy")  # which makes floats of 32 bits'),
)
_IN_ARRAYS = Fix("Keep the numbers in arrays.", (_MIND, "ids = row.copy()  # and not row.tolist()"))


def find(symptoms: Symptoms) -> Finding | None:
    def numbers(span: Span) -> float:
        """Returns how many of a sample's numbers it converts. A tokenizer does more."""
        line = symptoms.line_of(span)
        if not own_place(span.stack):  # then PyTorch is collating
            return symptoms.profile.sample.numbers
        converts = line.seconds < SECONDS_FOR_A_NUMBER * line.numbers
        count = symptoms.for_a_batch(line.numbers) / symptoms.batch_size
        return count if converts and not symptoms.transform_of(span) else 0

    if not (spans := [span for span in symptoms.spans if numbers(span) >= MANY_NUMBERS]):
        return None
    is_arrow = any(symptoms.is_under(span, r"^datasets\.") for span in spans)
    what = "takes the numbers of each sample through Python lists"
    return symptoms.finding(what, spans, _WITH_FORMAT if is_arrow else _IN_ARRAYS)
