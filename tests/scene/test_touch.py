from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from tests.render.stage import FIRST_OBJECT_ID, create_object, create_quad, create_scene
from viewer.benchmark.touch import create_million_triangle_scene, create_sphere, measure_touch
from viewer.core.geometry import create_look_pose
from viewer.scene.collision import CollisionIndex
from viewer.scene.selection import Selection
from viewer.scene.triangles import find_nearest_to_origin

SEEDS = st.integers(0, 2**32 - 1)


def find_sphere_contacts(index, scene, centre, radius, ignored_ids=()):
    ignored_mask = np.isin(np.arange(len(scene.objects)), ignored_ids)
    return index.find_contacts(
        np.array([[centre]], float), np.array([radius]), scene.compute_group_transforms(0, (None, None)), ignored_mask
    )


def compute_distances(triangles, point):
    nearest = trimesh.triangles.closest_point(triangles, np.tile(point, (len(triangles), 1)))
    return np.linalg.norm(nearest - point, axis=1)


@given(SEEDS)
def test_nearest_points_agree_with_trimesh(seed):
    triangles = np.random.default_rng(seed).normal(size=(50, 3, 3))
    assert np.linalg.norm(find_nearest_to_origin(triangles), axis=1) == pytest.approx(
        compute_distances(triangles, np.zeros(3))
    )


def test_degenerate_triangles_behave_as_segments_and_points():
    degenerate = np.array([[(-1, 1, 0), (3, 1, 0), (1, 1, 0)], [(0, 0, 2)] * 3], float)
    assert find_nearest_to_origin(degenerate).tolist() == [[0, 1, 0], [0, 0, 2]]


@given(SEEDS)
def test_collision_index_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    meshes = create_sphere(0.2, 6), create_quad(0.5), create_sphere(0.1, 3)
    objects = [
        create_object(meshes[n % 3], rng.uniform(-0.4, 0.4, 3), *rng.uniform(0, 360, 2), rng.uniform(-2, 2, 3))
        for n in range(rng.integers(1, 12))
    ]
    scene = create_scene(*objects)
    index = CollisionIndex(scene)
    rest_triangles = [
        trimesh.transform_points(entry.meshes[0].positions, entry.rest_from_object)[entry.meshes[0].triangles]
        for entry in objects
    ]
    for centre in rng.uniform(-0.4, 0.4, (5, 3)):
        with np.errstate(invalid="ignore"):  # trimesh returns NaN for the slivers at a sphere's poles
            distances = {
                FIRST_OBJECT_ID + n: np.nanmin(compute_distances(triangles, centre))
                for n, triangles in enumerate(rest_triangles)
            }
        contact_distances = {
            entry.object_id: np.linalg.norm(entry.rest_point - centre)
            for entry in find_sphere_contacts(index, scene, centre, 0.1)
        }
        assert contact_distances == pytest.approx(
            {key: value for key, value in distances.items() if value <= 0.1}, abs=1e-5
        )


def test_ignored_dense_mesh_does_not_hide_a_tiny_neighbour():
    scene = create_scene(
        create_object(create_sphere(0.05, 120), (0, 0, 0)), create_object(create_quad(0.001), (0, 0, 0.055))
    )
    assert [
        entry.object_id
        for entry in find_sphere_contacts(CollisionIndex(scene), scene, (0, 0, 0.05), 0.03, [FIRST_OBJECT_ID])
    ] == [FIRST_OBJECT_ID + 1]


def test_one_sliver_among_thousands_is_found_within_a_few_frames():
    heights = np.linspace(0, 0.5, 4000)[:, None, None]
    corners = np.array([(-1, -1, -1), (1, 1, 1), (1, 1, 1.001)]) + heights * (1, -1, 0)
    slivers = replace(
        create_quad(),
        positions=np.float32(corners.reshape(-1, 3)),
        triangles=np.arange(12000, dtype=np.uint32).reshape(-1, 3),
    )
    scene = create_scene(create_object(slivers, (0, 0, 0)))
    index = CollisionIndex(scene)
    assert any(find_sphere_contacts(index, scene, (0.2, -0.2, 0), 0.012) for _ in range(3))
    assert not find_sphere_contacts(index, scene, (0.2, 0.2, -0.5), 0.012)


def test_the_benchmark_times_a_million_triangles():
    assert (
        sum(
            len(mesh.triangles)
            for scene_object in create_million_triangle_scene().objects
            for mesh in scene_object.meshes
        )
        >= 1_000_000
    )
    times = measure_touch(frame_count=5)
    assert list(times) == ["away_ms", "near_ms", "walking_ms"]
    assert min(times.values()) > 0


def test_one_object_among_thousands_is_touched():
    selection = Selection(scene := create_million_triangle_scene())
    grip = create_look_pose((0.3, 1.2, -1))
    selection.wait_for_collision_index()
    assert selection.touch_with_hands(0, (None, grip), scene.compute_group_transforms(0, (None, grip))) == (False, True)
    assert [scene.objects[object_id].name for object_id in np.flatnonzero(selection.touched)] == ["sculpture"]
