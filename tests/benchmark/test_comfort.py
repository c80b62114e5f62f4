"""The comfort metrics, on synthetic images with known results."""

import numpy as np
import pytest
from scipy import ndimage

from viewer.benchmark.metrics import ViewGeometry, find_correspondences, measure_edge_width_px, measure_outlier_rate
from viewer.benchmark.wear import measure_degradation
from viewer.core.geometry import Eye, Fov, create_look_pose

SIDE = 200  # with tangents of 1, a wall 1 m away has pixels of 1 cm
NOISE = np.random.default_rng(0).integers(50, 200, (SIDE, SIDE, 3)).astype(np.uint8)


def create_wall_view(eye_x=0.0, object_x=0.0, inverse_depth=None):
    depth = np.ones((SIDE, SIDE), np.float32) if inverse_depth is None else inverse_depth
    objects = np.stack([np.eye(4), create_look_pose((object_x, 0, 0))])
    return ViewGeometry(
        depth, np.ones((SIDE, SIDE), np.int32), Eye(create_look_pose((eye_x, 0, 0)), Fov(-1, 1, -1, 1)), objects
    )


@pytest.mark.parametrize("other", [create_wall_view(eye_x=0.07), create_wall_view(object_x=-0.07)])
def test_warp_error_is_zero_only_if_colours_follow_their_surface(other):
    correspondences = find_correspondences(create_wall_view(), other)
    shifted = np.roll(NOISE, -7, 1)
    assert correspondences.compute_errors(NOISE, shifted)[0] == pytest.approx(0, abs=1e-3)
    assert correspondences.compute_errors(NOISE, shifted + 9)[0] == pytest.approx(9)
    assert correspondences.compute_errors(NOISE, NOISE)[0] == pytest.approx(NOISE.std() * 2**0.5, rel=0.02)


def test_detail_is_the_residual_of_a_five_by_five_mean():
    expected = (NOISE - ndimage.uniform_filter(NOISE.astype(float), (5, 5, 1))).std()
    assert find_correspondences(create_wall_view(), create_wall_view()).measure_detail(NOISE) == pytest.approx(
        expected, rel=0.01
    )


def test_pixels_near_a_silhouette_are_excluded_but_slopes_are_not():
    slope = np.tile(np.linspace(0.2, 1, SIDE, dtype=np.float32), (SIDE, 1))
    assert (
        find_correspondences(create_wall_view(inverse_depth=slope), create_wall_view(inverse_depth=slope)).coverage == 1
    )
    slope[:, 100:] += 1
    correspondences = find_correspondences(create_wall_view(inverse_depth=slope), create_wall_view(inverse_depth=slope))
    corrupted = NOISE.copy()
    assert set(range(90, 110)) - set(correspondences.columns[correspondences.is_interior]) == set(range(97, 103))
    corrupted[:, 98:102] += 50
    assert correspondences.compute_errors(NOISE, corrupted) == pytest.approx((0, 50 * (4 / 195) ** 0.5), abs=0.1)


@pytest.mark.parametrize("width", [2, 4, 6])
def test_edge_width_is_measured_on_both_axes_and_ignores_low_contrast_edges(width):
    ramp = np.interp(np.arange(SIDE), [50, 50 + width, 150, 158], [20, 200, 200, 160])
    image = np.broadcast_to(ramp[:, None], (SIDE, SIDE, 3)).astype(np.uint8)
    assert measure_edge_width_px(image) == measure_edge_width_px(image.swapaxes(0, 1)) == pytest.approx(width, rel=0.05)


def test_isolated_pixels_are_outliers_and_edges_are_not():
    image = np.zeros((102, 102, 3), np.uint8)
    full_mask = np.ones((102, 102), bool)
    image[:, 60:] = 200
    image[10:50:10, 10, 2] = 40
    image[10, 30] = 30
    assert measure_outlier_rate(image, full_mask) == pytest.approx(0.4)
    assert measure_outlier_rate(image, full_mask & (np.arange(102) > 20)) == 0


def test_degradation_detects_larger_strokes_lost_structure_and_ghosting():
    def create_stripes(period, axis):
        return np.broadcast_to(
            np.expand_dims(40 * np.sin(2 * np.pi * np.arange(SIDE) / period), (axis, 2)), NOISE.shape
        )

    unstyled = 128 + create_stripes(20, 0)
    full_mask = np.ones((SIDE, SIDE), bool)
    same, enlarged = (
        measure_degradation(128 + create_stripes(period, 0), unstyled, unstyled, full_mask) for period in (20, 32)
    )
    assert (same["stroke size px"], enlarged["stroke size px"]) == pytest.approx((20, 32), rel=0.05)
    assert (same["small forms %"], same["ghost"]) == pytest.approx((100, 0), abs=0.01)
    assert abs(measure_degradation(128 + create_stripes(20, 1), unstyled, unstyled, full_mask)["small forms %"]) < 1
    offset_image = unstyled + 30 * (np.arange(SIDE) < 80)[:, None, None]
    assert measure_degradation(offset_image, unstyled, unstyled, full_mask)["ghost"] == pytest.approx(30, abs=0.5)
