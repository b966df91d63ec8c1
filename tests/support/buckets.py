"""A real S3 server, SeaweedFS, on this machine, behind a proxy that adds delay and faults."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

WEED = shutil.which(
    "weed", path=f"{Path(__file__).parents[2]}/build/seaweedfs/bin:{os.environ['PATH']}"
)
KEY, SECRET = "AKIATESTKEY0123", "a-secret-of-the-tests"


def settings_for(port):
    """With keys and an endpoint, nothing asks a metadata service or any other host."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


@contextmanager
def server(folder):
    """Gives its port. Anyone may read the bucket `public`, as from a web server."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(8)]
        ports = [probe.getsockname()[1] for probe in probes]
    owner = {"name": "owner", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identities = [owner | {"actions": ["Admin"]}, {"name": "anonymous", "actions": ["Read:public"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{x}.port{y}" for x in ("s3", "master", "volume", "filer") for y in ("", ".grpc")]
    flags = [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    flags += ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    flags += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.max=200"]
    flags += ["-master.volumeSizeLimitMB=1000", "-volume.minFreeSpace=0", "-master.raftHashicorp"]
    flags += ["-master.electionTimeout=1s", "-filer.localSocket=filer", "-s3.localSocket=s3"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([WEED, "server", *flags], cwd=folder, **quiet) as process:
        try:
            deadline = time.monotonic() + 60
            while not _takes_objects(ports[0]):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield ports[0]
        finally:
            process.kill()


def _takes_objects(port):
    with suppress(BaseError, OSError):
        return bool(client(port, "public").put("ready", b"x"))


def client(port, bucket):
    """Writing makes the bucket."""
    keys = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1"}
    retries = {"max_retries": 0, "backoff": {}, "retry_timeout": timedelta(0)}
    settings = {"client_options": {"allow_http": True}, "retry_config": retries}
    return S3Store(bucket, endpoint=f"http://127.0.0.1:{port}", **keys, **settings)


def upload(port, path, bucket, key):
    """Takes a file or a folder, and returns its address."""
    store = client(port, bucket)
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        store.put(str(key / file.relative_to(path)), file.read_bytes(), use_multipart=False)
    return f"s3://{bucket}/{key}"


class Proxy:
    """`fault` takes a request's first line, and gives a status, "drop", "cut" or "whole"."""

    def __init__(self, target, delay=0.0):
        self.target, self.delay, self.fault = target, delay, lambda request: None
        self.requests, self.bytes, self.most_in_flight, self._in_flight = [], 0, 0, 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self._server = self._loop.run_until_complete(starting)
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        async def stop():
            # A command that has failed may still be connecting. What we have accepted must reach
            # `_serve`, which takes a few turns of the loop, or its socket would never be closed.
            self._loop.remove_reader(self._server.sockets[0])
            for _ in range(10):
                await asyncio.sleep(0)
            self._server.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _serve(self, client, to_client):
        with ExitStack() as stack, suppress(OSError, EOFError, asyncio.CancelledError):
            stack.callback(to_client.transport.abort)
            upstream, to_upstream = await asyncio.open_connection(
                "127.0.0.1", self.target, limit=1 << 22
            )
            stack.callback(to_upstream.transport.abort)
            to_client.transport.set_write_buffer_limits(0)
            while await self._relay(
                await client.readuntil(b"\r\n\r\n"), upstream, to_upstream, to_client
            ):
                pass

    async def _relay(self, request, upstream, to_upstream, to_client):
        self.requests.append(line := request.partition(b" HTTP")[0].decode())
        self._in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self._in_flight)
        try:
            await asyncio.sleep(self.delay)
        finally:
            self._in_flight -= 1
        if (fault := self.fault(line)) == "drop":
            return False
        if isinstance(fault, int):
            to_client.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % fault)
            return True
        to_upstream.write(
            re.sub(rb"(?i)\r\nrange:[^\r]*", b"", request) if fault == "whole" else request
        )
        to_client.write(head := await upstream.readuntil(b"\r\n\r\n"))
        if line.startswith("HEAD"):
            return True
        if not (length := re.search(rb"(?i)content-length: (\d+)", head)):
            to_client.write(await upstream.readuntil(b"0\r\n\r\n"))
            return True
        left = int(length[1]) // (2 if fault == "cut" else 1)
        while left and (piece := await upstream.read(left)):
            to_client.write(piece)
            left, self.bytes = left - len(piece), self.bytes + len(piece)
            await to_client.drain()
        return fault != "cut" and not left
