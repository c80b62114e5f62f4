import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from train.data.style_image import STYLE_CROP_COUNT, choose_stroke_settings, denoise_style_image, sample_style_crops
from train.settings import FINE_TUNE_SETTINGS


def test_denoising_removes_noise_and_preserves_clean_edges():
    stripes = np.tile(np.repeat([80, 176], 8), (64, 4))
    noisy = stripes + np.random.default_rng(0).integers(-80, 80, stripes.shape)
    clean, denoised = (
        np.array(denoise_style_image(Image.fromarray(np.uint8(pixels)).convert("RGB"), 1), float)[..., 0]
        for pixels in (stripes, noisy)
    )
    assert np.abs(np.diff(clean)).max() > 0.6 * 96
    assert denoised.std(0).mean() < 0.3 * noisy.std(0).mean()


def test_crops_come_from_the_detailed_half_of_an_image():
    torch.manual_seed(0)
    style_image = torch.cat([torch.full((3, 64, 256), 200.0), 255 * torch.rand(3, 64, 256)], 2)
    assert (sample_style_crops(style_image, 32).std((1, 2, 3)) > 10).float().mean() > 0.95


@given(st.integers(32, 45), st.integers(32, 45))
def test_a_blank_image_of_any_size_gives_full_crops(height, width):
    assert sample_style_crops(torch.zeros(3, height, width), 32).shape == (STYLE_CROP_COUNT, 3, 32, 32)


def test_large_shapes_shrink_fine_marks_grow_and_only_long_strokes_follow_contours():
    def choose_settings(cells):
        grey = np.random.default_rng(0).integers(0, 256, cells, np.uint8)
        return choose_stroke_settings(
            Image.fromarray(grey).resize((1024, 768), Image.Resampling.NEAREST).convert("RGB"), FINE_TUNE_SETTINGS
        )

    large_shapes = choose_settings((12, 16))
    dabs = choose_settings((192, 256))
    strokes = choose_settings((192, 8))
    assert large_shapes.stroke_size < 0.8 and dabs.stroke_size > 1.2
    assert dabs.follow_forms == 0 and strokes.follow_forms > 1
    assert large_shapes.content_weight > dabs.content_weight == FINE_TUNE_SETTINGS.content_weight
