"""The dimensions of images and tensors."""

from typing import NamedTuple


class Size(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Shape(NamedTuple):
    """The dimensions of one image's tensor, in CHW order."""

    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)
