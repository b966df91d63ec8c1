"""Turns a batch of values into arrays, and stacks them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from dbthroughput.notice import Notice
from dbthroughput.records import codecs, images
from dbthroughput.records.codec import Codec
from dbthroughput.records.descriptors import describe, likely_layout
from dbthroughput.records.recognition import recognize
from dbthroughput.records.sample import Sample, Size, Undecodable, WrongKind
from dbthroughput.units import format_bytes

_ADVICE = "choose another --decode, or leave such records out with --prefix or --table"


class BadRecord(Exception):
    """The value at `index` in a batch cannot be used. A user's exception is its `__cause__`."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


class Decoder:
    """`how` is a codec's name, "auto", or a user's function."""

    def __init__(
        self, how: str | Callable[[bytes], object], size: Size | None, most_bytes: int
    ) -> None:
        self._codecs: list[Codec] = []
        self._decode: Callable[[bytes, Size | None], Sample]
        if not isinstance(how, str):
            self._decode = partial(_with_function, how)
        elif how == "auto":
            self._codecs, self._decode = codecs.load_all(), self._with_any_codec
        else:
            self._codecs = [codecs.load(how)]
            self._decode = self._codecs[0].decode
        self._size = size
        self._most_bytes = most_bytes

    def cautions(self, value: bytes) -> Iterator[Notice]:
        for codec in self._codecs:
            with suppress(Undecodable):
                if codec.could_be(value) and (notice := codec.caution(value)):
                    yield notice

    def each(self, values: Sequence[bytes], keep: bool = False) -> list[Sample]:
        decode, size, samples, held = self._decode, self._size, [], 0
        for index, value in enumerate(values):
            try:
                sample = decode(value, size)
            except Undecodable as error:
                problem = f"does not decode: {error}"
                if isinstance(error, WrongKind):
                    problem += f". It looks like {recognize(value)[0]}: {_ADVICE}"
                raise BadRecord(index, problem) from error.__cause__
            if keep:
                samples.append(sample)
                if (held := held + sum([array.nbytes for array in sample[1]])) > self._most_bytes:
                    limit = format_bytes(self._most_bytes)
                    raise BadRecord(index, f"takes its batch over {limit}; lower --batch-size")
        return samples

    def stacked(self, values: Sequence[bytes]) -> Sample:
        """Returns new, writable arrays."""
        for codec in () if self._size else self._codecs:
            if batch := codec.decode_batch(values):
                return batch
        samples = self.each(values, keep=True)
        if self._size and len({arrays[0].shape for _, arrays in samples}) > 1:
            samples = list(map(_in_colour, samples))
        forms = [(layout, [(a.shape, a.dtype) for a in arrays]) for layout, arrays in samples]
        for index, form in enumerate(forms):
            if form != forms[0]:
                raise BadRecord(index, self._misfit(samples[index], samples[0]))
        columns = zip(*(arrays for _, arrays in samples), strict=True)
        # Lists, since numpy takes a tuple for one record of a structured type.
        return samples[0][0], [
            np.array(list(each), each[0].dtype.newbyteorder("="), order="C") for each in columns
        ]

    def _with_any_codec(self, value: bytes, size: Size | None) -> Sample:
        fault = None
        for codec in self._codecs:
            try:
                if codec.could_be(value):
                    return codec.decode(value, size)
            except WrongKind:
                continue
            except Undecodable as error:
                fault = fault or error
        raise fault or WrongKind(f"it is no {', '.join(each.title for each in self._codecs)}")

    def _misfit(self, sample: Sample, first: Sample) -> str:
        remedy = "select one kind with --prefix or --table, or give --batch-size 1"
        if not self._size:
            remedy = f"bring images to one size with --resize HxW, {remedy}"
        return f"is {_shapes(sample)}, but its batch began with {_shapes(first)}; {remedy}"


def _shapes(sample: Sample) -> str:
    layout, arrays = sample
    return ", ".join(
        describe(array.dtype.name, array.shape, None if index else layout)
        for index, array in enumerate(arrays)
    )


def _in_colour(sample: Sample) -> Sample:
    layout, pixels = images.as_rgb(sample[1][0], sample[0])
    return layout, [pixels, *sample[1][1:]]


def _with_function(function: Callable[[bytes], object], value: bytes, size: Size | None) -> Sample:
    try:
        result = function(value)
    except (Exception, SystemExit) as error:
        raise Undecodable("the --decode function failed") from error
    is_several = isinstance(result, tuple) or (
        isinstance(result, list) and any(isinstance(part, np.ndarray) for part in result)
    )
    try:
        arrays = [np.asarray(part) for part in (result if is_several else [result])]  # type: ignore[attr-defined]
    except Exception:
        arrays = []
    if not arrays or any(array.dtype.hasobject for array in arrays):
        raise Undecodable(
            f"the --decode function gave a {type(result).__name__} that is neither an array "
            "nor a tuple of arrays"
        )
    layout = likely_layout(arrays[0].shape)
    if size:
        arrays[0] = images.resize(arrays[0], layout, size)
    return layout, arrays
