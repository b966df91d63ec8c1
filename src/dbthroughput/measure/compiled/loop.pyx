"""The timing loop, shared by both engines."""

cimport cython
from libc.signal cimport SIGTERM, signal
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from posix.time cimport CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec
from posix.types cimport clockid_t

from dbthroughput.backends.source cimport Sink, sink_grow
from dbthroughput.measure.compiled.histogram cimport Histogram
from dbthroughput.measure.compiled.route cimport Route

from dbthroughput.backends.faults import Fault
from dbthroughput.units import format_bytes

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t *mutex, void *attributes)
    int pthread_mutex_lock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)

cdef enum:
    # The clock is read between batches, which grow until that costs nothing.
    LARGEST_BATCH = 256
    SHORT_BATCH_NS = 25_000
    SHORT_FED_BATCH_NS = 250_000
    LONG_BATCH_NS = 1_000_000
    # Records that are read between two looks at a batch's size.
    GATHERED_AT_ONCE = 64
    # Untouched, so it costs no memory; only a larger record makes the loop allocate.
    INITIAL_BUFFER = 16 << 20

UNLIMITED = 2**62

cdef volatile int stop_flag = 0


cdef void set_stop_flag(int signal_number) noexcept nogil:
    global stop_flag
    stop_flag = 1


def request_stop():
    """End the current interval of every loop in this process, and all later ones."""
    set_stop_flag(0)


def stop_on_sigterm():
    """From now on SIGTERM requests a stop. A Python handler would wait for the GIL."""
    signal(SIGTERM, set_stop_flag)


def stop_requested():
    return bool(stop_flag)


cdef inline int64_t now(clockid_t clock) noexcept nogil:
    cdef timespec time
    clock_gettime(clock, &time)
    return <int64_t>time.tv_sec * 1_000_000_000 + time.tv_nsec


class NoRecords(Fault):
    """A whole pass was empty."""


@cython.final
cdef class Track:
    """Goes round and round a route, and counts the passes.

    If `shared`, several loops may read from it. Like Caffe2's reader, each locks for one record.
    """

    cdef Route route
    cdef bint shared, pass_begun, failed
    cdef pthread_mutex_t mutex
    cdef int64_t first_pass
    cdef readonly int64_t passes
    cdef readonly int64_t items_in_pass

    def __init__(self, Route route not None, bint shared=False):
        self.route = route
        self.shared = shared
        pthread_mutex_init(&self.mutex, NULL)

    def restart(self, int64_t first_pass=0):
        """Go back to the start of the route's pass `first_pass`, with none counted."""
        self.first_pass = first_pass
        self.passes = self.items_in_pass = self.pass_begun = 0

    def switch_route(self, Route route not None):
        """Between passes, for a database that was opened anew."""
        self.route = route

    cdef int64_t read(self, Sink *sink, int64_t count, int64_t max_passes) except -1 nogil:
        cdef int64_t done = 0
        cdef bint available = True
        if not self.shared:
            return self.read_unlocked(sink, count)
        while done < count and available:
            pthread_mutex_lock(&self.mutex)
            try:
                available = self.passes < max_passes and not self.failed
                if available:
                    self.failed = True  # and stays so if this raises: no thread may read on
                    done += self.read_unlocked(sink, 1)
                    self.failed = False
            finally:
                pthread_mutex_unlock(&self.mutex)
        return done

    cdef int64_t read_unlocked(self, Sink *sink, int64_t count) except -1 nogil:
        if not self.pass_begun:
            self.route.begin_pass(self.first_pass + self.passes)
            self.pass_begun = True
        cdef int64_t done = self.route.read(sink, count)
        self.items_in_pass += done
        if done < count:
            if not self.items_in_pass:
                self.fail_empty()
            self.passes += 1
            self.items_in_pass = self.pass_begun = 0
        return done

    cdef int fail_empty(self) except -1 with gil:
        raise NoRecords("no records after starting over")


@cython.final
cdef class Loop:
    """One thread's reading of a track.

    `observe` is called with each key and value. `latencies` gets the time that each record took
    to read. `pipeline` gets each batch before the clock stops, so an interval has whole batches.
    """

    cdef readonly Track track
    cdef readonly Histogram latencies
    cdef object observe, pipeline
    cdef bint timing_each, feeding
    cdef Sink sink
    cdef int64_t batch, fixed_batch, short_batch_ns

    def __init__(
        self, Track track not None, bint keys_only=False, observe=None, Histogram latencies=None, pipeline=None
    ):
        if sink_grow(&self.sink, INITIAL_BUFFER):
            raise MemoryError
        self.track, self.observe, self.latencies = track, observe, latencies
        self.sink.keys_only = keys_only
        self.pipeline, self.feeding = pipeline, pipeline is not None
        self.sink.inspected = observe is not None or self.feeding
        self.timing_each = latencies is not None
        self.fixed_batch = pipeline.batch_size if self.feeding else 0
        self.batch = self.fixed_batch or 1
        self.short_batch_ns = SHORT_FED_BATCH_NS if self.feeding else SHORT_BATCH_NS

    def __dealloc__(self):
        free(self.sink.buffer)

    def read(self, int64_t max_items, int64_t max_ns, int64_t max_passes):
        """Time one stretch, which ends at the first limit; `max_passes` is the track's count.

        Returns its start, wall time and CPU time in nanoseconds, then its items and bytes.
        """
        cdef int64_t items = 0, done, cpu, start, before, after
        self.sink.bytes = 0
        with nogil:
            cpu = now(CLOCK_THREAD_CPUTIME_ID)
            start = before = after = now(CLOCK_MONOTONIC)
            while items < max_items and self.track.passes < max_passes and not stop_flag:
                if self.feeding:
                    done = self.feed(min(self.batch, max_items - items), max_passes)
                else:
                    done = self.track.read(&self.sink, min(self.batch, max_items - items), max_passes)
                    if done and self.sink.inspected:
                        self.show_record()
                after = now(CLOCK_MONOTONIC)
                if done:
                    items += done
                    self.account(done, after - before)
                    before = after
                    if after - start >= max_ns:
                        break
            cpu = now(CLOCK_THREAD_CPUTIME_ID) - cpu
        return start, after - start, cpu, items, self.sink.bytes

    def count_last_pass(self):
        """After the last interval: look ahead, untimed, in case it took a pass's last record."""
        if self.track.items_in_pass:
            self.track.read_unlocked(&self.sink, 1)

    cdef inline void account(self, int64_t done, int64_t elapsed) noexcept nogil:
        if self.fixed_batch:
            return
        if self.timing_each and not self.feeding:
            self.latencies.add(elapsed)
        elif elapsed > LONG_BATCH_NS or (self.sink.inspected and not self.feeding):
            self.batch = 1
        elif elapsed < self.short_batch_ns and done == self.batch and self.batch < LARGEST_BATCH:
            self.batch *= 2

    cdef int64_t feed(self, int64_t count, int64_t max_passes) except -1 with gil:
        cdef list records = []
        self.sink.objects = <void *>records
        try:
            self.gather(records, count, max_passes)
        finally:
            self.sink.objects = NULL
        if self.observe is not None:
            for index in range(0, len(records), 2):
                self.observe(records[index], records[index + 1])
        if records:
            self.pipeline(records)
        return len(records) // 2

    cdef int gather(self, list records, int64_t count, int64_t max_passes) except -1:
        """Up to the end of the pass."""
        cdef Sink *sink = &self.sink
        cdef bint is_native = not self.track.route.needs_gil
        cdef int64_t at_once = 1 if is_native or self.timing_each else GATHERED_AT_ONCE
        cdef int64_t too_many_bytes = sink.bytes + self.pipeline.most_bytes
        cdef int64_t wanted, done, start = 0
        while count:
            wanted = min(count, at_once)
            if self.timing_each:
                start = now(CLOCK_MONOTONIC)
            with nogil:  # whoever holds a shared track's lock may be waiting for the GIL
                done = self.track.read(sink, wanted, max_passes)
            if done and is_native:
                records.append(sink.key[:sink.key_size])
                records.append(sink.value[:sink.value_size])
            if done and self.timing_each:
                self.latencies.add(now(CLOCK_MONOTONIC) - start)
            if sink.bytes > too_many_bytes:
                raise Fault(f"a batch takes over {format_bytes(self.pipeline.most_bytes)}; lower --batch-size")
            count = count - done if done == wanted else 0
        return 0

    cdef int show_record(self) except -1 with gil:
        cdef Sink *sink = &self.sink
        self.observe(sink.key[:sink.key_size], sink.value[:sink.value_size])
        return 0
