"""Where the two programs start."""

import gc
import signal
from importlib import import_module

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # by default, imports alone set off dozens


def main(name: str = "dbthroughput", module: str = "main") -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # until its handler is in place
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from dbthroughput.cli.program import run_program

    run_program(import_module(f"{__package__}.{module}").program, name)


def caffe2_main() -> None:
    main("db_throughput", "caffe2")
