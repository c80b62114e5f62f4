"""Animated meshes: poses, shadows, and stylization that follows their motion."""

import logging
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.painting import NO_GREEN, NO_RED, UNSTYLED, classify_styles, get_style_at, script_stroke, write_tints
from tests.render.stage import Camera
from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.scene.gltf_files import TRIANGLE, GltfBuilder, get_file_objects, load_at_origin
from tests.scene.gltf_reference import ReferenceAnimator
from tests.tiny_nets import write_affine_net, write_recurrent_net
from tests.viewing import run_capture
from viewer.core.errors import UserError
from viewer.core.geometry import Eye, Fov, create_look_pose
from viewer.scene.formats import limits
from viewer.scene.load import load_scene

SQUARE = np.float32([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, -1, 0), (1, 1, 0), (-1, 1, 0)])
FLOOR = 9 * SQUARE[:, [1, 2, 0]]


def read_posed_triangles(camera, time_s):
    """Returns the animated triangles at `time_s`, in the file's coordinates."""
    source = camera.eye_pass.source
    motion = source.evaluate_motion(source.get_snapshot(time_s, (), (None, None)))
    texels = motion.skinning_reads["skinned_vertices"].read_pixels(motion.current_slot)
    vertices = texels[::-1].reshape(-1, 4).view(np.float32)[:, :3]
    triangles = []
    for mesh in (mesh for scene_object in camera.scene.objects if scene_object.skin for mesh in scene_object.meshes):
        triangles.append(vertices[mesh.triangles])
        vertices = vertices[len(mesh.positions) :]
    return np.insert(np.concatenate(triangles), 3, 1, 2) @ np.linalg.inv(camera.scene.rest_from_file)[:3].T


def assert_matches_reference(path, scene, animation, nodes):
    reference = ReferenceAnimator(path)
    with Camera(scene) as camera:
        for time_s in [0, *np.random.default_rng(0).uniform(0, 9, 12), 40_000.3]:
            expected = np.concatenate([reference.compute_triangles(animation, time_s)[node] for node in nodes])
            assert_allclose(read_posed_triangles(camera, time_s), expected, atol=2e-4 * np.ptp(expected))


@pytest.mark.parametrize(
    ("name", "animation", "nodes"),
    [
        *(("scenes/Fox/Fox.gltf", value, [1]) for value in enumerate([None, "Walk", "Run"])),
        ("worlds/BoxAnimated/BoxAnimated.glb", (0, None), [2]),
        ("worlds/AnimatedMorphCube/AnimatedMorphCube.glb", (0, None), [0]),
    ],
)
def test_third_party_animations_match_the_reference(gl, third_party_data, name, animation, nodes):
    scene = load_scene(str(third_party_data / name), animation=animation[1])
    assert_matches_reference(third_party_data / name, scene, animation[0], nodes)


@pytest.mark.parametrize("interpolation", ["STEP", "LINEAR", "CUBICSPLINE"])
def test_random_nodes_skins_and_morphs_match_the_reference(gl, tmp_path, interpolation):
    rng = np.random.default_rng(1)
    gltf = GltfBuilder()
    key_count = 4 * (3 if interpolation == "CUBICSPLINE" else 1)

    def sample_normal(*shape):
        return np.float32(rng.normal(size=shape))

    weights = np.float32(rng.dirichlet([1] * 8, 9))
    skin = {f"JOINTS_{n}": np.uint8(rng.integers(0, 3, (9, 4))) for n in (0, 1)}
    skin |= {"WEIGHTS_0": weights[:, :4].copy(), "WEIGHTS_1": weights[:, 4:].copy()}
    gltf.add_item(
        "nodes",
        mesh=gltf.add_mesh(
            sample_normal(9, 3),
            targets=[{"POSITION": gltf.add_accessor(sample_normal(9, 3))} for _ in range(5)],
            **skin,
        ),
        skin=0,
    )
    gltf.add_item("nodes", mesh=gltf.add_mesh(sample_normal(3, 3)), scale=[1, 2, 3])
    gltf.add_item("nodes", children=[1], matrix=create_look_pose((1, 2, 3), 40, 20).T.ravel().tolist())
    gltf.add_item("nodes", children=[2], scale=[0, 0, 0])
    gltf.add_item("nodes", children=[3], translation=[0, 1, 0], rotation=[0.6, 0, 0, 0.8])
    inverse_bind_matrices = np.float32(
        [create_look_pose(sample_normal(3).tolist(), 50 * n).T.ravel() for n in range(3)]
    )
    gltf.add_item("skins", joints=[1, 3, 4], inverseBindMatrices=gltf.add_accessor(inverse_bind_matrices))
    rotations = (rotations := sample_normal(key_count, 4)) / np.linalg.norm(rotations, axis=1, keepdims=True)
    gltf.add_animation(
        (0, "weights", [0, 1, 2, 3], sample_normal(5 * key_count)),
        (1, "rotation", [0.5, 0.7, 2, 2.5], rotations),
        (3, "translation", [0, 0.1, 1.5, 2], sample_normal(key_count, 3)),
        (3, "scale", [0, 1, 2, 4], sample_normal(key_count, 3)),
        interpolation=interpolation,
    )
    path = gltf.save_file(tmp_path / "a.glb")
    assert_matches_reference(path, load_at_origin(path, scale=0.5, start=(1, 2, 3), heading_deg=70), 0, [0, 1])


def test_many_nodes_can_spin_including_nested_ones(gl, tmp_path):
    gltf = GltfBuilder()
    gltf.add_item("nodes", mesh=gltf.add_mesh(), extras={"stylevr_spin": -60})
    for index in range(40):
        gltf.add_item("nodes", mesh=0, extras={"stylevr_spin": 30 + index}, children=[0][index:])
    with Camera(gltf.save_and_load(tmp_path)) as camera:
        tips = read_posed_triangles(camera, 2)[:, 1]
    assert_allclose(np.degrees(np.arctan2(-tips[:, 2], tips[:, 0])), [60, -60, *range(62, 140, 2)], atol=0.05)


def test_an_animation_is_chosen_by_name(tmp_path, caplog):
    gltf = GltfBuilder()
    for name in ("Wave", "Jump"):
        gltf.add_animation((gltf.add_mesh_node(), "translation", [0, 1], TRIANGLE[:2]), name=name)
    with caplog.at_level(logging.INFO, "viewer"):
        for name, expected in {None: [1, 0], "Jump": [0, 1], "all": [1, 1], "none": [0, 0]}.items():
            assert [
                bool(scene_object.skin)
                for scene_object in get_file_objects(gltf.save_and_load(tmp_path, animation=name))
            ] == expected
    assert caplog.messages == ["scene.glb: playing Wave. --animation also takes Jump, all or none."]
    with pytest.raises(UserError, match=r"no animation 'Run'.*Wave, Jump"):
        gltf.save_and_load(tmp_path, animation="Run")


def test_animation_over_the_joint_limit_is_disabled_unless_requested(tmp_path, caplog):
    gltf = GltfBuilder()
    count = limits.MAX_SKIN_JOINTS + 1
    gltf.add_item(
        "nodes", mesh=gltf.add_mesh(JOINTS_0=np.zeros((3, 4), np.uint8), WEIGHTS_0=np.eye(3, 4, dtype="f4")), skin=0
    )
    gltf.add_item("skins", joints=[gltf.add_item("nodes") for _ in range(count)])
    gltf.add_animation((1, "translation", [0, 1], TRIANGLE[:2]))
    assert gltf.save_and_load(tmp_path).rig is None and "stands still, since it has 4,097 joints" in caplog.text
    with pytest.raises(UserError, match="4,097 joints in one skin, and the limit is 4,096"):
        gltf.save_and_load(tmp_path, animation="1")


@pytest.mark.parametrize(("times", "keys", "cause"), [([1, 0], 2, "backwards"), ([0, 1], 3, "do not match")])
def test_invalid_animation_error_names_the_cause(tmp_path, times, keys, cause):
    gltf = GltfBuilder()
    gltf.add_animation((gltf.add_mesh_node(), "translation", times, TRIANGLE[:keys]))
    with pytest.raises(UserError, match=f"damaged.*{cause}"):
        gltf.save_and_load(tmp_path)


def write_board_scene(directory, target_path):
    """Writes a board that moves right at 1 m/s from x = -0.5 over a floor, by node translation or morph weights."""
    gltf = GltfBuilder()
    gltf.add_item(
        "nodes",
        name="floor",
        mesh=gltf.add_mesh(
            FLOOR, material=gltf.add_item("materials", pbrMetallicRoughness={"baseColorFactor": [0.5] * 3 + [1]})
        ),
    )
    mesh = gltf.add_mesh(
        0.25 * SQUARE, targets=[{"POSITION": gltf.add_accessor(np.float32([(2, 0, 0)] * 6))}], material=0
    )
    keys = [0, 1] if target_path == "weights" else [(-0.5, 1, -1), (1.5, 1, -1)]
    gltf.add_animation(
        (gltf.add_item("nodes", name="board", mesh=mesh, translation=[-0.5, 1, -1]), target_path, [0, 2], keys)
    )
    return gltf.save_file(directory / "stage.glb")


def get_board_position(time_s, offset_x=0.0):
    return (time_s - 0.5 + offset_x, 1, -1)


@pytest.fixture
def capture_board(tmp_path):
    def capture(target_path, *options, script):
        scene_options = "--scene", write_board_scene(tmp_path, target_path), "--start", "0,0,0"
        base_options = *scene_options, "--backend", "cpu", "--eye-size", "128x139"
        return run_capture(tmp_path / "run", *base_options, "--shape-cues", 0, *options, script=script)

    return capture


def test_shadow_follows_an_animated_mesh(gl, tmp_path):
    above = Eye(create_look_pose((0, 3, -1.6), 0, -90), Fov(-0.5, 0.5, -0.5, 0.5))
    with Camera(load_at_origin(write_board_scene(tmp_path, "translation"))) as camera:
        for time_s in (0.2, 1.3):
            rendered = camera.render_view(above, time_s=time_s)
            is_shadow = (rendered.colour[..., 0] < 0.8 * np.median(rendered.colour[..., 0])) & (rendered.depth > 2.9)
            sun = np.array(camera.scene.lighting.towards_sun)
            assert_allclose(
                rendered.compute_world_points(above)[is_shadow].mean(0),
                get_board_position(time_s) - sun / sun[1],
                atol=0.04,
            )


@pytest.mark.parametrize(
    ("target_path", "write_net"),
    [("translation", write_recurrent_net), ("weights", partial(write_affine_net, gains=[1] * 3))],
)
def test_grain_and_history_follow_an_animated_mesh_without_ghosting(capture_board, tmp_path, target_path, write_net):
    script = [{"time": frame / 45, "head": [0, 1, 0, 0, 0, 0, 1]} for frame in range(20)]
    run = capture_board(target_path, "--style", write_net(tmp_path / "net.onnx"), "--grain", 0.15, script=script)
    board_masks = [run.read_arrays(frame)["object_id"][0] == run.ids["board"] for frame in (0, 19)]
    rows, columns = ([np.flatnonzero(board.any(axis)) for board in board_masks] for axis in (1, 0))
    first, last = (
        run.read_eyes(frame)[0][rows[0][2:-2]][:, board_columns[2:26], 0]
        for frame, board_columns in zip((0, 19), columns, strict=True)
    )
    assert columns[1][0] > columns[0][0] + 20 and first.std() > 10
    assert np.corrcoef(first.ravel(), last.ravel())[0, 1] > 0.8
    # Disoccluded pixels show the stylized sky, as they do long after the board has passed.
    is_disoccluded = (run.read_arrays(12)["object_id"][0] == 0) & (
        run.read_arrays(9)["object_id"][0] == run.ids["board"]
    )
    assert (
        is_disoccluded.sum() > 50 and np.median(np.abs(run.read_eyes(12)[0] - run.read_eyes(19)[0])[is_disoccluded]) < 3
    )


def test_capture_records_an_animated_nodes_transform(capture_board):
    run = capture_board("translation", "--start-off", "--style", "ink", script=[{"time": 0.75}])
    assert_allclose(
        run.read_arrays(0)["world_from_object"][run.ids["board"], :3, 3], get_board_position(0.75), atol=1e-5
    )


def test_animated_mesh_is_touched_at_its_current_pose(capture_board, tmp_path):
    hand = {"head": [0.5, 1.2, 0.5, 0, 0, 0, 1], "right": {"pose": [0.5, 1, -0.97, 0, 0, 0, 1]}}
    script = [{"time": 0.1} | hand, {"time": 0.4}, {"time": 1.0}, {"time": 1.6, "right": {"pose": None}}, {"time": 1.7}]
    run = capture_board("weights", *write_tints(tmp_path), "--target", "touched", "--grain", 0, script=script)
    assert get_style_at(run, 1, get_board_position(0.4)) == UNSTYLED
    assert get_style_at(run, 4, get_board_position(1.7, -0.2)) == NO_RED


def test_stroke_follows_an_animated_mesh_over_a_style_override(capture_board, tmp_path):
    lines = script_stroke(
        get_board_position(0.5, -0.15), get_board_position(0.5, -0.14), step_count=2, tip=(0.4, 0.8, -0.3)
    )
    script = [*({"time": 0.5} | line for line in lines), {"time": 0.9, "right": {"pose": None}}, {"time": 1.0}]
    options = "--target", "brush", "--grain", 0, "--paint", "floor=magenta"
    run = capture_board("weights", *write_tints(tmp_path), *options, script=script)
    assert [get_style_at(run, 4, get_board_position(1.0, offset_x)) for offset_x in (-0.15, 0.15)] == [NO_RED, UNSTYLED]
    assert get_style_at(run, 4, get_board_position(0.5, -0.15)) == NO_GREEN  # the floor behind its earlier position
    assert (classify_styles(run.read_eyes(4)) == NO_RED).mean() < 0.01
