"""Compiles records.proto into Python. With --check, fails if that is out of date.

It keeps only protoc's descriptor. protoc's own Python would demand a protobuf runtime at least as
new as the compiler, and users' environments often pin an older one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "src/dbthroughput/records/compiled_proto.py"
BYTES_IN_A_LINE = 40


def module_text() -> str:
    with tempfile.NamedTemporaryFile() as output:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--descriptor_set_out={output.name}"]
        subprocess.run([*protoc, "--proto_path=.", "records.proto"], cwd=HERE, check=True)
        lines = output.read().hex("\n", -BYTES_IN_A_LINE).splitlines()
    return (
        '"""Generated from proto/records.proto by "make proto". Do not edit."""\n\n'
        "FILE_DESCRIPTOR_SET = bytes.fromhex(\n"
        + "".join(f'    "{line}"\n' for line in lines)
        + ")\n"
    )


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        TARGET.write_text(module_text())
    elif TARGET.read_text() != module_text():
        raise SystemExit(f"{TARGET.name} is out of date; run: make proto")
