"""Where the two programs start. Ctrl-C waits here until their handler is in place."""

import signal


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    from dbthroughput.cli.main import program
    from dbthroughput.cli.program import run_program

    run_program(program, "dbthroughput")


def caffe2_main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    from dbthroughput.cli.caffe2 import program
    from dbthroughput.cli.program import run_program

    run_program(program, "db_throughput")
