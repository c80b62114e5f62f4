"""Locomotion: floors, stairs, walls and teleports."""

import math

import numpy as np
import pytest

from tests.painting import OPEN_MENU, get_head_pose, get_pointing_pose, script_menu_click, write_tints
from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.viewing import run_capture, write_boxes
from viewer.core.frame import Frame, Hand, State
from viewer.core.geometry import Size, create_look_pose, create_pose_matrix
from viewer.display.optics import HEADSETS
from viewer.scene.load import load_scene
from viewer.scene.selection import Selection
from viewer.scene.surfaces import Surfaces
from viewer.ui import actions
from viewer.ui.locomotion import Locomotion

# Ahead: stairs to a landing that ends in a ledge. Right: a wall. Left: a table top. Behind: a ledge.
HOUSE = {
    "floor": ((0, -0.05, -1), (6, 0.1, 6)),
    **{f"step {n}": ((0, 0.09 * n, -0.875 - 0.25 * n), (1, 0.18 * n, 0.25)) for n in range(1, 9)},
    "landing": ((0, 1.39, -4), (3, 0.1, 2)),
    "wall": ((2, 1.5, -1), (0.001, 3, 6)),
    "table": ((-2, 0.95, 0), (1, 0.02, 2)),
}


class SimulatedUser:
    def __init__(self, scene, locomotion_mode="smooth", hz=90):
        self.selection = Selection(scene)
        self.locomotion = Locomotion()
        self.input_mapper = actions.InputMapper()
        self.state = State(locomotion_mode=locomotion_mode)
        self.hz = hz
        self.time_s = 0.0
        self.head_position = np.array([0, 1.6, 0.0])

    def hold_stick(self, duration_s, yaw=0, stick=(0, 1), hand=None):
        """Holds `stick` for `duration_s`, and returns the position of the feet in each frame."""
        path = []
        pose = create_look_pose(self.head_position.tolist(), yaw)
        eyes = HEADSETS["quest3"].compute_eyes(pose)
        for _ in range(round(duration_s * self.hz)):
            self.time_s += 1 / self.hz
            frame = Frame(self.time_s, pose, eyes, Size(8, 8), (Hand(hand, stick=stick), Hand()))
            requested_state = actions.apply_commands(
                self.state, commands := self.input_mapper.read_commands(frame), frame, [True]
            )
            self.state, _ = self.locomotion.resolve_movement(
                self.state, requested_state, frame, commands, self.selection
            )
            path.append((self.state.world_from_tracking @ pose)[:3, 3] - (0, 1.6, 0))
        return np.array(path)

    def teleport_to(self, target):
        self.hold_stick(0.1, hand=create_pose_matrix(get_pointing_pose(np.add(target, 0), tip=(0, 1.3, 0))))
        return self.hold_stick(0.1, stick=(0, 0))


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    write_boxes(path := tmp_path_factory.mktemp("house") / "house.glb", HOUSE)
    return load_scene(str(path), start=(0, 0, 0))


@pytest.mark.parametrize("hz", [90, 2])
def test_stairs_are_climbed_smoothly_and_a_ledge_blocks_movement(house, hz):
    user = SimulatedUser(house, hz=hz)
    ascent = user.hold_stick(5)
    assert ascent[-1] == pytest.approx((0, 1.44, -5), abs=0.15) and np.diff(ascent[:, 1]).max() < 2.2 / hz
    assert user.hold_stick(7, 180)[-1] == pytest.approx((0, 0, 2), abs=0.3)


def test_user_slides_along_a_thin_wall_and_stops_at_a_table_top(house):
    assert SimulatedUser(house).hold_stick(3, -90)[-1] == pytest.approx((1.78, 0, 0), abs=0.03)
    assert SimulatedUser(house).hold_stick(3, 90)[-1] == pytest.approx((-1.24, 0, 0), abs=0.05)
    x, _, z = SimulatedUser(house).hold_stick(3, -60)[-1]
    assert (x, z) == pytest.approx((1.78, -2.1), abs=0.05)


def test_physical_movement_is_never_blocked_and_the_stick_returns_to_the_floor(house):
    user = SimulatedUser(house)
    for position in [(2.5, 0), (0, -2), (0, 3)]:  # through the wall, into the stairs, and off the floor
        user.head_position[::2] = position
        assert (user.hold_stick(0.1, stick=(0, 0)) == (position[0], 0, position[1])).all()
    assert user.hold_stick(1, 180)[-1] == pytest.approx((0, 0, 3))
    assert user.hold_stick(1.5)[-1] == pytest.approx((0, 0, 0.9), abs=0.02)


def test_generated_ground_beside_an_object_is_walkable(tmp_path):
    write_boxes(tmp_path / "a.glb", {"box": ((0, 0, 0), (1, 1, 1))})
    assert SimulatedUser(load_scene(str(tmp_path / "a.glb"))).hold_stick(2, 90)[-1] == pytest.approx(
        (-2.8, 0, 0), abs=0.02
    )


def test_teleport_lands_only_on_a_floor(house):
    user = SimulatedUser(house, "teleport")
    for target in [(3, 1.5, 0), (0, 1.5, 3), (-1.98, 0.2, 0)]:  # the wall, the void, and under the table
        assert not user.teleport_to(target).any()
    assert user.teleport_to((1, 0, 0))[0] == pytest.approx((0.9, 0, 0), abs=0.06)
    assert user.teleport_to((-0.6, 2.4, -3.9))[0, 1] == pytest.approx(1.44)


def test_menu_selects_the_locomotion_mode_and_the_arc_and_vignette_are_drawn(tmp_path):
    options = (
        *write_boxes(tmp_path / "a.glb"),
        *write_tints(tmp_path),
        "--start-off",
        "--backend",
        "cpu",
        "--eye-size",
        "128x139",
    )
    walk = {"left": {"stick": [0, 1]}}
    stand = {"left": {"stick": [0, 0]}}
    aim = {
        "head": get_head_pose(pitch=-30),
        "left": {"stick": [0, 1], "pose": get_pointing_pose(np.array([-0.3, 0.1, -2.5]), (-0.1, 1.3, -0.3))},
    }
    steps = [
        [stand],
        [walk, walk],
        [stand] * 4,
        [*OPEN_MENU, *script_menu_click("Vignette"), *script_menu_click("Teleport"), *script_menu_click("Close")],
        [aim],
        [stand],
    ]
    script = [{"time": index / 10} | line for index, line in enumerate(line for step in steps for line in step)]
    run = run_capture(tmp_path / "run", *options, script=script)
    before, walking, after, _, aiming, landed = np.cumsum(list(map(len, steps))) - 1
    assert (
        run.read_eyes(walking)[:, -5:].max() == 0 < min(run.read_eyes(frame)[:, -5:].min() for frame in (before, after))
    )
    assert run.read_eyes(walking)[:, 55:70, 55:70].min() > 50
    arc_pixel_counts = [(run.read_eyes(frame) @ (1, 0, -1) > 80).sum((1, 2)) for frame in (aiming, landed)]
    assert arc_pixel_counts[0].min() > 5 + arc_pixel_counts[1].max()
    positions_z = [np.linalg.inv(run.read_arrays(frame)["view"][0])[2, 3] for frame in (after, aiming, landed)]
    assert positions_z[0] == pytest.approx(positions_z[1]) and positions_z[2] < positions_z[1] - 1.5


def intersect_segments(triangles, starts, ends):
    """Returns whether each segment intersects any of `triangles` (Möller-Trumbore)."""
    first = triangles[:, 1] - triangles[:, 0]
    second = triangles[:, 2] - triangles[:, 0]
    displacements = (ends - starts)[:, None]
    offsets = starts[:, None] - triangles[:, 0]
    cross_direction = np.cross(displacements, second)
    with np.errstate(all="ignore"):
        scale = 1 / (first * cross_direction).sum(2)
        cross_offset = np.cross(offsets, first)
        u, v, t = (
            (one * two).sum(2) * scale
            for one, two in ((offsets, cross_direction), (displacements, cross_offset), (second, cross_offset))
        )
        return ((u >= 0) & (v >= 0) & (u + v <= 1) & (t >= 0) & (t <= 1)).any(1)


def is_near_path(min_corners, max_corners, path):
    """Returns whether each of the (3, n) boxes overlaps the bounds of a body that moves along `path`."""
    low = path.min(0) - (0.11, 0.5, 0.11)
    high = np.add(path.max(0), (0.11, 1.6, 0.11))
    return ((min_corners <= high[:, None]) & (max_corners >= low[:, None])).all(0)


def walk_randomly(scene, hz, seed):
    """Walks randomly for five minutes. Returns the number of 0.5 m grid cells visited."""
    surfaces = Surfaces(
        [
            scene_object
            for scene_object in scene.objects
            if scene_object.meshes and not scene_object.is_backdrop and not scene_object.transform_index
        ],
        np.eye(4),
    )
    user = SimulatedUser(scene, hz=hz)
    rng = np.random.default_rng(seed)
    visited = set()
    last_position = np.zeros((1, 3))
    while user.time_s < 300:
        path = np.vstack([last_position, user.hold_stick(rng.uniform(0.5, 3), rng.uniform(0, 360))])
        path_triangles = surfaces.triangles[is_near_path(surfaces.min_corners, surfaces.max_corners, path)].astype(
            float
        )
        min_corners = path_triangles.min(1).T
        max_corners = path_triangles.max(1).T
        for start in range(0, len(path) - 1, 8):
            feet = path[start : start + 9]
            triangles = path_triangles[is_near_path(min_corners, max_corners, feet)]
            body = feet[:, None] + [(0, height, 0) for height in (0.8, 1.2, 1.55)]
            assert not intersect_segments(triangles, body[:-1].reshape(-1, 3), body[1:].reshape(-1, 3)).any()
            probes = np.reshape(feet[:, None] + [(0, 0, 0), (0.05, 0, 0.05), (-0.05, 0, -0.05)], (-1, 3))
            has_floor = intersect_segments(triangles, np.add(probes, (0, 0.4, 0)), probes - (0, 0.4, 0))
            assert has_floor.reshape(len(feet), -1).any(1).all()
        last_position = path[-1:]
        visited |= {(math.floor(2 * x), math.floor(2 * z)) for x, _, z in path}
    return len(visited)


@pytest.mark.parametrize("name", ["test_room", "scenes/garage", "worlds/hotel-room"])
def test_a_random_walk_of_five_minutes_never_leaves_the_floor_or_crosses_a_wall(request, name):
    path = request.getfixturevalue("third_party_data") / name if "/" in name else name
    assert walk_randomly(load_scene(str(path)), hz=15, seed=0) > 50
