"""Storage whose bytes the kernel does not count: FUSE, and a plug-in's server."""

import json
import shutil
import socketserver
import subprocess
import threading
import time
from pathlib import Path

import pytest

from dbthroughput import run
from support.commands import all_warning_codes, cli, wait_until
from support.databases import some_records, write_minidb

REMOTE = """
    import socket

    class Plugin(Backend):
        def open_cursor(self, table): return Cursor.over(self.records)

        def records(self):
            with socket.create_connection(("127.0.0.1", int(self.path.read_text()))) as server:
                for _ in range(20):
                    server.send(b"?")
                    yield b"k", server.recv(1000)
"""


@pytest.fixture
def mounted(tmp_path):
    if not shutil.which("bindfs"):
        pytest.skip("bindfs is not installed")
    for name in ("store", "mount"):
        (tmp_path / name).mkdir()
    write_minidb(tmp_path / "store/db", some_records(40, 100_000))
    path = tmp_path / "mount/db"
    command = ["bindfs", "-f", "-o", "kernel_cache", "store", "mount"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            wait_until(lambda: path.exists() or server.poll() is not None)
            if not path.exists():
                pytest.skip("FUSE cannot be mounted here")
            yield path, lambda: int(Path(f"/proc/{server.pid}/io").read_text().split()[1])
        finally:
            server.terminate()


def test_on_fuse_every_cold_pass_is_evicted_and_the_bytes_are_unknown(mounted):
    path, served = mounted
    uncached, cached = (run(path, passes=1) for _ in range(2))
    assert ["fits-in-cache" in all_warning_codes(each) for each in (uncached, cached)] == [0, 1]
    before = served()
    cold = run(path, cache="cold", passes=5)
    assert (cold.summary.disk_bytes, cold.summary.cached_fraction) == (None, 0)
    assert served() - before >= 5 * 4_000_000
    assert "cold-failed" not in all_warning_codes(cold)


@pytest.fixture
def remote(plugin, tmp_path):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            while self.request.recv(1):
                time.sleep(0.002)
                self.request.send(bytes(500))

    plugin("remote", REMOTE)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        (tmp_path / "address").write_text(str(server.server_address[1]))
        threading.Thread(target=server.serve_forever).start()
        yield tmp_path / "address"
        server.shutdown()


def test_a_plugin_that_reads_from_a_server_did_not_measure_memory(remote):
    result = run(remote, type="remote", passes=2)
    assert (result.summary.disk_bytes, result.summary.cached_fraction) == (None, None)
    assert "fits-in-cache" not in all_warning_codes(result)
    assert "cold-unconfirmed" in all_warning_codes(
        run(remote, type="remote", passes=2, cache="cold")
    )
    done = cli("explain", remote, "--type", "remote", "--budget", "1s", "--format", "json")
    assert json.loads(done.stdout)["bottleneck"] == "storage"
