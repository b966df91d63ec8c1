"""The protobuf messages, in a pool of their own, so that a user's Caffe can load beside them."""

import warnings
from typing import Any

from google.protobuf import descriptor_pb2, message, message_factory

from dbthroughput.records.compiled_proto import FILE_DESCRIPTOR_SET

# protobuf 3 only warns where it stops parsing early. As an error, that surfaces as a SystemError.
warnings.filterwarnings("error", "Unexpected end-group tag", RuntimeWarning)
PARSE_ERRORS = (message.DecodeError, SystemError)

_CLASSES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(FILE_DESCRIPTOR_SET).file
)
Datum, SequenceExample, TensorProto, TensorProtos = (
    _CLASSES[f"{__package__}.{name}"]
    for name in ["Datum", "SequenceExample", "TensorProto", "TensorProtos"]
)
