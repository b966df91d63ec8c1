"""Caffe2's protodb: one TensorProtos message, with a record for each tensor."""
