"""The timing loop, shared by both engines."""

cimport cython
from cpython.ref cimport PyObject
from libc.signal cimport SIGTERM, signal
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from posix.time cimport CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
from posix.types cimport clockid_t

from dbthroughput.backends.source cimport RecordSource, Sink, sink_grow

from dbthroughput.backends.faults import Fault

cdef enum:
    # The clock is read between batches, which grow until that costs nothing.
    LARGEST_BATCH = 256
    SHORT_BATCH_NS = 25_000
    LONG_BATCH_NS = 1_000_000
    # Untouched, so it costs no memory; only a larger record makes the loop allocate.
    INITIAL_BUFFER = 64 << 20

UNLIMITED = 2**62

cdef volatile int stop_flag = 0


cdef void request_stop(int signal_number) noexcept nogil:
    global stop_flag
    stop_flag = 1


def stop_on_sigterm():
    """From now on SIGTERM ends the current interval. A Python handler would wait for the GIL."""
    signal(SIGTERM, request_stop)


def stop_requested():
    return bool(stop_flag)


cdef inline int64_t now(clockid_t clock) noexcept nogil:
    cdef timespec time
    clock_gettime(clock, &time)
    return <int64_t>time.tv_sec * 1_000_000_000 + time.tv_nsec


@cython.final
cdef class Loop:
    """Reads `sources` in turn, wrapping around. `observe` is called with each key and value."""

    cdef tuple sources
    cdef PyObject **table
    cdef Py_ssize_t table_count, current
    cdef bint current_ended
    cdef object observe
    cdef bint observed
    cdef Sink sink
    cdef int64_t batch
    cdef readonly int64_t passes
    cdef readonly int64_t items_in_pass

    def __init__(self, sources, observe=None):
        cdef RecordSource source
        self.sources = tuple(sources)
        self.table = <PyObject **>calloc(len(self.sources) + 1, sizeof(PyObject *))
        if self.table == NULL or sink_grow(&self.sink, INITIAL_BUFFER):
            raise MemoryError
        for source in self.sources:
            self.table[self.table_count] = <PyObject *>source
            self.table_count += 1
        if not self.table_count:
            raise Fault("it has no tables, and so no records")
        self.observe = observe
        self.observed = observe is not None
        self.batch = 1
        self.restart()

    def __dealloc__(self):
        free(self.table)
        free(self.sink.buffer)

    def restart(self):
        """Go back to the first record, with no pass counted."""
        self.current = self.passes = self.items_in_pass = 0
        self.current_ended = False
        (<RecordSource>self.table[0]).rewind()

    def read(self, int64_t max_items, int64_t max_ns, int64_t max_passes):
        """Time one interval, which ends at the first limit; `max_passes` counts from `restart`.

        Returns its start, wall time and CPU time in nanoseconds, then its items and bytes.
        """
        cdef int64_t items = 0, wanted, done, cpu, start, before, after
        self.sink.bytes = 0
        with nogil:
            cpu = now(CLOCK_THREAD_CPUTIME_ID)
            start = after = now(CLOCK_MONOTONIC)
            while items < max_items and self.passes < max_passes and not stop_flag:
                wanted = min(self.batch, max_items - items)
                done = self.step(wanted)
                if self.observed and done:
                    self.show_record()
                items += done
                before, after = after, now(CLOCK_MONOTONIC)
                if items and after - start >= max_ns:
                    break
                self.adapt_batch(done, after - before)
            cpu = now(CLOCK_THREAD_CPUTIME_ID) - cpu
        return start, after - start, cpu, items, self.sink.bytes

    def count_last_pass(self):
        """After the last interval: look ahead, untimed, in case it took a pass's last record."""
        cdef int64_t passes = self.passes
        while self.items_in_pass and self.passes == passes:
            if self.step(1):
                break

    cdef int64_t step(self, int64_t wanted) except -1 nogil:
        cdef int64_t done
        if self.current_ended:
            self.current = self.current + 1 if self.current + 1 < self.table_count else 0
            self.current_ended = False
            (<RecordSource>self.table[self.current]).rewind()
        done = (<RecordSource>self.table[self.current]).read(&self.sink, wanted)
        self.items_in_pass += done
        if done < wanted:
            self.current_ended = True
            if self.current + 1 == self.table_count:
                if not self.items_in_pass:
                    self.fail_empty()
                self.passes += 1
                self.items_in_pass = 0
        return done

    cdef inline void adapt_batch(self, int64_t done, int64_t elapsed) noexcept nogil:
        if elapsed > LONG_BATCH_NS or self.observed:
            self.batch = 1
        elif elapsed < SHORT_BATCH_NS and done == self.batch and self.batch < LARGEST_BATCH:
            self.batch *= 2

    cdef int show_record(self) except -1 with gil:
        cdef Sink *sink = &self.sink
        self.observe(sink.key[:sink.key_size], sink.value[:sink.value_size])
        return 0

    cdef int fail_empty(self) except -1 with gil:
        raise Fault("no records after starting over" if self.passes else "it has no records")
