"""The tuned recipe.

Its losses are normalised by the style image's statistics, so one set of weights suits any style.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from train.data.dataset import MAX_SHIFT_PX, Batch, BatchSpec, TrainingSet
from train.data.motifs import SurfaceMotifs
from train.data.replay_buffer import ReplayBuffer, append_memory_channels
from train.data.style_image import sample_style_crops
from train.losses.palette import Palette
from train.losses.terms import (
    apply_low_pass_filter,
    compute_chroma_loss,
    compute_covariance,
    compute_coverage_loss,
    compute_gram,
    compute_local_contrast,
    compute_matrix_power,
    compute_mse,
    compute_orientation_loss,
    compute_structure_loss,
    compute_tile_pattern,
    crop_margin,
    extract_window,
)
from train.models.discriminator import PatchDiscriminator, flatten_positions, subsample_features
from train.models.networks import use_circular_padding
from train.models.vgg import LAYERS, Vgg
from train.optimiser import MOMENTUM, Optimiser
from train.recipes.base import Recipe
from train.settings import CONTENT_WEIGHT, STYLE_WEIGHT, TrainingSettings
from viewer.inference.model import SIDE_MULTIPLE


class TunedRecipe(Recipe):
    # Loss weights at the default --content-weight and --style-weight.
    CONTENT_LOSS_WEIGHT = 0.4
    COLOUR_LOSS_WEIGHT = 1.5
    STYLE_LOSS_WEIGHT = 0.5
    ADVERSARIAL_LOSS_WEIGHT = 0.18
    COVERAGE_LOSS_WEIGHT = 1.0
    COVERAGE_LOSS_WEIGHT_WITH_MOTIFS = 0.4
    CHROMA_LOSS_WEIGHT = 2.0
    STRUCTURE_LOSS_WEIGHT = 3.0
    ORIENTATION_LOSS_WEIGHT = 0.6
    TEMPORAL_LOSS_WEIGHT = 2.0
    ANCHOR_LOSS_WEIGHT = 1.5
    SHIFT_LOSS_WEIGHT = 0.4
    GRID_LOSS_WEIGHT = 20.0
    BORDER_LOSS_WEIGHT = 0.5
    # The features that the style losses use, and their weights. Deeper layers produce larger shapes, which obscure the
    # scene. Checkpoints use these names as keys.
    STYLE_FEATURES = (("close relu1_2", 0.3), ("close relu2_2", 0.6), ("far relu2_2", 1.0), ("far relu3_3", 1.5))
    # With motifs, which show the net where large marks belong, the losses are coarser.
    COARSE_STYLE_FEATURES = (("quarter relu3_3", 1.2),)
    COARSE_COLOUR_CELL_PX = 32
    COVERAGE_FEATURES = ("far relu2_2", "far relu3_3")
    CONTENT_LAYER = "relu2_2"
    PIXEL_UNIT = 64.0  # 8-bit levels: about the standard deviation of an image
    COLOUR_CELL_PX = 16
    ERROR_AVERAGE_RATE = 0.3
    EXAMPLES_PER_CROP = 256
    DENOISES_STYLE_IMAGE = True
    DEEPEST_LAYER = "relu3_3"
    WARM_UP_STEPS = 10
    DECAY_FRACTION = 0.7
    KERNEL_MOMENTUM = MOMENTUM

    def __init__(
        self, settings: TrainingSettings, vgg: Vgg, style_image: Image.Image, training_set: TrainingSet
    ) -> None:
        self._motifs = SurfaceMotifs(style_image, settings.motifs, vgg.mean.device) if settings.motifs else None
        self._style_features = self.STYLE_FEATURES + (self.COARSE_STYLE_FEATURES if self._motifs else ())
        self._colour_cell_px = self.COARSE_COLOUR_CELL_PX if self._motifs else self.COLOUR_CELL_PX
        super().__init__(settings, vgg, style_image, training_set)

    @staticmethod
    def get_batch_spec(settings: TrainingSettings) -> BatchSpec:
        side = settings.crop + 4 * MAX_SHIFT_PX
        return BatchSpec(side=side, photo_side=max(side, 320), rendered_fraction=0.75)

    def _extract_style_features(self, images: Tensor) -> dict[str, Tensor]:
        """Returns the style features of `images`.

        "close" features are of the centre at full resolution. "far" features are of the whole image at half resolution,
        where VGG covers long strokes cheaply, and "quarter" features at a quarter of it.
        """
        close = self.vgg(crop_margin(images, images.shape[-1] // 4), LAYERS[1])
        far = self.vgg(functional.avg_pool2d(images, 2), LAYERS[2])
        features = {f"close {layer}": close[layer] for layer in close} | {f"far {layer}": far[layer] for layer in far}
        if self._motifs:
            features[f"quarter {LAYERS[2]}"] = self.vgg(functional.avg_pool2d(images, 4), LAYERS[2])[LAYERS[2]]
        return {feature_name: features[feature_name] for feature_name, _ in self._style_features}

    def _compute_content_features(self, images: Tensor) -> Tensor:
        return self.vgg(functional.avg_pool2d(images, 2), self.CONTENT_LAYER)[self.CONTENT_LAYER]

    def _compute_targets(self, style_image: Tensor, training_set: TrainingSet) -> None:
        # VGG's zero padding biases the statistics of a small crop, so the targets use crops of the same size.
        crops = sample_style_crops(style_image[0], self.settings.crop)
        if self.settings.follow_forms:  # strokes may then have any orientation
            crops = torch.cat(
                [
                    subset.rot90(turn_count, (2, 3))
                    for turn_count, half in enumerate(crops.chunk(2))
                    for subset in _mirror_odd_crops(half)
                ]
            )
        statistics: dict[str, list[tuple[Tensor, Tensor, Tensor]]] = {
            feature_name: [] for feature_name, _ in self._style_features
        }
        for crop_batch in crops.split(8):
            for feature_name, features in self._extract_style_features(crop_batch).items():
                examples = subsample_features(
                    flatten_positions(features), self.EXAMPLES_PER_CROP * len(crop_batch), torch.tensor(0)
                )
                statistics[feature_name].append((compute_gram(features), compute_covariance(features), examples))
        self._grams = {}
        self._covariances = {}
        self._discriminators = {}
        for feature_name, batch_statistics in statistics.items():
            grams, covariances, examples = map(torch.cat, zip(*batch_statistics, strict=True))
            self._grams[feature_name] = grams.mean(0)
            self._covariances[feature_name] = covariances.mean(0)
            self._discriminators[feature_name] = PatchDiscriminator(examples)
        self._whitening_matrices = {
            feature_name: _compute_whitening_matrix(target) for feature_name, target in self._grams.items()
        }
        self._error_averages = {feature_name: torch.zeros_like(target) for feature_name, target in self._grams.items()}
        self._error_averages["grid"] = style_image.new_zeros(3, SIDE_MULTIPLE, SIDE_MULTIPLE)

        side = self.get_batch_spec(self.settings).side
        self._replay_buffer = (
            ReplayBuffer(self.settings.batch, side, style_image.device) if self.settings.memory else None
        )

        first_views = np.stack([clip.images[0, ..., :3] for clip in training_set.clips])
        frames = torch.from_numpy(first_views).permute(0, 3, 1, 2)
        # A high-contrast style deviates more from the scene. The maximum keeps the content loss of a low-contrast style
        # from being stricter.
        scene_energy = (
            self._compute_content_features(frames[:: max(1, len(frames) // 24)].to(style_image)).float().square().mean()
        )
        self._content_unit = scene_energy.maximum(self._grams[f"far {self.CONTENT_LAYER}"].diag().mean())
        # Temporal instability is as visible in low-contrast strokes as in high-contrast ones.
        self._stroke_unit = (2 * compute_local_contrast(crops).mean()).clamp(self.PIXEL_UNIT / 2, self.PIXEL_UNIT)
        cells = functional.avg_pool2d(crops, self.COLOUR_CELL_PX // 2)
        self._palette = Palette(frames[..., ::8, ::8], cells, self.settings.keep_colours)

    def compute_losses(self, net: nn.Module, batch: Batch) -> dict[str, Tensor]:
        clean, grainy = batch.get_images()
        guided = clean
        if self._motifs:
            guided = clean + self._motifs.compute_offsets(clean, batch.motif_coordinates)
            grainy = (grainy + guided - clean).clamp(0, 255)
        stylized, terms = self._stylize_batch(net, batch, grainy)
        stylized_crop = crop_margin(stylized, 2 * MAX_SHIFT_PX)
        scene = crop_margin(guided, 2 * MAX_SHIFT_PX)
        style_features = self._extract_style_features(stylized_crop)
        target_colours = self._palette(functional.avg_pool2d(scene, self.COLOUR_CELL_PX // 2))
        content_loss = (
            compute_mse(style_features[f"far {self.CONTENT_LAYER}"], self._compute_content_features(scene))
            / self._content_unit
        )
        colour_error = functional.avg_pool2d(stylized_crop, self.COLOUR_CELL_PX // 2) - target_colours
        colour_error = functional.avg_pool2d(colour_error, 2 * self._colour_cell_px // self.COLOUR_CELL_PX)
        content_scale = self.settings.content_weight / CONTENT_WEIGHT
        style_scale = self.settings.style_weight / STYLE_WEIGHT
        terms["content"] = content_scale * (
            self.CONTENT_LOSS_WEIGHT * content_loss
            + self.COLOUR_LOSS_WEIGHT * (colour_error / self.PIXEL_UNIT).square().mean()
        )
        terms["shapes"] = content_scale * self.STRUCTURE_LOSS_WEIGHT * compute_structure_loss(stylized_crop, scene)
        # Without this term, a plain wall gets strokes in every hue of the palette.
        chroma_loss = compute_chroma_loss(stylized_crop, crop_margin(clean, 2 * MAX_SHIFT_PX)) / self.PIXEL_UNIT**2
        terms["chroma"] = content_scale * self.CHROMA_LOSS_WEIGHT * chroma_loss
        for name, term in self._compute_style_terms(style_features, batch.random_offset).items():
            terms[name] = style_scale * term
        if self.settings.follow_forms:
            # The grain provides an orientation on a plain wall, and is foreshortened on a floor.
            grainy_scene = crop_margin(grainy, 2 * MAX_SHIFT_PX)
            orientation_loss = compute_orientation_loss(stylized_crop, grainy_scene)
            terms["forms"] = self.settings.follow_forms * self.ORIENTATION_LOSS_WEIGHT * orientation_loss
        return terms

    def _stylize_batch(self, net: nn.Module, batch: Batch, grainy: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the net's output, aligned with the crops, and the loss terms that penalise screen-space artefacts."""
        batch_size = len(grainy)
        side = grainy.shape[-1] - 2 * MAX_SHIFT_PX
        corner = MAX_SHIFT_PX + batch.shift
        centred = crop_margin(grainy, MAX_SHIFT_PX)
        # A feed-forward net gets some crops twice, at different offsets, to learn translation equivariance.
        duplicate_count = 0 if self._replay_buffer else (batch_size + 3) // 4
        inputs = torch.cat(
            [extract_window(grainy, corner, side)[0], centred[:duplicate_count], *self._build_stereo_inputs(centred)]
        )
        if self._replay_buffer:
            reprojected = self._replay_buffer.reproject_history(batch.buffer_indices, batch.flow, batch.confidence)
            history, confidence = extract_window(reprojected, corner, side)[0].split(3, 1)
            inputs_without_history = functional.pad(inputs[batch_size:], [0, 0, 0, 0, 0, 4])
            inputs = torch.cat(
                [append_memory_channels(inputs[:batch_size], history, confidence), inputs_without_history]
            )
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        # A net that can locate the borders draws a frame along them, so the losses use circular padding.
        with use_circular_padding():
            unclipped = net(inputs)
        stylized = unclipped.clamp(0, 255)
        aligned, overlap = extract_window(stylized[:batch_size], -corner, grainy.shape[-1])
        grid = compute_tile_pattern(stylized[:batch_size], SIDE_MULTIPLE) / self.PIXEL_UNIT
        terms = {
            # Dots and tiles tend to align with the net's cells, and would stay fixed on screen as the head turns.
            "grid": self.GRID_LOSS_WEIGHT * self._smooth_error("grid", grid).square().mean(),
            "border": self.BORDER_LOSS_WEIGHT
            * self._compute_border_loss(net, inputs[:batch_size], unclipped[:batch_size].detach()),
            "range": compute_mse(unclipped, stylized) / 255**2,
        }
        if self._replay_buffer:
            mask = confidence.square() * extract_window(batch.aligned_mask[:, None], corner, side)[0]
            terms["steady"] = self.TEMPORAL_LOSS_WEIGHT * self._compute_temporal_loss(
                stylized[:batch_size] - history, mask
            )
            terms["anchor"] = self.ANCHOR_LOSS_WEIGHT * self._compute_anchor_loss(
                net, inputs[:batch_size], stylized[:batch_size]
            )
            if stylized.requires_grad:
                self._replay_buffer.store_outputs(
                    batch.buffer_indices, stylized[:batch_size].detach(), history, confidence, corner
                )
        else:
            shift_error = (
                stylized[batch_size : batch_size + duplicate_count]
                - crop_margin(aligned[:duplicate_count], MAX_SHIFT_PX)
            ) * crop_margin(overlap, MAX_SHIFT_PX)
            terms["shift"] = self.SHIFT_LOSS_WEIGHT * _compute_l1_l2_loss(shift_error / self.PIXEL_UNIT)
        if self.settings.pseudo_stereo_weight:
            error = (
                self._compute_stereo_loss(crop_margin(stylized[batch_size + duplicate_count :], MAX_SHIFT_PX))
                / self._content_unit
            )
            terms["pseudo_stereo"] = (
                self.settings.pseudo_stereo_weight / CONTENT_WEIGHT * self.CONTENT_LOSS_WEIGHT * error
            )
        return aligned, terms

    def _compute_temporal_loss(self, change: Tensor, mask: Tensor) -> Tensor:
        """Penalises only the high frequencies of `change`. Colours must be free to change, as when a shadow moves."""
        change = crop_margin(mask * change, MAX_SHIFT_PX // 2)
        mask = crop_margin(mask, MAX_SHIFT_PX // 2)
        return _compute_l1_l2_loss(
            mask * (change - apply_low_pass_filter(change, self.COLOUR_CELL_PX)) / self._stroke_unit
        )

    def _compute_anchor_loss(self, net: nn.Module, inputs: Tensor, stylized: Tensor) -> Tensor:
        """Penalises low-frequency differences from the output without history.

        Even a small bias would accumulate over seconds.
        """
        with torch.no_grad(), use_circular_padding():
            feedforward_output = net(inputs[:, :3]).clamp(0, 255)
        return _compute_l1_l2_loss(
            functional.avg_pool2d(stylized - feedforward_output, stylized.shape[-1] // 4) / self.PIXEL_UNIT
        )

    def _compute_border_loss(self, net: nn.Module, inputs: Tensor, stylized: Tensor) -> Tensor:
        """Penalises the change in the output for the centres of two crops when they are stylized alone."""
        margin = SIDE_MULTIPLE * max(1, inputs.shape[-1] // 80)
        selection = slice(None, None, max(1, len(inputs) - 1))
        bordered = net(crop_margin(inputs[selection], margin))
        target = crop_margin(stylized[selection], margin)
        # The mean difference alone would fade strokes wherever the net cannot predict their continuation.
        contrast_error = (compute_local_contrast(bordered) - compute_local_contrast(target)).abs().mean()
        return ((bordered - target).abs().mean() + 3 * contrast_error) / self.PIXEL_UNIT

    def _compute_style_terms(self, style_features: dict[str, Tensor], random_offset: Tensor) -> dict[str, Tensor]:
        gram_losses = []
        adversarial_losses = []
        for feature_name, weight in self._style_features:
            features = style_features[feature_name]
            discriminator = self._discriminators[feature_name]
            if features.requires_grad:
                discriminator.update_weights(features, random_offset)
            gram_losses.append(weight * self._compute_gram_loss(feature_name, features))
            adversarial_losses.append(weight * discriminator.compute_adversarial_loss(features, random_offset))
        coverage_losses = [
            compute_coverage_loss(compute_covariance(style_features[feature_name]), self._covariances[feature_name])
            for feature_name in self.COVERAGE_FEATURES
        ]
        coverage_weight = self.COVERAGE_LOSS_WEIGHT_WITH_MOTIFS if self._motifs else self.COVERAGE_LOSS_WEIGHT
        return {
            "style": self.STYLE_LOSS_WEIGHT * torch.stack(gram_losses).sum(),
            "critic": self.ADVERSARIAL_LOSS_WEIGHT * torch.stack(adversarial_losses).sum(),
            # The other two terms allow plain walls to stay unstyled. This one requires strokes in every crop.
            "coverage": coverage_weight * torch.stack(coverage_losses).sum(),
        }

    def _compute_gram_loss(self, feature_name: str, features: Tensor) -> Tensor:
        # Averaged over the batch: a loss per crop would force the whole palette into every crop.
        whitening = self._whitening_matrices[feature_name]
        error = whitening @ (compute_gram(features).mean(0) - self._grams[feature_name]) @ whitening
        return self._smooth_error(feature_name, error).square().sum()

    def _smooth_error(self, name: str, error: Tensor) -> Tensor:
        """In training, returns the moving average of `error`, with the gradient of `error`.

        Otherwise the net would fade its strokes to reduce the variance between batches.
        """
        if not error.requires_grad:
            return error
        return error - error.detach() + self._error_averages[name].lerp_(error.detach(), self.ERROR_AVERAGE_RATE)

    def create_optimiser(self, net: nn.Module) -> Optimiser:
        kernels = [weight for weight in net.parameters() if weight.ndim == 4]
        return Optimiser(net, soap_kernels=kernels, max_norm=1.0, momentum=self.KERNEL_MOMENTUM)

    def get_learning_rate(self, step: int) -> float:
        factor = min((step + 1) / self.WARM_UP_STEPS, 1, (1 - step / self.settings.steps) / self.DECAY_FRACTION)
        return factor * self.settings.learning_rate

    def state_dict(self) -> dict[str, Any]:
        return {
            "errors": self._error_averages,
            "pool": self._replay_buffer.outputs if self._replay_buffer else None,
            "critics": {
                feature_name: discriminator.state_dict() for feature_name, discriminator in self._discriminators.items()
            },
            "adams": {
                feature_name: discriminator.adam.state_dict()["state"]
                for feature_name, discriminator in self._discriminators.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._replay_buffer:
            self._replay_buffer.outputs.copy_(state["pool"])
        for name, error in self._error_averages.items():
            error.copy_(state["errors"][name])
        for feature_name, discriminator in self._discriminators.items():
            discriminator.load_state_dict(state["critics"][feature_name])
            discriminator.adam.load_state_dict(
                discriminator.adam.state_dict() | {"state": state["adams"][feature_name]}
            )


def _compute_l1_l2_loss(error: Tensor) -> Tensor:
    """The L1 term removes the small, widespread errors that an L2 term alone would leave."""
    return (error.square() + error.abs()).mean()


def _mirror_odd_crops(crops: Tensor) -> tuple[Tensor, Tensor]:
    return crops[::2], crops[1::2].flip(3)


def _compute_whitening_matrix(target: Tensor) -> Tensor:
    """Returns a partial whitening matrix B such that |B (G - target) B|^2 is 1 for G = 0.

    It keeps the few strong features from dominating the weak ones.
    """
    whitening = compute_matrix_power(target, -0.1, eigenvalue_offset=0.02 * target.diag().mean().item())
    return whitening / (whitening @ target @ whitening).norm().sqrt()
