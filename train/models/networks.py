"""The two style nets. Both map NCHW RGB in 0..255 to the same, and use only layers that `train.export` supports.

A recurrent fast net accepts four more channels: see `train.data.replay_buffer.append_memory_channels`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional

_USES_CIRCULAR_PADDING = ContextVar("uses_circular_padding", default=False)


@contextmanager
def use_circular_padding() -> Iterator[None]:
    """Replaces zero padding, from which the fast net could infer the positions of the image borders."""
    token = _USES_CIRCULAR_PADDING.set(True)
    try:
        yield
    finally:
        _USES_CIRCULAR_PADDING.reset(token)


def _pad_circular(features: Tensor, padding: int) -> Tensor:
    """Faster than torch's circular padding, which drops the channels-last layout and differentiates the padding."""
    padded = functional.pad(features, [padding] * 4)
    values = padded.detach()
    values[:, :, :padding] = values[:, :, -2 * padding : -padding]
    values[:, :, -padding:] = values[:, :, padding : 2 * padding]
    values[..., :padding] = values[..., -2 * padding : -padding]
    values[..., -padding:] = values[..., padding : 2 * padding]
    return padded


class Conv(nn.Module):
    """A convolution. Subclasses reparameterise it: they train parameters other than the effective, exported weights."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.padding = padding
        self.weight = nn.Parameter(
            torch.randn(out_channels, in_channels, kernel_size, kernel_size)
            * gain
            * (2 / in_channels) ** 0.5
            / kernel_size
        )
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def get_effective_weights(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias

    def set_effective_weights(self, weight: Tensor, bias: Tensor) -> None:
        """The inverse of `get_effective_weights`."""
        self.weight.data = weight.clone()
        self.bias.data = bias.clone()

    def forward(self, features: Tensor) -> Tensor:
        padding = self.padding
        if padding and _USES_CIRCULAR_PADDING.get():
            features = _pad_circular(features, padding)
            padding = 0
        weight, bias = self.get_effective_weights()
        return functional.conv2d(features, weight[:, : features.shape[1]], bias, self.stride, padding)


class PatchEmbedding(Conv):
    """Reads overlapping 8x8 patches, centred on the corners of 4x4 blocks."""

    # Grain and fine detail have far lower amplitude than colour, and would otherwise converge last.
    DETAIL_GAIN = 4.0
    MEMORY_UNIT = 96.0  # 8-bit levels

    def __init__(self, out_channels: int, is_recurrent: bool) -> None:
        super().__init__(3, out_channels, 8, stride=4, padding=4)
        # Zero initialisation leaves the output unchanged when a feed-forward net's weights are loaded.
        self.memory = nn.Parameter(torch.zeros(out_channels, 4, 8, 8)) if is_recurrent else None

    def get_effective_weights(self) -> tuple[Tensor, Tensor]:
        tap_mean = self.weight.mean((2, 3), keepdim=True)
        weight = (tap_mean + self.DETAIL_GAIN * (self.weight - tap_mean)) / 128
        bias = self.bias - 128 * weight.sum((1, 2, 3))
        return weight if self.memory is None else torch.cat([weight, self.memory / self.MEMORY_UNIT], 1), bias

    def set_effective_weights(self, weight: Tensor, bias: Tensor) -> None:
        memory_weight = weight[:, 3:]
        weight = weight[:, :3]
        tap_mean = weight.mean((2, 3), keepdim=True)
        super().set_effective_weights(
            128 * (tap_mean + (weight - tap_mean) / self.DETAIL_GAIN), bias + 128 * weight.sum((1, 2, 3))
        )
        if self.memory is not None and memory_weight.numel():
            self.memory.data = self.MEMORY_UNIT * memory_weight


class SubPixelConv(Conv):
    """Computes `factor` x `factor` sub-pixels per cell, for a PixelShuffle to rearrange.

    All sub-pixels share one bias and one sum of taps. A constant input therefore gives an exactly constant output,
    where unconstrained weights would produce a checkerboard fixed in screen space.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, padding: int, factor: int, gain: float = 1.0
    ) -> None:
        super().__init__(in_channels, out_channels * factor**2, kernel_size, padding=padding)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        # Initialised as a 1x1 convolution followed by bilinear upsampling.
        subpixel_offsets = (torch.arange(factor) + 0.5) / factor - 0.5
        taps = (1 - (subpixel_offsets[:, None] - torch.arange(kernel_size) + (kernel_size - 1) / 2).abs()).clamp(min=0)
        pointwise_weight = torch.randn(out_channels, in_channels) * gain * (2 / in_channels) ** 0.5
        self.weight.data = torch.einsum("oi,ay,bx->oabiyx", pointwise_weight, taps, taps).reshape(self.weight.shape)

    def get_effective_weights(self) -> tuple[Tensor, Tensor]:
        weight = self.weight.unflatten(0, (len(self.bias), -1))
        tap_mean = weight.mean((3, 4), keepdim=True)
        weight = weight - tap_mean + tap_mean.mean(1, keepdim=True)
        return weight.flatten(0, 1), self.bias[:, None].expand(weight.shape[:2]).flatten()

    def set_effective_weights(self, weight: Tensor, bias: Tensor) -> None:
        super().set_effective_weights(weight, bias.view(len(self.bias), -1)[:, 0])


class ScaledOutputConv(Conv):
    """An output layer with parameters in units of mid-grey. Growing to 0..255 would take thousands of steps."""

    def get_effective_weights(self) -> tuple[Tensor, Tensor]:
        weight, bias = super().get_effective_weights()
        return 128 * weight, 128 * (bias + 1)

    def set_effective_weights(self, weight: Tensor, bias: Tensor) -> None:
        super().set_effective_weights(weight / 128, bias / 128 - 1)


class PixelOutputConv(ScaledOutputConv, SubPixelConv):
    """Computes each 4x4 block of pixels from the cells at its four corners."""

    def __init__(self, in_channels: int) -> None:
        SubPixelConv.__init__(self, in_channels, 3, 2, padding=0, factor=4, gain=0.1)


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def _build_residual_block(channels: int) -> Residual:
    return Residual(Conv(channels, channels, 3, padding=1), nn.ReLU(), Conv(channels, channels, 3, padding=1, gain=0.3))


def build_fast_net(is_recurrent: bool = False) -> nn.Module:
    """Builds a U-Net that works at 1/4, 1/8 and 1/16 resolution, and has no normalisation layers.

    Its finest cells lie on the corners of 4x4 blocks, so each axis has one more cell than it has blocks. That keeps 2x2
    kernels centred, at less than half the cost of 3x3 kernels.
    """
    fine_channels = 32
    middle_channels = 48
    coarse_channels = 64
    sixteenth_stage = Residual(
        Conv(middle_channels, coarse_channels, 4, stride=2, padding=1),
        nn.ReLU(),
        _build_residual_block(coarse_channels),
        SubPixelConv(coarse_channels, middle_channels, 3, padding=1, factor=2, gain=0.5),
        nn.PixelShuffle(2),
    )
    eighth_stage = Residual(
        Conv(fine_channels, middle_channels, 3, stride=2),
        nn.ReLU(),
        sixteenth_stage,
        _build_residual_block(middle_channels),
        SubPixelConv(middle_channels, fine_channels, 2, padding=1, factor=2),
        nn.ReLU(),
        nn.PixelShuffle(2),
        Conv(fine_channels, fine_channels, 2, gain=0.5),
    )
    return nn.Sequential(
        PatchEmbedding(fine_channels, is_recurrent),
        nn.ReLU(),
        eighth_stage,
        Conv(fine_channels, fine_channels, 3, padding=1),
        nn.ReLU(),
        PixelOutputConv(fine_channels),
        nn.PixelShuffle(4),
    )


def build_johnson_net(filters: tuple[int, ...] = (8, 16, 32)) -> nn.Module:
    """Builds the net of Johnson, Alahi and Fei-Fei, with instance norm and resize-convolution upsampling."""

    def build_conv_block(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> list[nn.Module]:
        instance_norm = nn.GroupNorm(out_channels, out_channels)
        return [
            nn.ReflectionPad2d(kernel_size // 2),
            nn.Conv2d(in_channels, out_channels, kernel_size, stride),
            instance_norm,
        ]

    full_channels, half_channels, quarter_channels = filters
    return nn.Sequential(
        *(*build_conv_block(3, full_channels, 9), nn.ReLU()),
        *(*build_conv_block(full_channels, half_channels, 3, stride=2), nn.ReLU()),
        *(*build_conv_block(half_channels, quarter_channels, 3, stride=2), nn.ReLU()),
        *(
            Residual(
                *build_conv_block(quarter_channels, quarter_channels, 3),
                nn.ReLU(),
                *build_conv_block(quarter_channels, quarter_channels, 3),
            )
            for _ in range(5)
        ),
        *(nn.Upsample(scale_factor=2), *build_conv_block(quarter_channels, half_channels, 3), nn.ReLU()),
        *(nn.Upsample(scale_factor=2), *build_conv_block(half_channels, full_channels, 3), nn.ReLU()),
        *(nn.ReflectionPad2d(4), ScaledOutputConv(full_channels, 3, 9, gain=0.1)),
    )


def is_recurrent_net(net: nn.Module) -> bool:
    return any(isinstance(layer, PatchEmbedding) and layer.memory is not None for layer in net.modules())
