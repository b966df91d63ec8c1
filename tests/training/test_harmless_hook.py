"""Under `watch`, a job must not be able to tell that the hook is there."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from support.jobs import FETCH, other_pythons, watch, write_script

# Each call of a special method, or of a property, is counted.
SPIES = """
    import collections, dataclasses, json, time, numpy, torch
    CALLS = collections.Counter()
    def spying(base):
        def method(name):
            def counted(self, *arguments):
                CALLS[f"{base.__name__}.{name}"] += 1
                return getattr(base, name)(self, *arguments)
            return counted
        names = "len iter getitem getattribute eq hash repr str bool contains".split()
        members = {f"__{x}__": method(f"__{x}__") for x in names if getattr(base, f"__{x}__", None)}
        for name in ("batch_size", "num_graphs", "shuffle"):
            members[name] = property(lambda self, name=name: CALLS.update([name]))
        return type(f"Spying{base.__name__}", (base,), members)
    class Watchful(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *rest, **keywords):
            CALLS["torch function"] += 1
            return super().__torch_function__(function, *rest, **keywords)
    class Attributes(dict):
        __getattr__ = dict.__getitem__
    KINDS = [spying(x) for x in (dict, list, tuple, object, collections.UserDict, str)]
    def spies():
        return [*(kind() for kind in KINDS), Attributes(), torch.ones(4).as_subclass(Watchful)]
"""
SPYING_LOADERS = """
    class Rows(spying(torch.utils.data.Dataset)):
        def __len__(self): return CALLS.update(["length"]) or 40
        def __getitem__(self, index): return time.sleep(0.0005) or spies()
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self): return (spies() for _ in range(40))
    rows = Rows()
    rows.held = spies()
    for data in (rows, Stream()):
        for index in range(len(spies())):
            for batch in torch.utils.data.DataLoader(data, 4, collate_fn=lambda x: x[0][index]):
                time.sleep(0.001)
    print(json.dumps(CALLS, sort_keys=True))
"""


@pytest.fixture(autouse=True)
def _without_pytorchs_leftovers(scratch):
    yield
    for folder in scratch.glob("torch*"):
        shutil.rmtree(folder)


def alone(folder):
    return subprocess.check_output([sys.executable, "train.py"], cwd=folder, text=True)


@pytest.mark.torch
def test_none_of_the_users_code_is_run_to_look_at_an_object(tmp_path):
    write_script(tmp_path, SPIES + SPYING_LOADERS)
    done = watch(tmp_path)
    assert (done.returncode, done.result["warnings"]) == (0, []), done.errors
    assert json.loads(done.output) == json.loads(alone(tmp_path))
    assert done.result["hotspots"]


@pytest.mark.parametrize("error", ["Preempted", "TimeoutError", "KeyError"])
@pytest.mark.parametrize("place", ["train.py", "site-packages/scheduler.py"])
def test_no_exception_of_a_signal_handler_is_swallowed(tmp_path, error, place):
    """A loop of nothing but fetches spends most of its time in the hook."""
    source = f"""
        import os, signal, time
        code = "class Preempted(Exception): pass\\ndef handler(*_): raise {error}"
        exec(compile(code, os.path.abspath({place!r}), "exec"), library := {{"__name__": "os"}})
        def get_batch():
            return {{"x": [0] * 9}}
        signal.signal(signal.SIGALRM, library["handler"])
        caught, _ = 0, get_batch()
        for number in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + number * 1e-6)
                until = time.time() + 5
                while time.time() < until:
                    get_batch()
                break
            except Exception:
                caught += 1
        print(caught)
    """
    write_script(tmp_path, source)
    done = watch(tmp_path, *FETCH)
    assert done.output == "300\n"
    assert not {"hook-failed", "sampler-failed"} & {x["code"] for x in done.result["warnings"]}


# Python runs a signal's handler after a call. This raises after each of them in turn, instead of
# waiting for a signal to land on one. The first epoch is spared, since Python's own imports and
# decorators catch such exceptions too.
RAISING_EVERYWHERE = """
    import sys
    KINDS = KeyError, ValueError, TypeError, AttributeError, FileNotFoundError
    tried, lost, raised = set(), [], None
    def handler(frame, event, function):
        global raised
        outer = frame
        while outer and not any(x in outer.f_code.co_filename for x in ("/hook/", "/torch/")):
            outer = outer.f_back
        is_ours = outer and "/hook/" in outer.f_code.co_filename
        # An exception just after this would keep the lock, and so end the profiling.
        if is_ours and event == "c_return" and function.__name__ != "acquire":
            for kind in KINDS:
                if (key := (frame.f_code, frame.f_lasti, outer.f_code, kind)) not in tried:
                    tried.add(key)
                    raise (raised := kind(f"{outer} calls {frame}"))
    epoch()
    profiler = next(x for name, x in sys.modules.items() if name.endswith("hook.profiler"))
    clean_epochs = 0
    while clean_epochs < 3:
        for each in profiler._process.profilers.values():
            each._credit.look_at = each._report_at = 0  # or it would look into few fetches
        try:
            raised = None
            sys.setprofile(handler)
            epoch()
            sys.setprofile(None)
            lost += [raised] if raised else []
            clean_epochs += not raised
        except KINDS:
            clean_epochs = 0
    print(lost, "_readings" in {key[2].co_name for key in tried})
"""
EPOCH_OF_CALLS = """
    def get_batch():
        return {"x": [0] * 9}
    epoch = get_batch
"""
EPOCH_OF_A_LOADER = """
    import torch
    loader = torch.utils.data.DataLoader(range(12), 4)
    def epoch():
        list(loader)
"""


@pytest.mark.parametrize(
    ("epoch", "options"),
    [(EPOCH_OF_CALLS, FETCH), pytest.param(EPOCH_OF_A_LOADER, (), marks=pytest.mark.torch)],
    ids=["fetch", "DataLoader"],
)
def test_the_hook_calls_nothing_that_swallows_an_exception(tmp_path, epoch, options):
    write_script(tmp_path, epoch + RAISING_EVERYWHERE)
    assert watch(tmp_path, *options).output == "[] True\n"


@pytest.mark.parametrize("python", [x for x in other_pythons() if re.search(r"/3\.([89]|1\d)", x)])
def test_no_write_of_another_thread_is_lost(tmp_path, python):
    source = """
        import sys, threading, time
        sys.setswitchinterval(1e-5)
        def main():
            count, is_over = 0, False
            class Transform:
                def __call__(self):
                    return [count for _ in range(20)]
            def get_batch():
                return [Transform()() for _ in range(9)]
            def counting():
                nonlocal count
                own = 0
                while not is_over:
                    count, own = count + 1, own + 1
                print(own - count)
            (thread := threading.Thread(target=counting)).start()
            until = time.time() + 0.5
            while time.time() < until:
                get_batch()
            is_over = True
            thread.join()
        main()
    """
    write_script(tmp_path, source)
    done = watch(tmp_path, *FETCH, command=[python, "train.py"])
    assert done.output == "0\n"


def test_a_mock_sees_only_the_jobs_own_calls(tmp_path):
    source = """
        import time
        from unittest import mock
        def get_batch():
            return [open("rows").read()] * 9
        with mock.patch("builtins.open", mock.mock_open(read_data="row")) as opening:
            with mock.patch("os.listdir") as listing, mock.patch("json.dumps") as dumping:
                for _ in range(50):
                    get_batch(), time.sleep(0.005)
        print(opening.call_count, listing.call_count, dumping.call_count)
    """
    write_script(tmp_path, source)
    done = watch(tmp_path, *FETCH)
    assert (done.output, done.result["summary"]["items"]) == ("50 0 0\n", 450)


@pytest.mark.torch
def test_a_checkpoint_with_an_iterator_loads_without_us(tmp_path):
    source = """
        import inspect, pickle, torch
        class Listed(torch.utils.data.DataLoader):
            def __iter__(self): return iter(self.dataset)
        class Yielding(torch.utils.data.DataLoader):
            def __iter__(self): yield from self.dataset
        next(batches := iter(Listed([1, 2, 3])))
        open("checkpoint", "wb").write(pickle.dumps(batches))
        print(inspect.isgenerator(iter(Yielding([1]))))
    """
    write_script(tmp_path, source)
    assert watch(tmp_path).output == "True\n"
    write_script(tmp_path, "import pickle; print(list(pickle.load(open('checkpoint', 'rb'))))")
    assert alone(tmp_path) == "[2, 3]\n"


@pytest.mark.torch
def test_torch_compile_compiles_only_the_jobs_own_frames(tmp_path):
    source = """
        import time, torch, torch._dynamo.convert_frame as converting
        compile_frame, seen = converting._compile, set()
        def noting(code, *rest, **keywords):
            seen.add(code.co_filename.rpartition("/")[2])
            return compile_frame(code, *rest, **keywords)
        converting._compile = noting
        @torch.compile(backend="eager")
        def transform(x):
            return (x @ x).sin()
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 400
            def __getitem__(self, index): return transform(torch.ones(200, 200))
        @torch.compile(backend="eager")
        def step(batches):
            return next(batches).sum() + 1
        batches = iter(torch.utils.data.DataLoader(Rows(), 4))
        for _ in range(50):
            next(batches), step(batches)
        print(sorted(seen))
    """
    write_script(tmp_path, source)
    assert watch(tmp_path).output == alone(tmp_path)
