"""The protobuf messages, in a pool of their own, so that a user's Caffe can load beside them."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from dbthroughput.records.compiled_proto import FILE_DESCRIPTOR_SET

_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(descriptor_pb2.FileDescriptorSet.FromString(FILE_DESCRIPTOR_SET).file[0])


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{__package__}.{name}"))


Datum, TensorProto, TensorProtos = map(_message, ["Datum", "TensorProto", "TensorProtos"])
