"""The records in which datasets keep their length and the like, beside the samples."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice

from dbthroughput import notices
from dbthroughput.backends.open_parts import OpenParts
from dbthroughput.backends.source import RecordSource, records_of
from dbthroughput.notices import Notice

# These count or list the samples, so they are false of any other selection of them.
INDEXES = frozenset(
    b"length __len__ __keys__ num-samples num_examples id_to_idx nextid deleted_ids".split()
)
KEYS = INDEXES | {b"metadata", b"__metadata__", b"serialization_format"}

_WITNESSES, _MOST_KEYS_SEARCHED = 16, 100_000
_MIDDLE_OF_THE_ALPHABET = b"l"  # a vocabulary starts with numbers and signs
_WORD = re.compile(rb"[^0-9\x00-\x1f]+")


def bookkeeping_keys(opened: OpenParts, reads_all: bool = False) -> frozenset[bytes]:
    """Returns the keys that mean bookkeeping in this dataset.

    Where the samples are named by words, `length` may be one of them. It is, if its value is built
    like theirs. Unsorted data is searched to its end only for a caller that `reads_all` anyway.
    """
    if not (usual := _forms_under_words(opened)):
        return KEYS
    samples, others, left = set[bytes](), set[bytes](), None if reads_all else _MOST_KEYS_SEARCHED
    for part, name in opened.tables:
        if left == 0:
            break
        with opened.visit(part) as database:
            for key, value in islice(_records_to_search(database.source(name)), left):
                left = left and left - 1
                if value is not None:
                    (samples if _form_of(value) in usual else others).add(key)
    return frozenset(key for key in KEYS if key.startswith(b"__") or key in others - samples)


def names_of(keys: Iterable[bytes]) -> str:
    return ", ".join(sorted(map(os.fsdecode, keys)))


def notice_of_skipping(keys: Iterable[bytes]) -> Notice:
    return notices.SKIPPED_METADATA.format(names=names_of(keys))


def _forms_under_words(opened: OpenParts) -> set[object]:
    """Returns how some samples are built, if most of them are named by words."""
    for part, name in opened.tables:
        with opened.visit(part) as database:
            if keys := _witnesses(source := database.source(name), lambda key: False):
                if 2 * sum(bool(_WORD.fullmatch(key)) for key in keys) <= len(keys):
                    break
                return {_form_of(x or b"") for x in _witnesses(source, lambda key: True).values()}
    return set()


def _witnesses(source: RecordSource, wanted: Callable[[bytes], bool]) -> dict[bytes, bytes | None]:
    """Returns some records that are surely samples."""
    found: dict[bytes, bytes | None] = {}
    for start in (_MIDDLE_OF_THE_ALPHABET, b"") if source.is_sorted else (b"",):
        with closing(records_of(source, start, wanted)) as records:
            samples = (record for record in records if record[0] not in KEYS)
            found.update(islice(samples, _WITNESSES - len(found)))
    return found


def _records_to_search(source: RecordSource) -> Iterator[tuple[bytes, bytes | None]]:
    for start in KEYS if source.is_sorted else [b""]:
        with closing(records_of(source, start, KEYS.__contains__)) as records:
            yield from islice(records, 1 if source.is_sorted else None)


def _form_of(value: bytes) -> object:
    from dbthroughput.records.recognition import recognize  # with numpy

    kind, _, fields = recognize(value)
    return kind, value.strip().isdigit(), frozenset((each.name, each.type) for each in fields)
