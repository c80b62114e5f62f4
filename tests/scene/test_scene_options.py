"""Scene options from the command line and from glTF extras, and reloading."""

import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest

from tests.scene.generated_scenes import create_box, create_dome, save_shapes
from tests.scene.gltf_files import GltfBuilder, get_file_objects, get_only_mesh
from tests.viewing import run_capture, run_viewer, write_boxes
from viewer.app import assets
from viewer.app.scene_loader import SceneLoader
from viewer.core.settings import Settings

SMALL_RUN_OPTIONS = ("--start-off", "--eye-size", "40x40", "--backend", "cpu")


def test_missing_second_scene_is_reported_at_startup(capsys):
    assert run_viewer("--scene", "test_room", "--scene", "b.glb") == 1
    assert "There is no scene b.glb" in capsys.readouterr().err


def test_unlit_up_and_heading_affect_the_rendered_image(tmp_path):
    boxes = write_boxes(tmp_path / "a.glb", {"block": ((-3, 0, 1.6), (2, 2, 2))})
    capture = run_capture(tmp_path / "run", *boxes, *SMALL_RUN_OPTIONS, "--up", "z", "--heading", "90", "--unlit")
    assert capture.read_arrays(0)["depth"][0, 20, 20] == pytest.approx(2, abs=0.01)
    assert capture.read_eyes(0)[0, 20, 20] == pytest.approx([229] * 3, abs=1)  # 200 / 255, from linear to sRGB


def test_a_sky_dome_leaves_the_ground_in_sunlight(tmp_path):
    village = [create_box((-50, -1, -50), (50, 0, 50)), create_box((9, 0, 9), (15, 6, 15))]
    captures = [
        run_capture(
            tmp_path / name,
            "--scene",
            save_shapes(tmp_path / f"{name}.glb", shapes),
            "--start",
            "0,0,0",
            *SMALL_RUN_OPTIONS,
        )
        for name, shapes in {"open": village, "domed": [*village, create_dome(300)]}.items()
    ]
    assert np.array_equal(*(capture.read_eyes(0)[:, 30:] for capture in captures))


@pytest.mark.parametrize("setting", ["marked", "backdrop"])
def test_node_can_override_an_inherited_flag(tmp_path, setting):
    attribute = {"marked": "marked", "backdrop": "is_backdrop"}[setting]
    gltf = GltfBuilder()
    key = f"stylevr_{setting}"
    overriding_node = gltf.add_item(
        "nodes", name="off", mesh=gltf.add_mesh(), children=[gltf.add_mesh_node()], extras={key: False}
    )
    gltf.add_item("nodes", children=[overriding_node, gltf.add_mesh_node()], extras={key: True})
    assert [getattr(scene_object, attribute) for scene_object in get_file_objects(gltf.save_and_load(tmp_path))] == [
        False,
        False,
        True,
    ]


def test_gltf_colours_of_0_to_255_are_not_white(tmp_path):
    gltf = GltfBuilder(materials=[{"pbrMetallicRoughness": {"baseColorFactor": [255, 51, 0, 1]}}])
    gltf.add_mesh_node(material=0, COLOR_0=np.float32([(51, 255, 0, 1)] * 3))
    mesh = get_only_mesh(gltf.save_and_load(tmp_path))
    assert (*mesh.material.colour, *mesh.colours[0]) == pytest.approx((1, 0.2, 0, 1, 0.2, 1, 0, 1))


def test_reload_requested_during_a_reload_reads_the_files_again(tmp_path, monkeypatch):
    path = tmp_path / "a.obj"
    shape = create_box((0, 0, 0), (1, 1, 1))
    settings = Settings(scene=str(save_shapes(path, [shape])))
    current = assets.load_assets(settings)
    reload_assets = assets.AssetLoader.reload_assets
    has_read = threading.Event()
    has_saved = threading.Event()

    def reload_and_block(*arguments):
        result = reload_assets(*arguments)
        has_read.set()
        assert has_saved.wait(10)
        return result

    monkeypatch.setattr(assets.AssetLoader, "reload_assets", reload_and_block)
    save_shapes(path, [shape] * 2)
    with SceneLoader(settings, current, Mock()) as loader:
        loader.request_reload()
        assert loader.advance_loading(current, (), wait=False).assets is None
        assert has_read.wait(10)
        save_shapes(path, [shape] * 3)
        loader.request_reload()
        assert loader.advance_loading(current, (), wait=False).assets is None
        has_saved.set()
        deadline_s = time.monotonic() + 30
        while not (reloaded := loader.advance_loading(current, (), wait=False).assets):
            assert time.monotonic() < deadline_s
            time.sleep(0.001)
        assert len(get_file_objects(reloaded.scene)) == 3
        assert loader.advance_loading(reloaded, (), wait=True).assets is None
