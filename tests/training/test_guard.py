"""The guard on real processes and files: a job must notice nothing, and leave nothing changed."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from dbthroughput.training.files import journal
from dbthroughput.training.files.guard import Guard, start_guarded
from support.commands import drop_privileges
from support.jobs import state_of

# It prints the outcome of each call, and then all that it finds.
RANDOM_CALLS = """
    import os, random, shutil, sys
    from pathlib import Path

    chance = random.Random(sys.argv[1])
    def name():
        print(found := "/".join(chance.choices("abc", k=chance.choice([1, 1, 2, 2, 3]))), end=" ")
        return found
    def write(mode):
        with open(name(), mode) as file:
            file.write(str(chance.random()))
    calls = [
        *(lambda mode=mode: write(mode) for mode in ("w", "w", "a", "r+", "x")),
        *(lambda x=x: x(name()) for x in (os.mkdir, os.mkdir, os.rmdir, os.unlink, shutil.rmtree)),
        *(lambda x=x: x(name(), name()) for x in (os.rename, os.rename, os.symlink)),
        *[lambda: os.link(name(), name())] * (int(sys.argv[1]) % 2),
        lambda: shutil.copy2(name(), name()),
        lambda: os.truncate(name(), 3),
        lambda: os.chmod(name(), 0o750),
        lambda: os.utime(name(), (1, 1)),
    ]
    for _ in range(150):
        try:
            print(calls.index(call := chance.choice(calls)), end=" "), call(), print("done")
        except OSError:
            print("refused")
    for path in sorted(Path().rglob("*")):
        print(path, path.is_symlink() or path.is_dir() or path.read_text())
"""


@pytest.fixture
def folder(tmp_path):
    return filled(tmp_path / "home/project")


def filled(folder):
    for name in ("a/a/a", "a/a/b", "a/b", "b/c", "c"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"old {name}")
    (folder / "b/a").mkdir()
    (folder / "b/b").symlink_to("../c")
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (10**9, 10**9), follow_symlinks=False)
    return folder


@contextmanager
def guarded(folder):
    """Gives a function that runs a command under a guard. Afterwards it has the warnings."""
    guard = Guard()

    def start(*words, **settings):
        def popen():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            return subprocess.Popen(words, cwd=folder, **pipes | settings)

        return start_guarded(popen, guard.connection, "/nowhere")

    def run(*words, **settings):
        with start(*words, **settings) as process:
            output = process.communicate()[0]
        assert process.returncode == 0
        return output

    run.start, run.guard = start, guard
    try:
        yield run
    finally:
        run.warnings = guard.close()


def python(source):
    return sys.executable, "-IS", "-c", textwrap.dedent(source)


@pytest.mark.parametrize("seed", [*range(20), 50, 51, 62, 73, 198])
def test_random_calls_work_as_without_us_and_are_all_undone(folder, tmp_path, state_home, seed):
    before, twin = state_of(folder.parent), filled(tmp_path / "twin/project")
    expected = subprocess.check_output([*python(RANDOM_CALLS), str(seed)], cwd=twin, text=True)
    with guarded(folder) as run:
        first = run(*python(RANDOM_CALLS), str(seed))
        run.guard.reset(keeps_prepared=False)
        assert run(*python(RANDOM_CALLS), str(seed)) == first
    if seed % 2 == 0:  # the others make hard links, which do not see a file being replaced
        assert first.splitlines() == expected.splitlines()
    assert (run.warnings, state_of(folder.parent)) == ([], before)
    assert not list(state_home.glob("*/*"))


@pytest.mark.parametrize("settings", [{}, {"preexec_fn": drop_privileges}], ids=["usual", "plain"])
def test_a_shell_and_its_tools_are_heard(folder, settings):
    before = state_of(folder)
    line = "echo new > c; echo more >> a/b; mv a z; rm -r b; cp -a z y; sed -i s/o/0/ z/b; touch c"
    with guarded(folder) as run:
        assert (
            run("sh", "-ec", f"{line}; chmod -R a-w y; cat c z/b", **settings)
            == "new\n0ld a/bmore\n"
        )
    assert (run.warnings, state_of(folder)) == ([], before)


def test_libraries_that_write_from_c_are_heard(folder):
    source = """
        import sqlite3, h5py, lmdb, numpy
        with sqlite3.connect("runs.db") as runs:
            runs.execute("create table if not exists runs (x)")
            runs.execute("insert into runs values (1)")
        with h5py.File("log.h5", "a") as file:
            file[str(len(file))] = 1
        with lmdb.open("store") as store, store.begin(write=True) as writing:
            writing.put(b"%d" % store.stat()["entries"], b"x")
        numpy.memmap("c", "u1")[0] += 1
    """
    words = sys.executable, "-c", textwrap.dedent(source)
    subprocess.run(words, cwd=folder, check=True)
    before = state_of(folder)
    with guarded(folder) as run:
        run(*words)
        assert {x for x, y in state_of(folder).items() if before[x] != y} >= {"c", "store/data.mdb"}
    assert (run.warnings, state_of(folder)) == ([], before)


def test_a_large_file_that_is_replaced_or_appended_to_is_not_copied(folder, monkeypatch):
    monkeypatch.setattr(shutil, "copy2", None)
    monkeypatch.setattr(journal, "ROOM_FOR_COPIES", 4)
    before = state_of(folder)
    with guarded(folder) as run:
        run("sh", "-ec", "echo new > c; echo new > t; mv t b/c; echo more >> a/b")
    assert (run.warnings, state_of(folder)) == ([], before)


def test_a_large_file_that_is_changed_in_place_is_named(folder, monkeypatch):
    monkeypatch.setattr(journal, "ROOM_FOR_COPIES", 4)
    with guarded(folder) as run:
        run(*python("open('a/b', 'r+').read(); open('c', 'r+').write('x')"))
        assert run.guard.irreversible() == [folder / "c"]
    ((code, message),) = ((x.code, x.message) for x in run.warnings)
    assert (code, f"changed {folder}/c in place" in message) == ("not-undone", True)


def test_files_on_another_file_system_and_shared_memory(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        before, others = state_of(folder := filled(Path(name))), set(Path("/dev/shm").iterdir())
        source = """
            import os, shutil
            os.close(os.open(f"/dev/shm/leaked-{os.getpid()}", os.O_CREAT | os.O_EXCL | os.O_RDWR))
            print(os.getpid()), shutil.rmtree("a"), open("c", "w")
        """
        with guarded(folder) as run:
            leaked = Path(f"/dev/shm/leaked-{int(run(*python(source)))}")
            assert leaked.exists()
        assert (run.warnings, state_of(folder), leaked.exists()) == ([], before, False)
        assert not [
            x for x in set(Path("/dev/shm").iterdir()) - others if f"-{os.getpid()}-" in x.name
        ]


@pytest.mark.parametrize("padding", ["", "x" * 150], ids=["short", "long"])
def test_shared_memory_from_before_the_job_is_put_back(tmp_path, padding):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", suffix=padding) as old:
        old.write(b"a dataset"), old.flush()
        source = f"""
            import contextlib, os
            create = lambda: os.open({old.name!r}, os.O_CREAT | os.O_EXCL | os.O_RDWR)
            with contextlib.suppress(FileExistsError):
                create()
            for _ in range(2):
                os.unlink({old.name!r}), os.write(create(), b"new")
        """
        with guarded(tmp_path) as run:
            run(*python(source))
            assert Path(old.name).read_bytes() == b"new"
        assert (run.warnings, Path(old.name).read_bytes()) == ([], b"a dataset")


def test_locks_and_tensors_in_shared_memory_are_freed_without_holding_the_job_up(tmp_path):
    source = """
        import multiprocessing, os, time
        from multiprocessing.shared_memory import SharedMemory
        import _multiprocessing
        _multiprocessing.SemLock(1, 1, 1, f"/leaked-{os.getpid()}", False)
        SharedMemory(create=True, size=1).unlink()  # which starts its tracker
        time.sleep(0.5), print(os.getpid(), began := time.monotonic_ns())
        while time.monotonic_ns() < began + 4e8:
            multiprocessing.get_context("fork").Lock(), SharedMemory(create=True, size=1).unlink()
        print(time.monotonic_ns())
    """
    with guarded(tmp_path) as run:
        pid, *span = map(int, run(*python(source)).split())
        assert (leaked := Path(f"/dev/shm/sem.leaked-{pid}")).exists()
        assert run.guard.held_up(*span) == 0
    assert (run.warnings, leaked.exists()) == ([], False)


def test_old_shared_memory_is_kept_from_a_write_through_a_new_link(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as old:
        old.write(b"a dataset"), old.flush()
        link = Path(f"{old.name}-link")
        with guarded(tmp_path) as run:
            run("sh", "-c", f"ln {old.name} {link} && echo more >>{link}")
        assert (Path(old.name).read_bytes(), link.exists()) == (b"a dataset", False)


def kept_in(warning):
    return Path(warning.message.rpartition(" is kept as ")[2].removesuffix(".")).read_text()


@pytest.mark.parametrize("theirs", ["echo theirs > c", "echo theirs > t; mv t c"])
@pytest.mark.parametrize("ours_again", ["true", "echo again > c", "rm c"])
def test_a_checkpoint_of_the_real_job_is_never_lost(folder, theirs, ours_again):
    with guarded(folder) as run:
        run("sh", "-ec", "echo ours > c")
        subprocess.run(["sh", "-ec", theirs], cwd=folder, check=True)
        run("sh", "-ec", ours_again)
    assert ((folder / "c").read_text(), kept_in(run.warnings[0])) == ("theirs\n", "old c")


def test_the_real_jobs_open_log_gets_all_its_lines(folder):
    with (folder / "c").open("a", buffering=1) as log:
        with guarded(folder) as run:
            run("sh", "-ec", "echo ours > c")
            print("theirs", file=log)
        print("later", file=log)
    assert (run.warnings, (folder / "c").read_text()) == ([], "old ctheirs\nlater\n")


@pytest.mark.parametrize("stays_open", [False, True])
def test_a_log_that_both_append_to_keeps_both(folder, stays_open):
    holding = python(
        "(log := open('c', 'a')).write(' ours'), log.flush(), print(flush=True), input()"
    )
    with (folder / "c").open("a") as log, guarded(folder) as run, run.start(*holding) as job:
        job.stdout.readline()
        log.write(" theirs"), log.flush() if stays_open else log.close()
        job.communicate("\n")
    assert ((folder / "c").read_text(), kept_in(run.warnings[0])) == ("old c ours theirs", "old c")


def test_what_another_process_makes_or_changes_elsewhere_stays(folder):
    with guarded(folder) as run:
        run("sh", "-ec", "mkdir out; echo ours > out/ours; echo ours > new")
        for name in ("out/theirs", "theirs", "c"):
            (folder / name).write_text("theirs")
    assert sorted(x.name for x in folder.glob("out/*")) == ["theirs"]
    assert {x.name for x in folder.iterdir()} == {"a", "b", "c", "out", "theirs"}
    assert ((folder / "c").read_text(), run.warnings[0].code) == ("theirs", "both-kept")


def test_a_write_that_raises_no_event_is_seen_by_its_time(folder, tmp_path):
    """It stands in for another host of a network file system."""
    with guarded(folder) as run:
        run("sh", "-ec", "echo ours > c; : > flushes-the-events")
        (tmp_path / "elsewhere").hardlink_to(folder / "c")
        (tmp_path / "elsewhere").write_text("from another host")
        (tmp_path / "elsewhere").unlink()
    assert (folder / "c").read_text() == "from another host"


def test_a_librarys_cache_keeps_its_new_files_only(folder, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(folder / "a"))
    with guarded(folder) as run:
        run("sh", "-ec", "mkdir a/hub; echo new > a/hub/model; echo new > a/b")
    assert [(folder / x).read_text() for x in ("a/hub/model", "a/b")] == ["new\n", "old a/b"]
