"""Training scripts for the tests, most of which need no PyTorch."""

import json
import os
import shlex
import sys
import textwrap
from pathlib import Path

from support.commands import started

PYTHON = shlex.quote(sys.executable)
FETCH = ("--fetch", "train.py:get_batch")
# A loop of four samples to a batch. `{before}` and `{step}` are the test's own lines.
LOOP = """\
import os, signal, sys, time

def get_batch():
    time.sleep({fetch})
    return [1.0] * 4 + [2.0] * 5

{before}
for step in range({steps}):
    get_batch()
    {step}
{after}
"""


def write_loop(folder, steps=5, fetch=0.001, before="", step="time.sleep(0.001)", after=""):
    lines = {"before": textwrap.dedent(before), "step": step, "after": textwrap.dedent(after)}
    (folder / "train.py").write_text(LOOP.format(steps=steps, fetch=fetch, **lines))


def write_script(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source))


def watch(folder, *flags, command=(sys.executable, "train.py"), input=None, **settings):
    """Returns the finished process, with its result as `result`."""
    words = ["watch", *flags, "--output", "result.json", "--", *command]
    with started(*words, cwd=folder, stdin=-1, **settings) as process:
        process.output, process.errors = process.communicate(input, timeout=280)
    file = folder / "result.json"
    process.result = json.loads(file.read_text()) if file.exists() else None
    return process


def roles(result):
    return [(each["role"], each["line"], each["items"]) for each in result["loaders"]]


def state_of(folder):
    """Returns the mode, time and content of all that is in it."""

    def state(path):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return status.st_mode, status.st_mtime_ns, content

    return {str(x.relative_to(folder)): state(x) for x in [folder, *folder.rglob("*")]}


def other_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return sorted(map(str, pyenv.glob("versions/[23].*/bin/python")))
