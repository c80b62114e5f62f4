"""The style coverage that the scene pass writes for each pixel."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion, map_coordinates

from tests.render.stage import (
    CENTRE_PIXEL,
    FIRST_OBJECT_ID,
    FORWARD_EYE,
    RED,
    SQUARE_FOV,
    Camera,
    create_blended_quad,
    create_object,
    create_scene,
    create_unlit_quad,
    render_scene,
)
from viewer.core.geometry import Eye, Size, create_look_pose
from viewer.display.optics import HEADSETS
from viewer.scene.data import FIRST_SPIN_TRANSFORM, Spin
from viewer.scene.selection import TOUCH_TRANSITION_S, Selection

pytestmark = pytest.mark.usefixtures("gl")

EYES = HEADSETS["index"].compute_eyes(np.eye(4))


def create_touch_options(scene, point, time_s=0.0):
    selection = Selection(scene)
    selection.touch_object(FIRST_OBJECT_ID, point, time_s, scene.compute_group_transforms(time_s, (None, None)))
    return {"selection": selection, "target": "touched"}


def test_each_eye_has_coverage_only_on_the_visible_pixels_of_marked_objects():
    scene = create_scene(
        create_object(create_unlit_quad(), (0, 0.1, -1), yaw=30, pitch=20, marked=True),
        create_object(create_unlit_quad(width=0.2), (0.2, 0, -0.5)),
        create_object(create_unlit_quad(width=0.05), (-0.29, 0, -0.2), name="at the edge"),
    )
    with Camera(scene, Size(128, 128)) as camera:
        grips = (create_look_pose((-0.1, 0, -0.4), 90), None)
        views = camera.render_views(EYES, grips, selection=Selection(scene, ["at*"]), target="marked")
    assert [FIRST_OBJECT_ID + 2 in view.object_ids for view in views] == [True, False]
    for view in views:
        marked = np.isin(view.object_ids, (FIRST_OBJECT_ID, FIRST_OBJECT_ID + 2))
        assert (view.style_coverage[binary_erosion(marked, np.ones((3, 3)))] > 127).all()
        assert np.median(view.style_coverage[marked]) == 255
        assert not view.style_coverage[~marked].any()
        assert np.unique(view.style_coverage // 60).tolist() == [0, 1, 2, 3, 4]  # an edge has every count of samples


@pytest.mark.parametrize(
    ("alpha", "marked_name", "expected_coverage"),
    [(0.3, "vase", 255), (0.3, "pane", 0), (0.7, "vase", 0), (0.7, "pane", 255)],
)
def test_coverage_behind_a_blended_surface_follows_the_object_id(alpha, marked_name, expected_coverage):
    scene = create_scene(
        create_object(create_blended_quad(RED, alpha), name="pane"),
        create_object(create_unlit_quad(), (0, 0, -2), name="vase"),
    )
    assert (
        render_scene(scene, selection=Selection(scene, [marked_name]), target="marked").style_coverage[CENTRE_PIXEL]
        == expected_coverage
    )


def test_coverage_expands_from_the_touch_point_over_the_object_and_stays_until_cleared():
    scene = create_scene(
        create_object(create_unlit_quad(width=1.5)), create_object(create_unlit_quad(width=9), (0, 0, -1.01))
    )
    options = create_touch_options(scene, (-0.5, 0, -1), time_s=7)
    with Camera(scene) as camera:
        views = [
            camera.render_view(time_s=7 + TOUCH_TRANSITION_S * fraction, **options)
            for fraction in (0, 0.25, 0.5, 0.75, 0.999, 1, 9999)
        ]
        options["selection"].clear_touched()
        assert not camera.render_view(time_s=99, **options).style_coverage.any()
    object_mask = views[0].object_ids == FIRST_OBJECT_ID
    coverages = np.array([view.style_coverage for view in views], int)
    mean_coverages = coverages[:, object_mask].mean(1) / 255
    assert mean_coverages[0] == 0 < mean_coverages[1] < mean_coverages[2] < mean_coverages[3] < 1
    assert (mean_coverages[4:] == 1).all()
    assert (np.diff(coverages, axis=0) >= 0).all()
    assert not coverages[:, ~object_mask].any()
    assert coverages[1, 32, 16] == 255


def test_the_transition_edge_is_soft_and_slightly_irregular():
    scene = create_scene(create_object(create_unlit_quad(width=2)))
    view = render_scene(
        scene, size=Size(128, 128), time_s=TOUCH_TRANSITION_S / 2, **create_touch_options(scene, (0, 0, -1))
    )
    edge = (view.style_coverage > 100) & (view.style_coverage < 155)
    radii = np.linalg.norm(view.compute_world_points(FORWARD_EYE)[edge, :2], axis=1)
    assert 1.1 < radii.max() / radii.min() < 1.5
    assert np.abs(np.diff(view.style_coverage.astype(int))).max() < 128


def test_the_transition_edge_has_the_same_world_position_in_both_eyes():
    scene = create_scene(create_object(create_unlit_quad(), (0, 0, -0.6), yaw=25))
    with Camera(scene, Size(192, 192)) as camera:
        left, right = camera.render_views(
            EYES, time_s=TOUCH_TRANSITION_S / 2, **create_touch_options(scene, (0, 0, -0.6))
        )
    edge = (left.style_coverage > 20) & (left.style_coverage < 235)
    points = np.pad(left.compute_world_points(EYES[0])[edge], ((0, 0), (0, 1)), constant_values=1)
    u, v, w, _ = np.linalg.inv(EYES[1].get_space_from_image()) @ points.T
    right_coverage = map_coordinates(
        right.style_coverage.astype(float), [(1 - v / w) * 192 - 0.5, u / w * 192 - 0.5], order=3
    )
    assert edge.sum() > 200
    assert np.abs(right_coverage - left.style_coverage[edge]).mean() < 3


def test_coverage_moves_with_its_object():
    static_scene = create_scene(create_object(create_unlit_quad(width=2)))
    spinning_scene = create_scene(
        create_object(create_unlit_quad(width=2), transform_index=FIRST_SPIN_TRANSFORM), spins=(Spin(np.eye(4), 90),)
    )
    expected = render_scene(static_scene, time_s=0.25, **create_touch_options(static_scene, (0.3, 0, -1)))
    following_eye = Eye(create_look_pose((0, 0, 0), 90 * 1.25), SQUARE_FOV)
    view = render_scene(
        spinning_scene, following_eye, time_s=1.25, **create_touch_options(spinning_scene, (-1, 0, -0.3), time_s=1)
    )
    assert 20 < expected.style_coverage.mean() < 200
    assert np.abs(view.style_coverage.astype(int) - expected.style_coverage).max() <= 1


def test_the_target_changes_no_colour():
    scene = create_scene(
        create_object(create_unlit_quad(RED), marked=True), create_object(create_blended_quad(RED, 0.6), (0.4, 0, -0.9))
    )
    with Camera(scene) as camera:
        plain, marked = camera.render_view(), camera.render_view(selection=Selection(scene), target="marked")
    assert np.array_equal(plain.colour, marked.colour)
