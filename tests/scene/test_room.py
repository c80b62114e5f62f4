"""The shipped `test_room.glb`, and the code that builds it."""

from importlib.resources import files

import numpy as np
import pytest

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import FAR_M, Eye, Fov, Size, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.render.eye_pass import EyePass
from viewer.render.gbuffer import GBuffer
from viewer.scene.data import BUILT_IN_OBJECTS, FIRST_SPIN_TRANSFORM
from viewer.scene.load import load_scene
from viewer.scenes.test_room.__main__ import build_room

HEAD = (0, 1.6, 0)


@pytest.fixture(scope="module")
def room():
    return load_scene("test_room")


def get_props(scene):
    return {
        scene_object.name: scene_object
        for scene_object in scene.objects[len(BUILT_IN_OBJECTS) :]
        if scene_object.meshes
    }


def get_rest_vertices(scene_object):
    local = np.concatenate([mesh.positions for mesh in scene_object.meshes])
    return local @ scene_object.rest_from_object[:3, :3].T + scene_object.rest_from_object[:3, 3]


def count_triangles(scene):
    return sum(len(mesh.triangles) for scene_object in get_props(scene).values() for mesh in scene_object.meshes)


@pytest.fixture
def render_view(gl, room):
    """Yields a function that renders a view, and returns each pixel's colour and object name."""
    size = Size(160, 160)
    names = np.array([scene_object.name for scene_object in room.objects])
    with ResourceScope() as scope:
        eye_pass = scope.own(EyePass(room, size))
        images = [GBuffer.allocate(scope, size) for _ in range(2)]

        def render_eye(position, yaw_deg, pitch_deg=0, tangent=1.0):
            eye = Eye(create_look_pose(position, yaw_deg, pitch_deg), Fov(-tangent, tangent, -tangent, tangent))
            eye_pass.draw_eyes(images, SceneSnapshot(0.0, (eye, eye), room.compute_group_transforms(0, (None, None))))
            return images[0].read_colour(), names[images[0].read_depth_and_object_ids()[1]]

        yield render_eye


def test_room_is_detailed_and_within_its_size_budget(room):
    textures = {mesh.material.colour_texture for scene_object in room.objects for mesh in scene_object.meshes} - {None}
    assert (
        len(get_props(room))
        == sum(not scene_object.gallery_size for scene_object in room.objects) - len(BUILT_IN_OBJECTS)
        >= 50
    )
    assert len({texture.pixels.tobytes() for texture in textures}) >= 8
    assert count_triangles(room) < 62_000
    assert len((files("viewer.scenes") / "test_room.glb").read_bytes()) < 4e6


def test_room_is_at_true_scale(room):
    size = {name: np.ptp(get_rest_vertices(scene_object), axis=0) for name, scene_object in get_props(room).items()}
    assert size["floor"] == pytest.approx((6, 0, 7), abs=0.01)
    assert get_rest_vertices(get_props(room)["floor"])[:, 1] == pytest.approx(0, abs=1e-4)
    assert 2 < size["door"][1] < 2.3
    assert 0.7 < size["table"][1] < 0.9
    assert 0.06 < size["apple"][0] < 0.1


def test_several_props_stand_on_the_table_within_reach(room):
    top = get_rest_vertices(get_props(room)["table"])[:, 1].max()
    on_table = [
        vertices
        for vertices in map(get_rest_vertices, get_props(room).values())
        if abs(vertices[:, 1].min() - top) < 0.003
    ]
    shoulders = np.array([(-0.2, 1.35, 0), (0.2, 1.35, 0)])
    assert sum(np.linalg.norm(vertices[:, None] - shoulders, axis=-1).min() < 0.75 for vertices in on_table) >= 5


def test_floor_is_clear_on_each_side_of_the_table(render_view):
    for x in (-1.1, 1.1):
        for z in np.arange(-3, 1.6, 0.5):
            assert set(render_view((x, 2, z), 0, -90, tangent=0.14)[1].ravel()) <= {"floor", "rug"}


def test_first_view_contains_marked_props_a_spinning_globe_and_a_backdrop(room, render_view):
    visible_props = [get_props(room)[name] for name in set(render_view(HEAD, 0)[1].ravel()) - {"sky"}]
    assert sum(scene_object.marked for scene_object in visible_props) >= 4
    assert get_props(room)["globe"] in visible_props
    assert room.spins[get_props(room)["globe"].transform_index - FIRST_SPIN_TRANSFORM].degrees_per_s == 12
    assert (
        300
        < max(
            np.linalg.norm(get_rest_vertices(scene_object), axis=1).max()
            for scene_object in visible_props
            if scene_object.is_backdrop
        )
        < FAR_M
    )


def test_every_direction_is_furnished_and_sky_shows_only_through_windows(render_view):
    for yaw_deg, pitch_deg, has_windows in [(0, 0, True), (90, 0, True), (180, 0, False), (-90, 0, False)]:
        names = set(render_view(HEAD, yaw_deg, pitch_deg, tangent=0.9)[1].ravel())
        assert len(names) >= 15
        assert ("sky" in names) == has_windows


def test_one_wall_region_is_featureless(render_view):
    colours, names = render_view((-2, 1.6, 2.3), 90, tangent=0.6)
    assert set(names.ravel()) == {"wall_left"}
    assert max(np.abs(np.diff(colours.astype(int), axis=axis)).max() for axis in (0, 1)) <= 2


def test_furniture_darkens_the_floor_under_it(room):
    floor = get_props(room)["floor"]
    light = floor.meshes[0].colours[:, :3].mean(1)
    under_sofa = np.abs(get_rest_vertices(floor) - get_props(room)["sofa"].rest_from_object[:3, 3]).max(1) < 0.35
    assert light[under_sofa].mean() < 0.6 * light.max()


def test_shipped_file_matches_the_generator_output(room, tmp_path):
    (tmp_path / "built.glb").write_bytes(build_room())
    built = load_scene(str(tmp_path / "built.glb"))
    assert list(get_props(built)) == list(get_props(room))
    assert built.lighting == room.lighting and built.objects[-1].gallery_size == room.objects[-1].gallery_size
    assert count_triangles(built) == pytest.approx(count_triangles(room), rel=0.01)
    for name, scene_object in get_props(built).items():
        for reducer in (np.min, np.max):
            assert reducer(get_rest_vertices(scene_object), 0) == pytest.approx(
                reducer(get_rest_vertices(get_props(room)[name]), 0), abs=1e-3
            ), name
