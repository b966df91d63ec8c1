"""A PyTorch Dataset that has storage fetch all the records of a batch at once.

dbthroughput run train.lmdb --cache cold --loader examples/prefetching_dataset.py:loader
"""

import os

from torch.utils.data import DataLoader, Dataset

from dbthroughput import open_db


class Records(Dataset):
    def __init__(self, path, keys, decode):
        self.path, self.keys, self.decode = path, keys, decode
        self.databases = {}  # by process, so that a forked worker opens its own

    def __getstate__(self):  # and so does a spawned one
        return vars(self) | {"databases": {}}

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, index):
        return self.__getitems__([index])[0]

    def __getitems__(self, indices):  # a DataLoader calls this once for each batch
        if os.getpid() not in self.databases:
            self.databases[os.getpid()] = open_db(self.path)
        values = self.databases[os.getpid()].get_many([self.keys[i] for i in indices])
        return [self.decode(value) for value in values]


def loader(path, num_workers=0, context=None):
    with open_db(path) as database:
        keys = [key for key, _ in database.cursor()]  # a whole scan, so store them if it is large
    settings = {"num_workers": num_workers, "multiprocessing_context": context}
    return DataLoader(Records(path, keys, decode=len), batch_size=64, shuffle=True, **settings)
