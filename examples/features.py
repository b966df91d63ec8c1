"""A training script with a common fault, for `explain` to find. It needs PyTorch and h5py."""

import sys
import time
from pathlib import Path

import h5py
import numpy
import torch


class Features(torch.utils.data.Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 20_000

    def __getitem__(self, index):
        with h5py.File(self.path, "r") as file:
            return file["features"][index]


if __name__ == "__main__":
    if not Path(path := sys.argv[1]).exists():
        with h5py.File(path, "x") as new:
            new["features"] = numpy.random.default_rng(0).random((20_000, 128), dtype="f4")
    for _ in torch.utils.data.DataLoader(Features(path), 128, shuffle=True, num_workers=2):
        time.sleep(0.003)  # in place of a step on a GPU
