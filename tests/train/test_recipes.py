"""Compares each weighted loss term with an independently computed value."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.train.conftest import create_random_vgg, create_smooth_image
from train.cli import _build_parser, build_settings
from train.data.clips import Clip
from train.data.dataset import TrainingSet
from train.data.photos import PhotoSet
from train.losses.terms import compute_chroma_loss, compute_covariance, compute_coverage_loss, warp_stereo_pair
from train.models.networks import Conv
from train.models.vgg import LAYERS
from train.recipes import OriginalRecipe, TunedRecipe

FRAME = create_smooth_image(1, (200, 200))
STYLE_PIXELS = 256**2


@pytest.fixture(autouse=True)
def _shrink_style_image(monkeypatch):
    monkeypatch.setattr("train.data.style_image.STYLE_PIXELS", STYLE_PIXELS)
    monkeypatch.setattr("train.data.style_image.STYLE_CROP_COUNT", 8)


def create_recipe(recipe_class, *options, style_image=None, memory="off"):
    """Returns (recipe, a style image that needs no scaling, a batch of two crops)."""
    stroke_size = 0.25
    side = round(stroke_size * STYLE_PIXELS**0.5)
    base_options = [
        "--style-image",
        "-",
        "--out",
        "-",
        "--crop",
        "32",
        "--stroke-size",
        str(stroke_size),
        "--grain",
        "0",
        *(("--motifs", "0") if recipe_class is TunedRecipe else ()),
    ]
    settings = build_settings(_build_parser().parse_args([*base_options, "--memory", memory, *options]))
    clips = [Clip(np.array(FRAME.convert("RGBA"))[None], None, None, None)]
    training_set = TrainingSet(
        PhotoSet([], 0),
        clips,
        batch_size=2,
        rendered_count=2,
        side=recipe_class.get_batch_spec(settings).side,
        grain=0,
        seed=0,
    )
    style_image = style_image or create_smooth_image(2, (side, side))
    return (
        recipe_class(settings, create_random_vgg("vgg16"), style_image, training_set),
        style_image,
        training_set.get_batch(0),
    )


def compute_features(images):
    if isinstance(images, Image.Image):
        images = torch.tensor(np.array(images)).permute(2, 0, 1)[None].float()
    return {layer: values.double().numpy() for layer, values in create_random_vgg("vgg16")(images).items()}


def test_the_original_terms_are_weighted_mean_squared_errors():
    recipe, style, batch = create_recipe(OriginalRecipe, "--arch", "johnson", "--pseudo-stereo-weight", "1e4")
    terms = recipe.compute_losses(lambda images: 255 - images, batch)
    photos = batch.get_images()[0]
    stylized = compute_features(255 - photos)
    target = compute_features(style)

    def compute_gram(values):
        return np.einsum("nahw,nbhw->nab", values, values) / values[0].size

    left, right = np.split(compute_features(255 - warp_stereo_pair(photos))["relu2_2"], 2)
    expected = {
        "content": 1e5 * np.mean((stylized["relu2_2"] - compute_features(photos)["relu2_2"]) ** 2),
        "style": 1e10
        * sum(np.mean((compute_gram(stylized[layer]) - compute_gram(target[layer])) ** 2) for layer in LAYERS),
        "pseudo_stereo": 1e4 * np.mean((left - right) ** 2),
    }
    assert {term: value.item() for term, value in terms.items()} == pytest.approx(expected, rel=1e-3)


def create_stripe_net(row):
    """Returns a net that outputs the same stripes for any input."""
    return lambda images: row[: images.shape[-1]].expand_as(images[:, :3]).float()


def test_the_steady_term_penalises_changes_of_confident_strokes_but_not_of_colours():
    recipe, _, batch = create_recipe(TunedRecipe, style_image=Image.new("RGB", (64, 64)), memory="on")
    identity_flow = torch.nn.functional.affine_grid(
        torch.eye(2, 3).expand(2, 2, 3), (2, 1, 96, 96), align_corners=False
    )
    batch = batch._replace(shift=torch.tensor([0, 0]), flow=identity_flow, confidence=torch.ones(2, 96, 96))
    stripes = 100.0 + 32 * (torch.arange(64) % 4 // 2)
    trainable_zero = torch.zeros((), requires_grad=True)
    # Also stores the history.
    assert recipe.compute_losses(create_stripe_net(stripes + trainable_zero), batch)["steady"] == 0

    def compute_steady_term(row, **batch_fields):
        return recipe.compute_losses(create_stripe_net(row), batch._replace(**batch_fields))["steady"].item()

    assert compute_steady_term(stripes) == pytest.approx(0, abs=1e-3)
    # Output within 10 px of the border is not stored, and the unit for a blank style image is 32 levels.
    assert compute_steady_term(stripes.roll(2)) == pytest.approx(
        TunedRecipe.TEMPORAL_LOSS_WEIGHT * (1 + 1) * (44 / 48) ** 2, rel=0.02
    )
    assert compute_steady_term(stripes + 32) < 0.1 * compute_steady_term(stripes.roll(2))
    assert (
        compute_steady_term(stripes.roll(2), confidence=0 * batch.confidence)
        == compute_steady_term(stripes.roll(2), aligned_mask=0 * batch.aligned_mask)
        == 0
    )


def test_motifs_are_added_to_a_plain_input_and_not_to_a_detailed_one():
    recipe, _, batch = create_recipe(TunedRecipe, "--motifs", "1", style_image=create_smooth_image(2, (256, 256)))
    checkerboard = ((torch.arange(96)[:, None] // 2 + torch.arange(96) // 3) % 2).to(torch.uint8) * 100
    crops = torch.stack([torch.full_like(checkerboard, 128), checkerboard + 70])[..., None].expand(-1, -1, -1, 4)
    batch = batch._replace(crops=crops, shift=torch.tensor([0, 0]), colour_transforms=torch.eye(3, 4))
    inputs = []
    recipe.compute_losses(lambda images: inputs.append(images) or images, batch)
    plain_change, detailed_change = (inputs[0][:2] - batch.get_images()[0][..., 16:-16, 16:-16]).abs().mean((1, 2, 3))
    assert plain_change > 2 > 20 * detailed_change


def test_the_chroma_loss_penalises_changes_of_hue_only_where_the_scene_is_plain():
    cells = (torch.arange(64)[:, None] // 8 + torch.arange(64) // 8) % 2 * 80.0
    grey_strokes = cells.expand(1, 3, 64, 64)
    coloured_strokes = torch.stack([cells, 80 - cells, 0 * cells])[None]
    plain_scene = torch.full((1, 3, 64, 64), 128.0)
    assert compute_chroma_loss(grey_strokes, plain_scene) == pytest.approx(0, abs=1e-3)
    assert compute_chroma_loss(coloured_strokes, plain_scene) > 10 * compute_chroma_loss(
        coloured_strokes, coloured_strokes
    )


def test_the_anchor_term_is_the_colour_bias_caused_by_the_history():
    recipe, _, batch = create_recipe(TunedRecipe, memory="on")

    def run_biased_net(images):
        return torch.full_like(images[:, :3], 132 if images.shape[1] == 7 else 100)

    assert recipe.compute_losses(run_biased_net, batch)["anchor"] == pytest.approx(
        TunedRecipe.ANCHOR_LOSS_WEIGHT * (0.5**2 + 0.5)
    )


def test_the_shift_term_penalises_only_patterns_fixed_in_screen_space():
    recipe, _, batch = create_recipe(TunedRecipe)
    batch = batch._replace(shift=torch.tensor([0, 3]))
    stripes = 100 + 32 * (torch.arange(64) % 2)
    assert recipe.compute_losses(lambda images: 255 - images, batch)["shift"] == 0
    shift_term = recipe.compute_losses(create_stripe_net(stripes), batch)["shift"]
    assert shift_term == pytest.approx(TunedRecipe.SHIFT_LOSS_WEIGHT * ((32 / 64) ** 2 + 32 / 64) * 61 / 64)


def test_the_grid_term_is_the_variance_of_the_pattern_with_period_16():
    recipe, _, batch = create_recipe(TunedRecipe)
    for period, variance in [(8, 16**2), (32, 0)]:
        stripes = 100.0 + 32 * (torch.arange(64) % period < period // 2)
        assert recipe.compute_losses(create_stripe_net(stripes), batch)["grid"] == pytest.approx(
            TunedRecipe.GRID_LOSS_WEIGHT * variance / 64**2
        )


def test_the_border_term_is_zero_unless_the_output_differs_at_a_border():
    recipe, _, batch = create_recipe(TunedRecipe)
    for row, is_penalised in [(1, False), (0, True)]:
        net = Conv(3, 3, 3, padding=1).requires_grad_(False)
        net.weight.zero_()[..., row, 1] = torch.eye(3)  # the identity, or a shift by one pixel
        assert (recipe.compute_losses(net, batch)["border"].item() > 0.01) == is_penalised


def downsample_images(images):
    return images.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).mean((3, 5))


def create_grey_recipe(level):
    """Returns (tuned recipe for a constant grey style image, batch, crop of that image)."""
    recipe, _, batch = create_recipe(TunedRecipe, style_image=Image.new("RGB", (64, 64), (level,) * 3))
    return recipe, batch, torch.full((1, 3, 32, 32), float(level))


def test_the_tuned_content_term_compares_features_with_the_scene_and_colours_with_the_palette():
    recipe, batch, style_crop = create_grey_recipe(40)
    frame = torch.tensor(np.array(FRAME)).permute(2, 0, 1)[None].float()
    scene = batch.get_images()[0][..., 32:-32, 32:-32]
    stylized, target, *units = (
        compute_features(downsample_images(images))["relu2_2"] for images in (255 - scene, scene, frame, style_crop)
    )
    cells = (255 - scene).numpy().reshape(2, 3, 2, 16, 2, 16).mean((3, 5))
    expected = (
        TunedRecipe.CONTENT_LOSS_WEIGHT
        * np.mean((stylized - target) ** 2)
        / max(np.mean(values**2) for values in units)
    )
    expected += TunedRecipe.COLOUR_LOSS_WEIGHT * np.mean(((cells - 40) / 64) ** 2)
    content = recipe.compute_losses(lambda images: 255 - images, batch)["content"]
    assert content.item() == pytest.approx(expected, rel=1e-3)


def test_the_tuned_style_term_is_the_whitened_gram_error_at_full_and_half_resolution():
    recipe, batch, style_crop = create_grey_recipe(40)
    stylized = 255 - batch.get_images()[0][..., 32:-32, 32:-32]
    expected = 0
    for feature_name, weight in TunedRecipe.STYLE_FEATURES:
        scale, layer = feature_name.split()
        inputs = (
            downsample_images(images) if scale == "far" else images[..., 8:24, 8:24]
            for images in (stylized, style_crop)
        )
        actual, target = (
            np.einsum("nahw,nbhw->ab", values, values) / values[:, 0].size
            for values in (compute_features(images)[layer] for images in inputs)
        )
        eigenvalues, eigenvectors = np.linalg.eigh(target)
        whitening = eigenvectors * (eigenvalues + 0.02 * eigenvalues.mean()) ** -0.1
        expected += (
            weight
            * np.sum((whitening.T @ (actual - target) @ whitening) ** 2)
            / np.sum((whitening.T @ target @ whitening) ** 2)
        )
    style = recipe.compute_losses(lambda images: 255 - images, batch)["style"]
    assert style.item() == pytest.approx(TunedRecipe.STYLE_LOSS_WEIGHT * expected, rel=1e-3)


def test_the_range_term_is_the_mean_square_overshoot():
    recipe, _, batch = create_recipe(TunedRecipe)
    assert recipe.compute_losses(lambda images: torch.full_like(images, 306), batch)["range"] == pytest.approx(0.2**2)


def test_the_coverage_loss_counts_only_deficits():
    values = np.random.default_rng(0).normal(5, 1, (1, 3, 8, 8)).astype(np.float32)
    target = compute_covariance(torch.from_numpy(values))[0]
    np.testing.assert_allclose(target, np.cov(values.reshape(3, -1), bias=True), atol=1e-5)
    assert compute_coverage_loss(torch.stack([0 * target, 0.5 * target, 3 * target]), target) == pytest.approx(
        (1 + 0.25 + 0) / 3
    )
