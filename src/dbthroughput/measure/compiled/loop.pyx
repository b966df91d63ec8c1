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
    LONG_BATCH_NS = 1_000_000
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

    `observe` is called with each key and value. `latencies` gets the time that each record took.
    """

    cdef readonly Track track
    cdef readonly Histogram latencies
    cdef object observe
    cdef bint timing_each
    cdef Sink sink
    cdef int64_t batch

    def __init__(self, Track track not None, bint keys_only=False, observe=None, Histogram latencies=None):
        if sink_grow(&self.sink, INITIAL_BUFFER):
            raise MemoryError
        self.track, self.observe, self.latencies = track, observe, latencies
        self.sink.keys_only = keys_only
        self.sink.inspected = observe is not None
        self.timing_each = latencies is not None
        self.batch = 1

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
        if self.timing_each:
            self.latencies.add(elapsed)
        elif elapsed > LONG_BATCH_NS or self.sink.inspected:
            self.batch = 1
        elif elapsed < SHORT_BATCH_NS and done == self.batch and self.batch < LARGEST_BATCH:
            self.batch *= 2

    cdef int show_record(self) except -1 with gil:
        cdef Sink *sink = &self.sink
        self.observe(sink.key[:sink.key_size], sink.value[:sink.value_size])
        return 0
