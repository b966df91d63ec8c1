"""Walks through a sample. In Python that would take longer than parsing it did."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE

import numpy as np

from dbthroughput.records.array_forms import array_in
from dbthroughput.records.images import decode as decode_image
from dbthroughput.records.images import starts_like_an_image
from dbthroughput.records.places import with_first_resized
from dbthroughput.records.sample import Sample, Undecodable, WrongKind

cdef enum:
    # A pickle can hold itself, or double itself at each level.
    MOST_LEVELS = 100
    MOST_ITEMS = 100_000_000
    MOST_KEYS_OF_AN_ARRAY = 5
    SHORTEST_IMAGE = 26

cdef object bool_type = type(True)
cdef object ndarray = np.ndarray, generic = np.generic, asarray = np.asarray, UINT8 = np.dtype("u1")


cdef class Deferred:
    pass


@cython.final
cdef class Opener:
    """Opens one sample. It copies the containers that change, since a user's may be reused."""

    cdef object first_image
    cdef object open_image, size
    cdef bint spells_out_arrays
    cdef Py_ssize_t items

    def __init__(self, open_image, bint spells_out_arrays, size=None):
        self.open_image, self.spells_out_arrays, self.size = open_image, spells_out_arrays, size

    def open(self, value):
        return self.visit(value, 0)

    cdef inline object visit(self, value, int level):
        return value if is_plain(<PyObject *>value) else self.visit_other(value, level)

    cdef object visit_other(self, value, int level):
        if isinstance(value, bytes):
            return self.image_in(value, value) if self.could_be_image(value) else value
        if isinstance(value, dict):
            self.enter(len(value), level)
            if self.spells_out_arrays and len(value) <= MOST_KEYS_OF_AN_ARRAY:
                if b"data" in value or "data" in value or "__ndarray__" in value:
                    if (array := array_in(value)) is not None:
                        return self.visit(array, level)
            return self.visit_dictionary(value, level + 1)
        if isinstance(value, (list, tuple)):
            self.enter(len(value), level)
            return self.visit_sequence(value, level + 1)
        if isinstance(value, Deferred):
            return self.visit((<Deferred>value).array, level)
        if type(value) is not ndarray:
            if isinstance(value, generic) or not is_like_an_array(value):
                return value
            try:
                value = asarray(value)
            except (TypeError, RuntimeError):  # as a tensor on a GPU does
                return value
        if self.open_image is None:  # it goes to a user's function, which may change it
            return value if value.flags.writeable else value.copy("K")
        # OpenCV gives an image file as an array of bytes.
        if value.dtype is UINT8 and value.ndim and value.size == len(value):
            if self.could_be_image(value[:SHORTEST_IMAGE].tobytes()):
                return self.image_in(value.tobytes(), value)
        return value

    cdef object visit_dictionary(self, value, int level):
        changed = None
        for key, item in (<dict>value if type(value) is dict else dict(value)).items():
            if (opened := self.visit(item, level)) is not item:
                if changed is None:
                    changed = dict(value)
                changed[key] = opened
        return value if changed is None else changed

    cdef object visit_sequence(self, value, int level):
        cdef list changed = None
        cdef Py_ssize_t index = -1
        while (index := index + 1) < PySequence_Fast_GET_SIZE(value):
            if is_plain(PySequence_Fast_GET_ITEM(value, index)):
                continue
            item = <object>PySequence_Fast_GET_ITEM(value, index)
            if (opened := self.visit_other(item, level)) is not item:
                if changed is None:
                    changed = list(value)
                changed[index] = opened
        if changed is None:
            return value
        return tuple(changed) if isinstance(value, tuple) else changed

    cdef inline int enter(self, Py_ssize_t items, int level) except -1:
        self.items += items
        if level >= MOST_LEVELS or self.items > MOST_ITEMS:
            raise Undecodable("it has over 100 levels or 100 million items, which are the limits")
        return 0

    cdef inline bint could_be_image(self, value) except -1:
        # Text can start like a PGM file.
        if self.open_image is None or len(value) < SHORTEST_IMAGE or value.startswith(b"P"):
            return False
        return starts_like_an_image(value)

    cdef object image_in(self, file, stored):
        try:
            image = self.open_image(file, self.size if self.first_image is None else None)
        except WrongKind:  # other data can start like an image by chance
            return stored
        if self.first_image is None:
            self.first_image = image
        return image.content


def sample_of(content, size, bint spells_out_arrays=False):
    """Makes arrays of the images in `content`, and of whatever else stands for one."""
    cdef Opener opener = Opener.__new__(Opener)
    opener.open_image, opener.spells_out_arrays, opener.size = decode_image, spells_out_arrays, size
    content = opener.visit(content, 0)
    if opener.first_image is not None:
        return Sample(content, opener.first_image.first, opener.first_image.layout)
    return Sample(content) if size is None else with_first_resized(content, size)


cdef inline bint is_plain(PyObject *value) noexcept:
    cdef void *kind = value.ob_type
    return (
        kind == <void *>int or kind == <void *>float or kind == <void *>str or kind == <void *>bool_type
        or value == <void *>None
    )


cdef inline bint is_like_an_array(value) except -1:
    kind = type(value)
    return hasattr(kind, "__array__") or hasattr(kind, "__array_interface__") or PyObject_CheckBuffer(value)


cpdef Py_ssize_t bytes_in(value) except -1:
    """Returns about how much memory an opened sample takes."""
    cdef Py_ssize_t size = 8
    if isinstance(value, (bytes, str)):
        return size + len(value)
    if type(value) is ndarray:
        return value.nbytes
    if isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            size += bytes_in(item)
    return size
