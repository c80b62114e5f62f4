"""The original method's recipe: mean squared errors on whole images, with Adam at a constant learning rate."""

from typing import Any

import torch
from torch import Tensor, nn

from train.data.dataset import Batch, BatchSpec, TrainingSet
from train.losses.terms import compute_gram, compute_mse
from train.models.vgg import LAYERS
from train.optimiser import Optimiser
from train.recipes.base import Recipe
from train.settings import TrainingSettings


class OriginalRecipe(Recipe):
    CONTENT_LAYER = "relu2_2"

    @staticmethod
    def get_batch_spec(settings: TrainingSettings) -> BatchSpec:
        return BatchSpec(side=settings.crop, photo_side=settings.crop, rendered_fraction=0.0)

    def _compute_targets(self, style_image: Tensor, training_set: TrainingSet) -> None:
        self._grams = self._compute_grams(self.vgg(style_image))

    @staticmethod
    def _compute_grams(features: dict[str, Tensor]) -> dict[str, Tensor]:
        return {layer: compute_gram(values) / values.shape[1] for layer, values in features.items()}

    def _compute_content_features(self, images: Tensor) -> Tensor:
        return self.vgg(images, self.CONTENT_LAYER)[self.CONTENT_LAYER]

    def compute_losses(self, net: nn.Module, batch: Batch) -> dict[str, Tensor]:
        clean, grainy = batch.get_images()
        stylized = net(torch.cat([grainy, *self._build_stereo_inputs(grainy)]))
        features = self.vgg(stylized[: len(clean)])
        grams = self._compute_grams(features)
        terms = {
            "content": self.settings.content_weight
            * compute_mse(features[self.CONTENT_LAYER], self._compute_content_features(clean)),
            "style": self.settings.style_weight
            * torch.stack([compute_mse(grams[layer], self._grams[layer]) for layer in LAYERS]).sum(),
        }
        if self.settings.pseudo_stereo_weight:
            terms["pseudo_stereo"] = self.settings.pseudo_stereo_weight * self._compute_stereo_loss(
                stylized[len(clean) :]
            )
        return terms

    def create_optimiser(self, net: nn.Module) -> Optimiser:
        return Optimiser(net)

    def get_learning_rate(self, step: int) -> float:
        return self.settings.learning_rate

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
