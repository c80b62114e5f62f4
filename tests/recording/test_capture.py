import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.recording.saved import create_gbuffers, limit_file_size
from viewer.core.errors import UserError
from viewer.core.frame import MAX_TRANSFORM_GROUPS, SceneSnapshot
from viewer.core.geometry import create_look_pose
from viewer.display.optics import HEADSETS
from viewer.recording.capture import CaptureWriter
from viewer.scene.data import BUILT_IN_OBJECTS, Scene, SceneObject

SCENE = Scene("one vase", (*BUILT_IN_OBJECTS, SceneObject('vase "é"', create_look_pose((1, 2, 3)))))
EYES = HEADSETS["index"].compute_eyes(create_look_pose((0, 1.6, 0), 30))
GROUP_TRANSFORMS = SCENE.compute_group_transforms(0, (None, None))
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8)


def write_test_frame(capture, colours=IMAGES, scene=SCENE):
    images = create_gbuffers(capture, *colours)
    depth_id = np.zeros((*colours.shape[1:3], 2))
    depth_id[0, 1] = (1 / 4, 5 * MAX_TRANSFORM_GROUPS)
    images[1].depth_id.write_pixels(depth_id)
    capture.write_frame(
        images,
        SceneSnapshot(0.0, EYES, GROUP_TRANSFORMS),
        scene,
        scene.compute_object_transforms(GROUP_TRANSFORMS),
        {"style": "ink"},
    )


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_capture_contains_images_object_names_and_one_flushed_line_per_frame(gl, tmp_path):
    with CaptureWriter(tmp_path / "new/run") as capture:
        write_test_frame(capture)
        write_test_frame(capture)
        saved = read_files(tmp_path / "new/run")
    assert [json.loads(line) for line in saved["state.jsonl"].splitlines()] == [
        {"frame": 0, "style": "ink"},
        {"frame": 1, "style": "ink"},
    ]
    assert json.loads(saved["objects.json"])["5"] == 'vase "é"'
    for side, image in zip(["left", "right"], IMAGES, strict=True):
        assert np.array_equal(Image.open(tmp_path / f"new/run/00001_{side}.png"), image)


def test_depth_and_matrices_reproject_a_pixel_to_its_position(gl, tmp_path):
    with CaptureWriter(tmp_path) as capture:
        write_test_frame(capture)
    with np.load(tmp_path / "00000.npz") as saved:
        assert np.argwhere(np.isfinite(saved["depth"])).tolist() == np.argwhere(saved["object_id"]).tolist()
        assert (saved["depth"][1, 0, 1], saved["object_id"][1, 0, 1]) == (4, 5)
        assert saved["world_from_object"][5, :3, 3] == pytest.approx([1, 2, 3])
        point = EYES[1].get_space_from_image() @ (0.25, 0.75, 1, 1 / 4)
        clip = saved["projection"][1] @ saved["view"][1] @ (point / point[3])
    assert (*clip[:2] / clip[3], clip[3]) == pytest.approx((-0.5, 0.5, 4))


def test_a_reloaded_scene_gets_its_own_names(gl, tmp_path):
    with CaptureWriter(tmp_path) as capture:
        write_test_frame(capture)
        write_test_frame(capture, scene=replace(SCENE, objects=(*BUILT_IN_OBJECTS, SceneObject("jug", np.eye(4)))))
    names = [json.loads((tmp_path / name).read_text())["5"] for name in ("objects.json", "00001_objects.json")]
    assert names == ['vase "é"', "jug"]


def test_an_existing_capture_is_rejected_and_kept_but_other_files_are_allowed(gl, tmp_path):
    (tmp_path / "script.jsonl").write_text("{}")
    CaptureWriter(tmp_path).close()
    with CaptureWriter(tmp_path) as capture:
        write_test_frame(capture)
    expected_files = read_files(tmp_path)
    with pytest.raises(UserError, match=r"already contains a capture\. Choose another --capture directory"):
        CaptureWriter(tmp_path)
    assert read_files(tmp_path) == expected_files


def test_a_full_disk_raises_a_user_error_and_leaves_only_complete_frames(gl, tmp_path):
    with CaptureWriter(tmp_path) as capture:
        write_test_frame(capture)
        expected_files = read_files(tmp_path)
        flat_and_noisy = np.random.default_rng(0).integers(0, [[[[1]]], [[[256]]]], (2, 64, 64, 3))
        with pytest.raises(UserError, match=r"00001_right\.png cannot be written"), limit_file_size(5000):
            write_test_frame(capture, flat_and_noisy)
    assert read_files(tmp_path) == expected_files
