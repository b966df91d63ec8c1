"""Loaders over the libraries that people usually read TFRecord, WebDataset and Parquet with.

Each takes a file or a folder of them, and yields batches of records without decoding them.

dbthroughput run train.tar --loader examples/usual_loaders.py:with_webdataset
"""

from itertools import islice
from pathlib import Path

BATCH_SIZE = 64


def files_in(path):
    return sorted(map(str, Path(path).iterdir())) if Path(path).is_dir() else [str(path)]


class Batches:
    """`read` gives the records of one file. A loader must be able to start again."""

    def __init__(self, path, read):
        self.files, self.read = files_in(path), read

    def __iter__(self):
        records = (record for file in self.files for record in self.read(file))
        while batch := list(islice(records, BATCH_SIZE)):
            yield batch


def with_tfrecord(path, compression=None):
    """`compression` may be gzip."""
    from tfrecord import tfrecord_iterator

    return Batches(path, lambda file: map(bytes, tfrecord_iterator(file, None, None, compression)))


def with_tf_data(path, compression=""):
    """`compression` may be GZIP or ZLIB."""
    import tensorflow as tf

    return tf.data.TFRecordDataset(files_in(path), compression).batch(BATCH_SIZE)


def with_webdataset(path):
    from webdataset import tariterators

    def samples(file):  # the two steps at the heart of WebDataset(file)
        with Path(file).open("rb") as stream:
            members = tariterators.tar_file_expander([{"url": file, "stream": stream}])
            yield from tariterators.group_by_keys(members)

    return Batches(path, samples)


def with_pyarrow(path, column="value"):
    from pyarrow.parquet import ParquetFile

    def cells(file):
        with ParquetFile(file) as opened:
            for batch in opened.iter_batches(BATCH_SIZE, columns=[column]):
                yield from batch.column(0).to_pylist()

    return Batches(path, cells)


def with_hugging_face(path):
    """It streams Parquet files, and so keeps no copy in its cache."""
    from datasets import load_dataset

    dataset = load_dataset("parquet", data_files=files_in(path), split="train", streaming=True)
    return dataset.batch(BATCH_SIZE)
