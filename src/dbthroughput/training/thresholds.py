"""Every threshold by which a job is timed and judged, each with its reason.

A bound on our own memory or output decides nothing about the job, and stands where it is used. The
hook imports this file too, so it keeps to Python 3.8.
"""

# Timing a job

STARVED = 0.1
"""A job that waits for less of its time keeps up, as in MLPerf Storage."""

FEWEST_BATCHES = 10
"""A figure from fewer batches is mostly the job's start. It is also the number of a trial's
intervals, from whose spread we tell its precision."""

WARM_UP_STEPS = 64
"""Compiling and allocating are looked for in this many first steps. Under gradient accumulation,
the first step of the optimiser may be one of the last of them."""

PRECISION = 0.05
"""A trial is settled once its rate's 95% interval lies within this share of the rate."""

SHORTEST_TRIAL, LONGEST_TRIAL = 2.5, 60.0
"""Seconds of training. In a shorter trial, a moment's noise can look settled. One that has not
settled in a minute is unlikely to in two."""

BUDGET = 120.0
"""The seconds of training within which `explain` answers by default."""

DOUBT_SECONDS = 20.0
"""A loop without a backward pass may only be finding the data's mean. For this long we wait for a
better candidate, and then take it for training."""

STALL_SECONDS, STALL_BATCHES = 0.05, 10
"""A stall is a wait as long as this many usual batches. Any process can lose its core for less
than that time."""

PATIENCE = 10
"""A job hangs if it is silent for this many times its longest batch, and this many seconds."""

# Weighing what was seen

FEW = 3
"""Fewer passes, turns or repeats can be chance, as where a script peeks at its data."""

CLEAR_RATIO = 1.25
"""Two stretches of the same job differ by less than this, even on a busy machine."""

LEAST_GAIN = 1.1
"""A smaller speed-up can be the luck of one start of the job, and so is no advice."""

NOTABLE_SHARE = 0.08
"""A cause is named if it costs this much of the job's time, which a trial can just show."""

SLIGHT, SOME, MUCH, MOST = 0.05, 0.2, 0.3, 0.7
"""The grades in which a share of any time is judged. A slight one is within the error of a few
hundred samples. Some is more than a healthy job loses to any one thing. With much, a fix is worth
an edit. With most, nothing else could matter as much."""

BUSY_WORKERS, BUSY_IF_BEHIND = 0.6, 0.4
"""Workers that make batches for less of the time are not what the job waits for. The second share
is enough if they also take longer than the steps do."""

# Profiling, inside the job

OVERHEAD, EARLY_OVERHEAD, EARLY_SECONDS = 0.004, 0.02, 10
"""Tracing may take this share of the time to make batches, so that `watch` costs about 1% in all.
For the first seconds it may take the larger share, so that even a short job shows its causes."""

COSTLY_SECONDS = 30e-6
"""To look at the values of a quicker call would take longer than the call does."""

TINY_SECONDS = 100e-6
"""Shorter work is mostly Python's own overhead, and is too short to time without distorting it."""

FEWEST_TRACES = 8
"""`explain` traces this many batches to their end, half of them for the second time. A call that
gave the same result in so many is unlikely to be random."""

# Work that is repeated or discarded

OFTEN = 4
"""A result that an epoch needs this many times is worth keeping."""

LEAST_WASTE = 8
"""A line that makes this many times what reaches the batch discards work. In public reports of that
kind it was 11 to 293, and in others at most 7."""

FEWEST_VALUES = 4096
"""To make fewer values for a sample costs little beside the calls themselves."""

BYTES_A_SECOND = 10e9
"""No core makes new data this fast, so such a result is a view of something that was there."""

# Work that is done in too small pieces

LARGE_BATCH, SMALL_SAMPLE = 8, 16 << 10
"""To work on a whole batch at once pays if it has so many samples, of fewer values than this."""

MANY_NUMBERS, SECONDS_FOR_A_NUMBER = 64, 3e-6
"""A sample with fewer numbers loses little in a list. A line that takes longer for each does more
than to convert them, as a tokenizer does."""

MANY_ARRAYS, MANY_OBJECTS, MANY_BYTES = 24, 2000, 2 << 20
"""A batch with any of these takes milliseconds to pass from a worker to the loop. Each array
crosses as a file of shared memory, and each object is pickled."""

# Samples that are slow, or come twice

STRAGGLER_TIMES, STRAGGLER_SECONDS, MOST_STRAGGLERS = 16, 0.02, 0.15
"""A straggler takes this many times as long as the usual sample, and longer than any sample can
lose its core. If more than this share are so slow, they are a kind of sample and no exception."""

BEYOND_CHANCE = 8
"""Two workers deliver the same data if they share this many samples, and this many times as many
as repeat within each. Real data has some equal samples."""

# Threads and memory

SPINNING_SECONDS = 0.1
"""The threads of a new pool spin for so long, even if they get no work."""

NOTABLE_GROWTH, BATCHES_IN_FLIGHT = 24 << 20, 6
"""A healthy loader's memory moves by so many bytes, and by the batches that it holds."""

LONG_GROWTH, LARGE_GROWTH = 2000, 0.05
"""A buffer or a cache may still be filling, unless it has grown for so many samples, or by this
share of the free memory."""

MANY_ITEMS = 50_000
"""A forked worker copies each Python object that it reads. Fewer come to only a few megabytes."""
