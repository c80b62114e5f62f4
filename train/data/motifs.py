"""Adds a style image's surface motifs to training crops, so that the net learns to paint along them."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from train.losses.terms import apply_low_pass_filter
from viewer.motifs.quilting import build_surface_texture

_MAX_WEIGHT = 0.5  # on a plain surface, as in shaders/add_motifs.comp
_PLAIN_GRADIENT_LEVELS = 3.0  # a surface with this mean gradient gets half of that weight
_DETAIL_CELL_PX = 8


class SurfaceMotifs:
    def __init__(self, style_image: Image.Image, strength: float, device: torch.device) -> None:
        texture = torch.from_numpy(build_surface_texture(style_image)).permute(2, 0, 1)[None].float()
        self._deviations = (strength * _MAX_WEIGHT * (texture - 128)).to(device)

    def compute_offsets(self, images: Tensor, coordinates: Tensor) -> Tensor:
        """Returns what to add to NCHW `images`. `coordinates` is (N, H, W, 2), in tiles of the motif texture."""
        textures = self._deviations.expand(len(images), -1, -1, -1)
        deviations = functional.grid_sample(textures, 2 * (coordinates % 1) - 1, "bilinear", "border", False)
        gradient = (images[..., 1:, 1:] - images[..., :-1, :-1]).abs().mean(1, keepdim=True)
        detail = apply_low_pass_filter(functional.pad(gradient, [0, 1, 0, 1]), _DETAIL_CELL_PX)
        return deviations / (1 + (detail / _PLAIN_GRADIENT_LEVELS).square())
