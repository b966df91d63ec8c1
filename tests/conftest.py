import functools
import importlib.metadata
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from dbthroughput.system import launch  # noqa: E402
from support import forking  # noqa: E402
from support.buckets import settings_for  # noqa: E402
from support.commands import PROJECT  # noqa: E402
from support.databases import ENGINES, WRITERS, some_records  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Under nohup or a shell's `&`, each command would inherit as ignored a signal that tests send.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            is_interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


def pytest_runtest_setup(item):
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("needs make torch")


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    forking.start_server()


@pytest.fixture(autouse=True)
def _quick_workers(request, monkeypatch):
    if not request.node.get_closest_marker("fresh_workers"):
        monkeypatch.setattr(launch, "Popen", forking.popen)


@pytest.fixture(scope="session", autouse=True)
def _quick_entry_points():
    """Each command reads those of every package. They change only with the path."""
    find = importlib.metadata.entry_points
    cached = functools.cache(lambda *path, **wanted: find(**wanted))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(importlib.metadata, "entry_points", lambda **x: cached(*sys.path, **x))
        yield


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(params=list(WRITERS))
def kind(request):
    return request.param


@pytest.fixture
def database(kind, tmp_path):
    """Of each built-in kind, holding `some_records()`."""
    return WRITERS[kind](tmp_path / "db", some_records())


@pytest.fixture
def minidb(tmp_path):
    return WRITERS["minidb"](tmp_path / "db", some_records())


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """The temporary folder, in which no test may leave anything."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Where --job keeps a user's old files."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    return folder


@pytest.fixture(autouse=True)
def _no_other_host(monkeypatch):
    """A stray s3:// must reach neither AWS nor a metadata service, but a closed port here."""
    for name, value in settings_for(port=1).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def on_a_disk(tmp_path):
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path]).strip() in (b"tmpfs", b"ramfs"):
        pytest.skip("the temporary folder is in memory")


@pytest.fixture
def add_site(monkeypatch):
    def add(folder):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv(
            "PYTHONPATH", str(folder), prepend=os.pathsep if "PYTHONPATH" in os.environ else None
        )

    return add


@pytest.fixture(scope="session")
def installed_example(tmp_path_factory):
    """Registered by its own entry points. `make check-install` builds and installs it."""
    site, example = tmp_path_factory.mktemp("example"), PROJECT / "examples/zip_backend"
    shutil.copy(example / "zip_backend.py", site)
    declared = (example / "pyproject.toml").read_text().partition('"dbthroughput.backends"]')[2]
    register(site, "zip_backend", declared.split("\n[")[0].replace('"', ""))
    return site


@pytest.fixture
def shelf_plugin(plugin):
    plugin("shelf", "from support.shelf import Plugin")


def register(site, package, entry_points):
    (metadata := site / f"{package}-1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[dbthroughput.backends]\n{entry_points}\n")


@pytest.fixture
def plugin(tmp_path_factory, add_site):
    """Registers source code that defines the class `Plugin`, as the backend `name`."""
    modules = []

    def install(name, source):
        site, module = tmp_path_factory.mktemp("site"), f"plugin_{name}"
        imports = "import os, sys, time\nfrom dbthroughput import Backend, BackendOption, Cursor\n"
        (site / f"{module}.py").write_text(imports + textwrap.dedent(source))
        register(site, module, f"{name} = {module}:Plugin")
        add_site(site)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)
