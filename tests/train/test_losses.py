import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from train.losses.palette import LUMA_WEIGHTS, Palette
from train.losses.terms import (
    compute_gram,
    compute_orientation_loss,
    compute_structure_loss,
    extract_window,
    warp_stereo_pair,
)


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 12), st.integers(1, 12))
def test_gram_is_the_mean_product_of_channels(batch_size, channels, height, width):
    features = np.random.default_rng(0).normal(size=(batch_size, channels, height, width)).astype(np.float32)
    expected = np.einsum("nahw,nbhw->nab", features, features) / (height * width)
    np.testing.assert_allclose(compute_gram(torch.from_numpy(features)), expected, atol=1e-5)


def solve_homography(sources, targets):
    rows = []
    for (x, y), (u, v) in zip(sources, targets, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.solve(rows, np.ravel(targets)), 1).reshape(3, 3)


@pytest.mark.parametrize(
    ("index", "stretched"),
    [(0, [(0, -5), (140, 0), (140, 100), (0, 105)]), (1, [(0, 0), (140, -5), (140, 105), (0, 100)])],
    ids=["left", "right"],
)
def test_a_stereo_warp_stretches_one_edge_by_a_tenth_of_the_height(index, stretched):
    y, x = np.mgrid[:100, :140] + 0.5
    coordinates = torch.tensor(np.stack([x, y])[None], dtype=torch.float32)
    source = solve_homography(stretched, [(0, 0), (140, 0), (140, 100), (0, 100)]) @ np.stack([x, y, x * 0 + 1], 1)
    expected = (source[:, :2] / source[:, 2:]).transpose(1, 0, 2)
    np.testing.assert_allclose(warp_stereo_pair(coordinates)[index, :, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-3)


@given(st.integers(-7, 7), st.integers(-7, 7))
def test_shifting_back_restores_the_overlap(down, right):
    image = torch.arange(64.0).view(1, 1, 8, 8)
    offset = torch.tensor([down, right])
    restored, overlap = extract_window(extract_window(image, offset, 8)[0], -offset, 8)
    assert overlap.sum() == (8 - abs(down)) * (8 - abs(right))
    assert torch.equal(restored * overlap, image * overlap)


def test_greys_map_to_the_style_images_hues_in_proportion_unless_hues_are_kept():
    greys = torch.linspace(40, 220, 400).view(1, 1, 20, 20).expand(1, 3, 20, 20)
    blue = torch.tensor([20.0, 40, 160])
    yellow = torch.tensor([250.0, 220, 60])
    style_image = torch.stack([blue, yellow, yellow, yellow]).T.reshape(1, 3, 2, 2)
    mapped, mapped_with_hues = (Palette(greys, style_image, keep_hues)(greys)[0].flatten(1).T for keep_hues in (0, 1))
    torch.testing.assert_close(mapped[[60, 140, 399]], torch.stack([blue, yellow, yellow]), atol=5, rtol=0)
    torch.testing.assert_close(
        mapped_with_hues, (mapped @ torch.tensor(LUMA_WEIGHTS))[:, None].expand(-1, 3), atol=0.1, rtol=0
    )


def create_stripes(angle):
    y, x = np.mgrid[:64, :64]
    return torch.tensor(128 + 60 * np.sin(0.5 * (x * np.cos(angle) + y * np.sin(angle)))).float().expand(1, 3, -1, -1)


@given(st.floats(0, 3.2))
def test_the_orientation_loss_is_zero_along_a_contour_and_maximal_across_it(angle):
    assert compute_orientation_loss(create_stripes(angle), create_stripes(angle)) < 0.05
    assert compute_orientation_loss(create_stripes(angle + np.pi / 2), create_stripes(angle)) > 1.6


def test_the_structure_loss_penalises_lost_detail_but_not_strokes_on_a_plain_wall():
    pattern = create_stripes(0)
    wall = torch.full((1, 3, 64, 64), 128.0)
    assert compute_structure_loss(create_stripes(1), wall) == compute_structure_loss(2 * pattern, pattern) == 0
    assert compute_structure_loss(wall, pattern) > 0.8
    assert compute_structure_loss(create_stripes(np.pi / 2), pattern) > 0.8
