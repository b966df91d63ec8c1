"""A PyTorch DataLoader over a folder of LMDB shards whose values are pickled molecules.

dbthroughput run shards --loader examples/loader.py:loader --loader-arg num_workers=2
"""

import pickle
from pathlib import Path

import lmdb
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Shards(Dataset):
    """Each shard has the keys 0, 1, 2 and so on, and their number under `length`."""

    def __init__(self, folder: str) -> None:
        self.files = sorted(map(str, Path(folder).glob("*.lmdb")))
        self.index = []
        for shard, file in enumerate(self.files):
            with self.open(file) as environment:
                length = pickle.loads(environment.begin().get(b"length"))
            self.index += [(shard, b"%d" % number) for number in range(length)]
        self.transactions = {}  # each worker opens its own

    @staticmethod
    def open(file: str) -> lmdb.Environment:
        return lmdb.open(file, subdir=False, readonly=True, lock=False)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, position: int) -> dict:
        shard, key = self.index[position]
        if shard not in self.transactions:
            self.transactions[shard] = self.open(self.files[shard]).begin()
        return pickle.loads(self.transactions[shard].get(key))


def collate(samples: list[dict]) -> dict:
    """Graphs differ in size, so their atoms are joined, as PyTorch Geometric does."""
    return {
        "pos": torch.from_numpy(np.concatenate([sample["pos"] for sample in samples])),
        "z": torch.from_numpy(np.concatenate([sample["z"] for sample in samples])),
        "y": torch.tensor([sample["y"] for sample in samples]),
    }


def loader(path: str, num_workers: int = 0, rank: int = 0, world_size: int = 1) -> DataLoader:
    dataset = Shards(path)
    sampler = DistributedSampler(dataset, world_size, rank)
    return DataLoader(dataset, 64, sampler=sampler, num_workers=num_workers, collate_fn=collate)
