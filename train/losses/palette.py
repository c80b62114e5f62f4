"""Maps scene colours to the colours of a style image."""

import torch
from torch import Tensor

from viewer.inference.colour_transform import LUMA_WEIGHTS

SAMPLE_COUNT = 512
_BLUR_LEVELS = 24.0  # entropic regularisation: colours about this close are mixed, which keeps the map smooth
_SINKHORN_ITERATIONS = 100


class Palette:
    """Optimal transport from the colour distribution of the scenes to that of the style image.

    Most scene colours are nearly grey, so greys are distributed over the palette by their luma and slight tints. An
    affine map would send them all to the style image's mean colour, which may not occur in it.
    """

    def __init__(self, scenes: Tensor, style_image: Tensor, keep_hues: float) -> None:
        """`scenes` and `style_image` are NCHW. If `keep_hues` is 1, only luma changes."""
        source = _sample_colours(scenes).to(style_image)
        self._colours = _sample_colours(style_image)
        self._keep_hues = keep_hues
        self._luma = style_image.new_tensor(LUMA_WEIGHTS).view(3, 1, 1)
        self._potentials = style_image.new_zeros(len(self._colours))
        for _ in range(_SINKHORN_ITERATIONS):  # Sinkhorn: raises the potential of under-assigned colours
            self._potentials -= (self._compute_logits(source).log_softmax(1).logsumexp(0)).clamp(-10, 10)

    def __call__(self, images: Tensor) -> Tensor:
        mapped = (self._compute_logits(images.movedim(1, -1)).softmax(-1) @ self._colours).movedim(-1, 1)
        # Hues can be kept, but luma remains the style image's: a wall constrained to near white cannot contain dark
        # lines.
        residual = images - mapped
        return (mapped + self._keep_hues * (residual - (residual * self._luma).sum(1, keepdim=True))).clamp(0, 255)

    def _compute_logits(self, colours: Tensor) -> Tensor:
        """Returns the log probability of each palette colour for `colours`, up to a constant."""
        return self._potentials + (colours @ self._colours.T - self._colours.square().sum(1) / 2) / _BLUR_LEVELS**2


def _sample_colours(images: Tensor) -> Tensor:
    colours = images.movedim(1, -1).flatten(0, 2).float()
    return colours[torch.randint(len(colours), (SAMPLE_COUNT,), generator=torch.Generator().manual_seed(0))]
