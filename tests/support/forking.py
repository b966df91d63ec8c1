"""Starts workers by forking a process that has done their imports, which take most of a test.

They are still real processes that run the worker's own `main`. The commands that the tests start
as programs, and tests marked `fresh_workers`, start workers as users' commands do.
"""

import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing import forkserver, reduction
from pathlib import Path

from dbthroughput import backends
from dbthroughput.system import worker_main

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = """measure.worker.server training.worker measure.drivers.pipeline
datasets.convert datasets.generate datasets.row_copy
datasets.inspect datasets.sampling experiments.ceilings backends.plugin backends.rows.trees
records.recognition system.git"""
_OF_EACH_FORMAT = ["backend", "database", "writer"]
_BACKENDS = Path(backends.__path__[0])
_LIBRARIES = ["h5py", "hdf5plugin", "pandas", "pyarrow.compute", "pyarrow.parquet", "zarr"]


def start_server():
    files = (x for name in _OF_EACH_FORMAT for x in _BACKENDS.glob(f"*/{name}.py"))
    formats = [f"backends.{file.parent.name}.{file.stem}" for file in files]
    ours = [f"dbthroughput.{name}" for name in _PRELOADED.split() + formats]
    _CONTEXT.set_forkserver_preload(ours + _LIBRARIES)
    forkserver.ensure_running()


def popen(command, **settings):
    if command[0] != sys.executable:
        return subprocess.Popen(command, **settings)
    return _Forked(command[-3:-1], settings["env"], [2, *settings["pass_fds"]])


class _Descriptor(int):
    def __reduce__(self):
        return tuple, ([int(self), reduction.DupFd(self)],)


class _Forked:
    """As much of Popen as a `Worker` uses."""

    def __init__(self, words, environment, descriptors):
        arguments = words, environment, list(map(_Descriptor, descriptors))
        self._process = _CONTEXT.Process(target=_work, args=arguments)
        self._process.start()
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)


def _work(words, environment, descriptors):
    # Each gets the number that it has in the command. They first move out of each other's way.
    moved = {number: fcntl.fcntl(each.detach(), fcntl.F_DUPFD, 500) for number, each in descriptors}
    for number, descriptor in moved.items():
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.dup2(2, 1)
    os.environ.clear()
    os.environ.update(environment)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    tempfile.tempdir, sys.argv[1:] = None, [*words, str(os.getppid())]
    worker_main.main()
