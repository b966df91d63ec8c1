"""Image files."""

from dbthroughput.records import images
from dbthroughput.records.codec import Codec, ValueDescription


class ImageCodec(Codec):
    title, first_bytes = "image", images.FIRST_BYTES
    could_be = staticmethod(images.starts_like_an_image)
    decode = staticmethod(images.decode)

    def describe(self, value: bytes) -> ValueDescription:
        return ValueDescription(*images.format_and_shape(value))


CODEC = ImageCodec()
