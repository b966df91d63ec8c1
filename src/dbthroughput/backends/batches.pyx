"""Groups records for an engine's batched writes, in bounded memory."""

cdef enum:
    BATCH_BYTES = 1 << 20  # within the CPU's cache
    BYTES_PER_RECORD_OBJECT = 150


def in_batches(records):
    cdef list batch = []
    cdef Py_ssize_t size = 0
    cdef bytes key, value
    for record in records:
        key, value = record
        batch.append(record)
        size += len(key) + len(value) + BYTES_PER_RECORD_OBJECT
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def ascends(list batch, bytes after):
    """Whether each key is above the one before it, and the first above `after`, if given."""
    cdef bytes key
    for key, _ in batch:
        if after is not None and key <= after:
            return False
        after = key
    return True
