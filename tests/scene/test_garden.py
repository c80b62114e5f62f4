"""The shipped `garden.glb`, and the code that builds it."""

import numpy as np
import pytest

from tests.scene.test_room import count_triangles, get_props, get_rest_vertices
from viewer.app.assets import load_assets
from viewer.core.geometry import FAR_M
from viewer.core.settings import Settings
from viewer.scene.character_controller import CharacterController
from viewer.scene.collision import CollisionIndex
from viewer.scene.files import list_shipped_scenes
from viewer.scene.load import load_scene
from viewer.scenes.garden.__main__ import build_garden
from viewer.scenes.garden.layout import CENTRE, PATH_CENTRE_LINES, WATER_Y, get_pond_outline, insert_height

HEAD = np.array([0, 1.6, 0])


@pytest.fixture(scope="module")
def garden():
    return load_scene("garden")


@pytest.fixture(scope="module")
def collision_index(garden):
    return CollisionIndex(garden)


def compute_view_angles(scene_objects):
    """Returns the azimuth (0 ahead) and the elevation of each vertex from the start position, in degrees."""
    x, y, z = (np.concatenate([get_rest_vertices(scene_object) for scene_object in scene_objects]) - HEAD).T
    return np.degrees(np.arctan2(x, -z)), np.degrees(np.arctan2(y, np.hypot(x, z)))


def walk_through(collision_index, waypoints):
    """Starts at y = 0 on the first of the (x, z) `waypoints`. Returns the feet's position after each leg."""
    controller = CharacterController(collision_index)
    positions = [insert_height(waypoints[0])]
    for waypoint in waypoints[1:]:
        positions.append(controller.move_feet(positions[-1], insert_height(waypoint - positions[-1][::2]), HEAD[1]))
    return np.array(positions)


def test_garden_is_within_its_size_budget(garden):
    assert count_triangles(garden) <= 100_000
    assert list_shipped_scenes()["garden"].stat().st_size < 2e6


def test_viewer_starts_in_the_test_room_and_offers_the_garden():
    assert load_assets(Settings(styles=("ink",))).scene_names == ("test_room", "garden")


def test_sky_is_open_ahead_and_overhead(garden):
    azimuths, elevations = compute_view_angles(get_props(garden).values())
    assert elevations[np.abs(azimuths) < 20].max() < 6
    assert elevations[np.abs(azimuths) < 55].max() < 28
    assert elevations.max() < 35


def test_only_far_scenery_is_a_backdrop_and_it_is_low_on_the_horizon(garden):
    props = get_props(garden).values()
    distances = {prop: np.linalg.norm(get_rest_vertices(prop), axis=1).max() for prop in props}
    assert all(prop.is_backdrop == (distance > 40) for prop, distance in distances.items())
    assert 500 < max(distances.values()) < FAR_M
    assert 2 < compute_view_angles(prop for prop in props if prop.is_backdrop)[1].max() < 6


def test_gallery_is_on_its_wall_and_faces_the_start_position(garden, collision_index):
    (gallery,) = (scene_object for scene_object in garden.objects if scene_object.gallery_size)
    normal, centre = gallery.rest_from_object[:3, 2:].T
    assert normal @ (HEAD - centre) > 0.95 * np.linalg.norm(HEAD - centre)
    fractions, _ = collision_index.cast_segments(HEAD[None], 2 * (centre - HEAD)[None])
    assert fractions[0] == pytest.approx(0.5, abs=1e-3)


def test_path_leads_around_the_pond_and_over_the_bridge(collision_index):
    waypoints = np.r_[[(0, 0)], PATH_CENTRE_LINES[0][46::2], [CENTRE], PATH_CENTRE_LINES[0][:45:2]]
    positions = walk_through(collision_index, waypoints)
    assert positions[:, ::2] == pytest.approx(waypoints, abs=0.15)
    assert positions[:, 1].max() == pytest.approx(0.83, abs=0.05)


@pytest.mark.parametrize("angle_deg", [90, 135, -90, -45])
def test_bank_blocks_walking_into_the_pond(collision_index, angle_deg):
    waypoints = get_pond_outline(np.radians([angle_deg] * 2), np.array([0.7, -1]))
    assert walk_through(collision_index, waypoints)[-1, 1] > WATER_Y + 0.1


def test_shipped_file_matches_the_generator_output(garden, tmp_path):
    (tmp_path / "built.glb").write_bytes(build_garden())
    built = load_scene(str(tmp_path / "built.glb"))
    assert list(get_props(built)) == list(get_props(garden))
    assert built.lighting == garden.lighting
    assert count_triangles(built) == pytest.approx(count_triangles(garden), rel=0.01)
    for name, prop in get_props(built).items():
        expected_centre = get_rest_vertices(get_props(garden)[name]).mean(0)
        assert get_rest_vertices(prop).mean(0) == pytest.approx(expected_centre, abs=0.05), name
