"""The interface between the trainer and a recipe, and the code that the recipes share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from train.data.dataset import Batch, BatchSpec, TrainingSet
from train.data.style_image import denoise_style_image, scale_style_image
from train.losses.terms import compute_mse, warp_stereo_pair
from train.models.vgg import LAYERS, Vgg
from train.optimiser import Optimiser
from train.settings import TrainingSettings


class Recipe(ABC):
    DENOISES_STYLE_IMAGE = False
    DEEPEST_LAYER = LAYERS[-1]  # the deepest layer of the loss network that the recipe uses

    def __init__(
        self, settings: TrainingSettings, vgg: Vgg, style_image: Image.Image, training_set: TrainingSet
    ) -> None:
        self.settings = settings
        self.vgg = vgg
        scaled_image = scale_style_image(style_image, settings.stroke_size, settings.crop)
        pixels = np.array(
            denoise_style_image(scaled_image, settings.stroke_size) if self.DENOISES_STYLE_IMAGE else scaled_image
        )
        self._compute_targets(torch.from_numpy(pixels).permute(2, 0, 1)[None].float().to(vgg.mean.device), training_set)

    @staticmethod
    @abstractmethod
    def get_batch_spec(settings: TrainingSettings) -> BatchSpec: ...

    @abstractmethod
    def _compute_targets(self, style_image: Tensor, training_set: TrainingSet) -> None:
        """Computes the targets of the losses."""

    @abstractmethod
    def _compute_content_features(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def compute_losses(self, net: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Returns the weighted loss terms by name.

        If gradients are enabled, the call counts as a training step and may update the recipe's state.
        """

    @abstractmethod
    def create_optimiser(self, net: nn.Module) -> Optimiser: ...

    @abstractmethod
    def get_learning_rate(self, step: int) -> float: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Returns the state that persists between steps."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def _build_stereo_inputs(self, images: Tensor) -> list[Tensor]:
        return [warp_stereo_pair(images)] if self.settings.pseudo_stereo_weight else []

    def _compute_stereo_loss(self, stylized_pair: Tensor) -> Tensor:
        return compute_mse(*self._compute_content_features(stylized_pair).chunk(2))
