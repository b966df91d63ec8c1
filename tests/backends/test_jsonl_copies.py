import gzip
import sys

import pytest

from dbthroughput.backends.dataset import Dataset
from dbthroughput.errors import DatabaseError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINES = [b'{"a": %d}\n' % number for number in range(50_000)]
WHOLE, HEAD, TAIL = map(b"".join, (LINES, LINES[:20_000], LINES[20_000:]))
CODECS = pytest.mark.parametrize(("ending", "codec"), [("gz", gzip), ("zst", zstd)])


@CODECS
@pytest.mark.parametrize(("plain", "packed"), [(HEAD, WHOLE), (WHOLE, HEAD)], ids=["cut", "grown"])
def test_files_that_only_start_alike_are_refused(tmp_path, ending, codec, plain, packed):
    (tmp_path / "a.jsonl").write_bytes(plain)
    (tmp_path / f"a.jsonl.{ending}").write_bytes(codec.compress(packed))
    with pytest.raises(DatabaseError, match="start alike but then differ"):
        Dataset.find(str(tmp_path), None)


@CODECS
@pytest.mark.parametrize("pieces", [[WHOLE], [HEAD, TAIL]], ids=["whole", "joined"])
def test_a_true_copy_counts_once(tmp_path, ending, codec, pieces):
    (tmp_path / "a.jsonl").write_bytes(WHOLE)
    (tmp_path / f"a.jsonl.{ending}").write_bytes(b"".join(map(codec.compress, pieces)))
    assert Dataset.find(str(tmp_path), None).parts == (str(tmp_path / "a.jsonl"),)
