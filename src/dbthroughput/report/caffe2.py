"""The output lines of Caffe2's db_throughput."""

from dbthroughput.measure.result import Interval


def iteration_line(interval: Interval, by_thread: bool) -> str:
    label = f"Thread {interval.thread:03d} iteration" if by_thread else "Iteration"
    return (
        f"{label} {interval.index:03d}, took {interval.seconds:4.5f} seconds, "
        f"throughput {interval.items / interval.seconds:f} items/sec.\n"
    )
