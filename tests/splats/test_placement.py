"""A scan opens upright and at a human scale, and its proxy mesh holds a walking user."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.splats.generated_scans import (
    FURNITURE,
    ROOM_SIZE,
    UPSIDE_DOWN,
    create_random_splats,
    create_room_scan,
    write_scan,
)
from viewer.core.geometry import create_look_pose
from viewer.scene.cache import load_cached_scene, wait_for_cache_writes
from viewer.scene.character_controller import CharacterController
from viewer.scene.collision import CollisionIndex
from viewer.scene.identity import get_fingerprint, transform_points
from viewer.scene.load import load_scene
from viewer.scene.splats.placement import choose_scan_placement
from viewer.scene.splats.proxy import MAX_PROXY_TRIANGLES, build_proxy

ROOM = create_room_scan()


@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), unit=st.sampled_from([0.01, 0.3, 7.0, 1000.0]))
def test_room_in_any_orientation_and_unit_is_upright_and_life_sized(seed, unit):
    file_from_room = create_look_pose((3 * unit, -unit, 0))
    file_from_room[:3, :3] = unit * Rotation.random(rng=seed).as_matrix()
    rest_from_room = choose_scan_placement(ROOM.transform_by(file_from_room)).rest_from_file @ file_from_room
    np.testing.assert_allclose(rest_from_room[1], (0, 1, 0, 0), atol=0.04)
    assert np.linalg.det(rest_from_room) > 0
    start = np.linalg.inv(rest_from_room)[:3, 3]
    assert (np.abs(start) < ROOM_SIZE / 2 - 0.5).all()
    assert all((np.abs(start - centre) - np.divide(extents, 2))[::2].max() > 0.4 for centre, extents, _ in FURNITURE)


def test_open_scan_is_scaled_by_its_cameras_height():
    file_from_yard = np.diag([0.2, -0.2, -0.2, 1]) @ create_look_pose((0, -1.5, 0))
    placement = choose_scan_placement(create_room_scan(has_walls=False).transform_by(file_from_yard))
    np.testing.assert_allclose((placement.rest_from_file @ file_from_yard)[1], (0, 1, 0, 0), atol=0.02)


def test_object_without_a_floor_is_seen_whole_on_a_neutral_ground(tmp_path):
    scan = load_scene(write_scan(tmp_path / "cloud.ply", create_random_splats(500, spread=400, scale=10))).splat_scan
    x, y, z = scan.splats.positions.T
    assert (np.abs([x, y - 1.6]) < -z).all() and y.min() > -0.1
    assert np.ptp(scan.ground_colour) < 0.1


def test_options_override_the_estimates(yard_path):
    scene = load_scene(yard_path, scale=2.0, start=(1.0, 0.0, 0.5), heading_deg=90.0)
    points = transform_points(scene.rest_from_file, np.array([(1.0, 0, 0.5), (0, -1, 0.5)]))
    np.testing.assert_allclose(points, [(0, 0, 0), (0, 2, -2)], atol=1e-6)


def test_rooms_proxy_is_closed_and_lies_on_its_walls(room_scene):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(6000, 3))
    origins = rng.uniform((-2, 1.2, -1.5), (2, 2.2, 1.5), directions.shape)
    displacements = 10 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    rest_from_room = room_scene.rest_from_file @ UPSIDE_DOWN
    rays = transform_points(rest_from_room, origins), displacements @ rest_from_room[:3, :3].T
    fractions, _ = CollisionIndex(room_scene).cast_segments(*rays)
    hits = origins + fractions[:, None] * displacements
    outside_m = (np.abs(hits - (0, ROOM_SIZE[1] / 2, 0)) - ROOM_SIZE / 2).max(1)
    assert outside_m.max() < 0.05
    assert np.percentile(np.abs(outside_m[hits[:, 1] > 1.2]), 95) < 0.04
    assert sum(len(mesh.triangles) for item in room_scene.objects[:-1] for mesh in item.meshes) <= MAX_PROXY_TRIANGLES
    assert room_scene.splat_scan.enclosure_colour == pytest.approx((0.85, 0.85, 0.8), abs=0.02)


def walk_randomly(scene, duration_s, seed=0, radius_m=np.inf):
    """Returns the position of the feet after each stride, at 1.4 m/s. A bias keeps it near `radius_m`."""
    rng = np.random.default_rng(seed)
    controller = CharacterController(CollisionIndex(scene))
    centre = np.median(scene.splat_scan.splats.positions, axis=0)
    path = [np.zeros(3)]
    for stride_index in range(14 * duration_s):
        if stride_index % 25 == 0:
            direction = (rng.normal(size=3) + (centre - path[-1]) / radius_m) * (1, 0, 1)
        path.append(controller.move_feet(path[-1], 0.1 * direction / np.linalg.norm(direction), 1.6))
    return np.array(path)


def test_random_walk_stays_on_the_floor_and_inside_the_room(room_scene):
    path = transform_points(np.linalg.inv(room_scene.rest_from_file @ UPSIDE_DOWN), walk_randomly(room_scene, 60))
    assert np.abs(path[:, 1]).max() < 0.1
    assert (np.abs(path) < ROOM_SIZE / 2 - 0.1).all() and (np.ptp(path, axis=0)[::2] > 2.5).all()
    for centre, extents, _ in FURNITURE:
        assert ((np.abs(path - centre) - np.divide(extents, 2))[:, ::2].max(1) > 0).all()


def test_ground_follows_a_slope_and_fills_a_hole():
    yard = create_room_scan(has_walls=False)
    yard = yard.select_rows(np.flatnonzero(np.linalg.norm(yard.positions - (0.5, 0, 0.5), axis=1) > 0.6))
    yard.positions[:, 1] += 0.15 * yard.positions[:, 0].clip(0)
    points = np.array([(-2, 0, 1.5), (0.5, 0.075, 0.5), (1.3, 0.195, 0), (2.2, 0.33, -0.2)])
    np.testing.assert_allclose(build_proxy(yard).ground.sample_heights(points), points[:, 1], atol=0.05)


def test_separate_furniture_is_separately_touchable(yard_scene):
    assert [item.name for item in yard_scene.objects[5:]] == ["part 1", "part 2", "part 3", "ground"]
    assert yard_scene.splat_scan.enclosure_colour is None


def test_cached_and_rescaled_scans_keep_their_identity(tmp_path, yard_path, yard_scene):
    fractions = []
    load_cached_scene(yard_path, scale=1.5, report_progress=fractions.append)
    wait_for_cache_writes()
    assert len(fractions) > 3 and fractions == sorted(fractions)
    cached = load_cached_scene(yard_path, scale=1.5, report_progress=pytest.fail)
    np.testing.assert_allclose(cached.splat_scan.splats.scales, 1.5 * yard_scene.splat_scan.splats.scales, rtol=1e-5)
    assert get_fingerprint(cached).is_same_content(get_fingerprint(yard_scene))
    other = load_scene(write_scan(tmp_path / "yard.ply", ROOM.select_rows(np.arange(500))))
    assert not get_fingerprint(other).is_same_content(get_fingerprint(yard_scene))


def test_patio_is_upright_life_sized_and_walkable(third_party_data):
    scene = load_scene(str(third_party_data / "splats/fire-pit.spz"))
    splats = scene.splat_scan.splats
    is_chair = splats.colours[:, 0] > splats.colours[:, 1] + 0.5
    assert 0.85 < np.percentile(splats.positions[is_chair, 1], 99.5) < 1.15
    path = walk_randomly(scene, 180, radius_m=3.0)
    assert -0.2 < path[:, 1].min() <= path[:, 1].max() < 0.5
    assert np.linalg.norm(np.diff(path[-400:], axis=0), axis=1).sum() > 3, "the user is stuck"
