"""The loop that loaders use for Datums. Prints records per second.

Usage: usual_decoding.py LMDB WARMUP_SECONDS SECONDS
"""

import sys
import time

import lmdb
import numpy as np

from dbthroughput.records.messages import Datum
from dbthroughput.system.process import settle_allocator, stir_heap

BATCH_SIZE = 64


def records_per_second(transaction: lmdb.Transaction, seconds: float) -> float:
    records, images, labels, start = 0, [], [], time.perf_counter()
    while True:
        for _key, value in transaction.cursor():
            datum = Datum.FromString(value)
            image = np.frombuffer(datum.data, np.uint8)
            image = image.reshape(datum.channels, datum.height, datum.width)
            images.append(image.astype(np.float32) * (1 / 255))
            labels.append(datum.label)
            if len(images) == BATCH_SIZE:
                np.stack(images), np.array(labels)
                records, images, labels = records + BATCH_SIZE, [], []
                if (elapsed := time.perf_counter() - start) > seconds:
                    return records / elapsed


if __name__ == "__main__":
    path, warmup, timed = sys.argv[1:]
    settle_allocator()  # as our workers do
    transaction = lmdb.open(path, readonly=True, lock=False).begin()
    records_per_second(transaction, float(warmup))
    stir_heap()  # likewise
    print(records_per_second(transaction, float(timed)))
