"""The output line of Caffe2's db_throughput."""

from dbthroughput.measure.result import Interval


def iteration_line(interval: Interval) -> str:
    return (
        f"Iteration {interval.index:03d}, took {interval.seconds:4.5f} seconds, "
        f"throughput {interval.items / interval.seconds:f} items/sec.\n"
    )
