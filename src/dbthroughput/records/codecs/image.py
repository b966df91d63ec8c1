"""Image files."""

from dbthroughput.records import images
from dbthroughput.records.codec import Codec


class ImageCodec(Codec):
    title = "image"
    could_be = staticmethod(images.starts_like_an_image)
    decode = staticmethod(images.decode)
    describe = staticmethod(images.format_and_shape)


CODEC = ImageCodec()
