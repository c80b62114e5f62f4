"""How an image is laid out in a tensor. `shaders/tensor.glsl` must match this module."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Size

Range = tuple[float, float]
# A recurrent net's input has RGB, the reprojected history's RGB, and the confidence in that history.
RGB_CHANNEL_COUNT = 3
RECURRENT_CHANNEL_COUNT = 7


def get_pixel_pair_grid(size: Size) -> Size:
    """Returns the grid of shader invocations that covers an image of `size`, at two pixels per invocation."""
    return Size((size.width + 1) // 2, size.height)


@dataclass(frozen=True)
class TensorLayout:
    """float32 NCHW by default. `half` needs `channels_last` and an even width."""

    half: bool = False
    channels_last: bool = False
    block_size: int = 1  # a power of two; a cell holds block_size² pixels, in (row, column, channel) order
    channels: int = RGB_CHANNEL_COUNT

    @property
    def dtype(self) -> type[np.floating]:
        return np.float16 if self.half else np.float32

    def get_shape(self, size: Size) -> tuple[int, int, int, int]:
        height = size.height // self.block_size
        width = size.width // self.block_size
        channels = self.channels * self.block_size**2
        return (1, height, width, channels) if self.channels_last else (1, channels, height, width)


@dataclass(frozen=True)
class TensorFormat:
    """The complete description of a net's input or output tensor."""

    size: Size  # the image's size, padded if the net needs a multiple
    layout: TensorLayout = TensorLayout()
    value_range: Range = (0.0, 255.0)
    bgr: bool = False

    @cached_property
    def uniforms(self) -> dict[str, object]:
        block_size = self.layout.block_size
        cell_count = self.size.width * self.size.height // block_size**2
        return {
            "tensor_size": self.size,
            "block_bits": block_size.bit_length() - 1,
            "strides": (self.layout.channels * block_size**2, 1) if self.layout.channels_last else (1, cell_count),
            "packed_halves": self.layout.half,
            "range": self.value_range,
            "bgr": self.bgr,
        }

    def create_test_pattern(self) -> NDArray[np.floating]:
        """Returns a tensor of coloured patches and ripples, for warm-up and checks. Its history channels are zero."""
        y, x = np.ogrid[: self.size.height, : self.size.width]
        planes = [0.5 + 0.3 * np.sign(np.sin(x / side) * np.sin(y / side)) + 0.1 * np.sin(x / 2) for side in (5, 8, 13)]
        block_size = self.layout.block_size
        black, white = self.value_range
        image = (black + (white - black) * np.stack(planes, -1)).astype(self.layout.dtype)
        image = np.pad(image, [(0, 0), (0, 0), (0, self.layout.channels - RGB_CHANNEL_COUNT)])
        cells = image.reshape(len(y) // block_size, block_size, -1, block_size, self.layout.channels).swapaxes(1, 2)
        cells = cells.reshape(1, *cells.shape[:2], -1)
        return np.ascontiguousarray(cells if self.layout.channels_last else cells.transpose(0, 3, 1, 2))

    def decode_image(self, tensor: NDArray) -> NDArray[np.float32]:
        """Returns `tensor` as (height, width, 3) in 0..1, in the net's channel order."""
        block_size = self.layout.block_size
        black, white = self.value_range
        cells = tensor[0] if self.layout.channels_last else tensor[0].transpose(1, 2, 0)
        pixels = cells.reshape(*cells.shape[:2], block_size, block_size, 3).swapaxes(1, 2).reshape(*self.size[::-1], 3)
        return ((pixels.astype(np.float32) - black) / (white - black)).clip(0, 1)
