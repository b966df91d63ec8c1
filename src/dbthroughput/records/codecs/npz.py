"""numpy's ZIP archive of named arrays. np.load would allocate whatever a header declares."""

import io
import zipfile

from dbthroughput.records.codec import MAX_DECOMPRESSED_BYTES, TOO_LARGE
from dbthroughput.records.codecs.npy import array_in
from dbthroughput.records.codecs.torch import is_torch_archive
from dbthroughput.records.sample import Array, Undecodable, WrongKind
from dbthroughput.records.serialisation import Serialisation

_MAGIC = b"PK\x03\x04"


class NpzCodec(Serialisation):
    title, first_bytes, spells_out_arrays = "npz", _MAGIC[:1], False

    def could_be(self, value: bytes) -> bool:
        return value.startswith(_MAGIC) and not is_torch_archive(value)

    def parse(self, value: bytes) -> dict[str, Array]:
        if not self.could_be(value):
            raise WrongKind("it is not an npz file")
        try:
            return _arrays_in(zipfile.ZipFile(io.BytesIO(value)))
        except Undecodable:
            raise
        except Exception as error:  # zipfile passes on those of each decompressor
            raise Undecodable(f"the npz file is damaged ({str(error)[:100]})") from None


CODEC = NpzCodec()


def _arrays_in(archive: zipfile.ZipFile) -> dict[str, Array]:
    members = archive.infolist()
    # Only these two methods, which are numpy's, stop at the size that is asked for.
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
    if not all(
        each.filename.endswith(".npy") and each.compress_type in methods for each in members
    ):
        raise WrongKind("it is a ZIP archive, but not of npy files")
    if sum(member.file_size for member in members) > MAX_DECOMPRESSED_BYTES:
        raise Undecodable(TOO_LARGE)
    return {
        member.filename.removesuffix(".npy"): array_in(
            archive.open(member).read(member.file_size + 1)
        )
        for member in members
    }
