"""Objects and dioramas are shown whole from outside, on a generated ground."""

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from tests.render.stage import FIRST_OBJECT_ID, create_scene, render_scene
from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.scene.generated_scenes import create_box, save_shapes
from tests.scene.gltf_files import TRIANGLE, compute_area_vectors, get_file_objects, get_triangle_corners
from tests.scene.test_placement import assert_upright, get_bounds, get_start_position, load_shapes
from viewer.core.geometry import Eye, Fov, Size, create_look_pose
from viewer.scene.data import Material, Mesh, SceneObject
from viewer.scene.load import load_scene
from viewer.scene.rasteriser import NO_TRIANGLE, VIEW_TANGENTS, rasterise_view
from viewer.scene.surfaces import Surfaces

HALF_WIDTH, HALF_HEIGHT = VIEW_TANGENTS
FIRST_VIEW = Eye(create_look_pose((0, 1.6, 0)), Fov(-HALF_WIDTH, HALF_WIDTH, -HALF_HEIGHT, HALF_HEIGHT))


def assert_framed(scene, triangle_count=None):
    """Asserts that the first `triangle_count` triangles are within the first view and span a good part of it."""
    points = get_triangle_corners(scene)[:triangle_count].reshape(-1, 3) - (0, 1.6, 0)
    clip = points[:, :2] / -points[:, 2:] / VIEW_TANGENTS
    assert (points[:, 2] < -0.5).all()
    assert np.abs(clip).max() < 1
    assert np.ptp(clip, axis=0).max() > 0.8
    assert scene.objects[-1].name == "ground"


@pytest.mark.parametrize(("size", "expected_size_m"), [(0.002, 2.8), (0.5, 0.5), (2.9, 2.9), (9, 9), (4000, 2.8)])
def test_an_object_fills_the_view_and_stands_on_the_ground(tmp_path, size, expected_size_m):
    scene = load_shapes(tmp_path, (create_box((0, 0, 0), (1, 1, 1)) + 7) * size, two_sided=True)
    assert_framed(scene)
    low, high = get_bounds(scene)
    assert high[1] - low[1] == pytest.approx(expected_size_m, rel=1e-3)
    ground = scene.objects[-1]
    ground_top = max(mesh.positions[:, 1].max() for mesh in ground.meshes) + ground.rest_from_object[1, 3]
    assert ground_top == pytest.approx(low[1], abs=0.005)
    front = scene.rest_from_file[:3, 2]
    assert np.degrees(np.arctan2(front[0], front[2])) == pytest.approx(-35)


def test_an_object_casts_a_shadow_on_the_ground(gl, tmp_path):
    scene = load_shapes(tmp_path, create_box((0, 0, 0), (1, 2.5, 1)))
    view = render_scene(scene, FIRST_VIEW, Size(128, 72))
    ground = view.colour[view.object_ids == FIRST_OBJECT_ID + 1, 1]
    assert len(ground) > 0.35 * view.object_ids.size
    assert (ground < 0.8 * np.median(ground)).sum() > 15


def test_a_statue_on_a_plinth_is_an_object(tmp_path):
    assert_framed(load_shapes(tmp_path, create_box((-8, 0, -8), (8, 1, 8)), create_box((-2, 1, -2), (2, 30, 2))))


def test_a_sign_that_faces_away_is_seen_from_its_front(tmp_path):
    assert compute_area_vectors(load_shapes(tmp_path, TRIANGLE[::-1]))[0, 2] > 0.4


@pytest.mark.parametrize("open_x", [-1, 1])
@pytest.mark.parametrize("open_z", [-1, 1])
def test_a_diorama_is_seen_from_its_open_side(tmp_path, open_x, open_z):
    walls = [create_box((-2.5, 0, -2.5), high) for high in [(2.5, 0.3, 2.5), (-2.3, 4, 2.5), (2.5, 4, -2.3)]]
    furniture = [create_box((x, 0.3, z), (x + 0.6, 1.3, z + 0.6)) for x, z in [(-2, -2), (-2, 1), (1, -2), (-2, -0.5)]]
    shapes = [(shape * (open_x, 1, open_z))[:, :: open_x * open_z] for shape in walls + furniture]
    shadow_plane = create_box((-9, -1, -4), (4, 0, 9))
    scene = load_shapes(tmp_path, *shapes, shadow_plane[(shadow_plane[..., 1] == 0).all(axis=1)])
    assert_upright(scene, "y", 1)
    assert_framed(scene, 12 * len(shapes))
    assert (get_start_position(scene)[::2] * (open_x, open_z) > 2.5).all()


def test_a_hollow_part_of_a_gltf_model_is_not_a_room_in_another_unit_or_axis(tmp_path):
    base = create_box((-210, -200, -210), (210, -180, 210))
    scene = load_shapes(tmp_path, base, create_box((-190, -180, -150), (90, 150, 170)), two_sided=True)
    assert scene.rest_from_file[1, 1] == pytest.approx(2.8 / 350)
    assert_framed(scene)


def test_gltf_shelf_is_not_classified_as_a_rotated_roofless_room(tmp_path):
    shelf = create_box((-8, -6, -2), (8, 4, 2), inward=True)
    toys = [create_box((x, -0.5, -0.5), (x + 1, 0.5, 0.5)) for x in range(-6, 7, 3)]
    scene = load_shapes(tmp_path, shelf[(shelf[..., 2] < 2).any(axis=1)][1:], *toys, two_sided=True)
    assert_allclose(scene.rest_from_file[1, [0, 2]], 0, atol=1e-9)
    assert scene.rest_from_file[1, 1] > 0


def test_an_environment_that_is_invisible_from_its_floor_is_framed_as_an_object(tmp_path):
    rails = [create_box((x, 0, -6), (x + 0.1, 0.1, 6)) for x in (-6, 6)]
    assert load_shapes(tmp_path, create_box((-2.5, 0, -2.5), (2.5, 0.1, 2.5)), *rails).has_generated_ground


def test_the_ground_is_last_and_survives_a_reload(tmp_path):
    path = save_shapes(tmp_path / "model.obj", [create_box((0, 0, 0), (1, 1, 1))])
    first = load_scene(str(path))
    save_shapes(path, [create_box((0, 0, 0), (1, 1, 1)), create_box((0, 1, 0), (1, 2, 1))])
    path.write_text(path.read_text().replace("part1", "ground"))
    reloaded = load_scene(str(path), previous=first)
    assert [scene_object.name for scene_object in reloaded.objects[FIRST_OBJECT_ID:]] == [
        "part0",
        "ground (2)",
        "ground",
    ]
    assert reloaded.objects[-1] is first.objects[-1]
    assert_allclose(get_file_objects(reloaded)[0].rest_from_object, first.rest_from_file)


def build_object(triangles, double_sided=False):
    positions = np.float32(triangles).reshape(-1, 3)
    attributes = np.ones((len(positions), 4), np.float32)
    indices = np.arange(len(positions), dtype=np.uint32).reshape(-1, 3)
    mesh = Mesh(positions, positions, attributes, attributes, indices, Material(double_sided=double_sided))
    return SceneObject("mesh", np.eye(4), (mesh,))


def test_the_cpu_rasteriser_agrees_with_the_gpu(gl):
    triangles = np.random.default_rng(0).uniform((-6, -4, -12), (6, 7, 3), (24, 3, 3))
    objects = [build_object(triangle, double_sided=index % 2 == 0) for index, triangle in enumerate(triangles)]
    indices, _ = rasterise_view(Surfaces(objects, np.eye(4)), FIRST_VIEW.pose)
    object_ids = render_scene(create_scene(*objects), FIRST_VIEW, Size(64, 36)).object_ids[::-1].ravel()
    assert len(np.unique(indices)) > 4
    assert np.mean(np.where(indices == NO_TRIANGLE, 0, indices + FIRST_OBJECT_ID) == object_ids) > 0.9


def test_a_simplified_dense_mesh_keeps_most_of_its_coverage():
    sphere = trimesh.creation.icosphere(6, 1).triangles + np.array([0, 0, -3])
    indices, _ = rasterise_view(Surfaces([build_object(sphere)], np.eye(4)), np.eye(4))
    expected_coverage = np.pi / 8 / (4 * HALF_WIDTH * HALF_HEIGHT)
    assert 0.6 < np.mean(indices != NO_TRIANGLE) / expected_coverage < 1.1
