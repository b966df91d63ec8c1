"""Digests a loader's batches, in a way that shows whether a setting or an edit has changed them.

More workers give random augmentation other numbers, which does no harm. They may also each copy one
generator, which does. To tell these apart, the same batch is drawn several times in each worker.
"""

from __future__ import annotations

import fcntl
import gc
import io
import os
import pickle
import random
import stat
import sys
import zlib
from contextlib import suppress
from itertools import islice
from typing import Any, Iterator

PASSES, BATCHES, DRAWS = 2, 4, 3


class Probe:
    """Stands in for a DataLoader's sampler.

    A pass has `DRAWS` of one batch for each worker, as many again with the global generators seeded
    alike before each, and then the sampler's own first `BATCHES`, each with a seed of its own.
    """

    def __init__(self, sampler: Any, workers: int) -> None:
        self._sampler, self._draws = sampler, DRAWS * workers
        self._repeated: Any = None

    def __iter__(self) -> Iterator[Any]:
        own = list(islice(self._sampler, BATCHES))
        self._repeated = own[0] if self._repeated is None else self._repeated
        yield from [self._repeated] * self._draws
        yield from [_seeded(self._repeated, 0)] * self._draws
        yield from (_seeded(indexes, seed) for seed, indexes in enumerate(own, 1))

    def __len__(self) -> int:
        return 2 * self._draws + BATCHES

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)


class _SeedingIndexes(list):  # type: ignore[type-arg]
    """Seeds the global generators of whichever process fetches these indexes."""

    seed: int

    def __iter__(self) -> Iterator[Any]:
        seed_globals(self.seed)
        return super().__iter__()

    def __reduce__(self) -> Any:  # pickle would iterate
        return _seeded, (self[:], self.seed)


def _seeded(indexes: Any, seed: int) -> Any:
    if type(indexes) is list:
        indexes = _SeedingIndexes(indexes)
        indexes.seed = seed
    return indexes


def seed_globals(seed: int) -> None:
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def seed_own_generators(loader: Any, seed: int) -> None:
    """Seeds those that the user has made. The garbage collector does not know PyTorch's."""
    numpy_random: Any = sys.modules.get("numpy.random")
    for each in gc.get_objects():
        if numpy_random and issubclass(type(each), numpy_random.BitGenerator):
            each.state = type(each)(seed).state
        elif type(each) is random.Random:
            each.seed(seed)
    for owner in (loader, getattr(loader, "sampler", None)):
        if hasattr(generator := getattr(owner, "generator", None), "manual_seed"):
            generator.manual_seed(seed)  # type: ignore[union-attr]


class _ValuePickler(pickle.Pickler):
    """Writes equal values alike, wherever they lie in memory."""

    def reducer_override(self, item: Any) -> Any:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch and isinstance(item, torch.Tensor):
            flat = item.detach().cpu().to_dense().reshape(-1).contiguous()
            return str, (str(item.dtype), tuple(item.shape), flat.view(torch.uint8).numpy())
        if numpy and isinstance(item, numpy.ndarray) and not item.dtype.hasobject:
            return str, (str(item.dtype), item.shape, zlib.crc32(item.tobytes()))
        return NotImplemented


def digest_of(batch: object) -> int:
    """Raises an error for a batch that cannot be pickled."""
    pickler = _ValuePickler(stream := io.BytesIO(), protocol=4)
    pickler.fast = True  # or it would matter which equal strings are one object
    pickler.dump(batch)
    return zlib.crc32(stream.getbuffer())


def file_positions() -> dict[str, int]:
    """Returns the position in each file that this process can read. A forked worker shares it."""
    found = {}
    for descriptor in (x for x in map(int, os.listdir("/proc/self/fd")) if x > 2):
        with suppress(OSError):
            can_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            if can_read and stat.S_ISREG(os.fstat(descriptor).st_mode):
                name = os.readlink(f"/proc/self/fd/{descriptor}")
                found[f"{descriptor} {name}"] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return found
