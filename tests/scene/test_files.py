"""Archives, directories, compressed files, and switching between scenes."""

import struct
import subprocess
import sys
import time
import zipfile
from dataclasses import replace

import meshopt
import numpy as np
import pytest
from PIL import Image

from tests.scene.fixtures import use_default_lighting  # noqa: F401
from tests.scene.gltf_files import TRIANGLE, GltfBuilder, get_triangle_corners, load_at_origin
from tests.scene.test_equirect import create_compass_image
from tests.tiny_nets import write_affine_net
from tests.viewing import ROOM, write_boxes
from viewer.app.assets import AssetLoader, load_assets
from viewer.app.viewer import Viewer
from viewer.core.errors import UserError
from viewer.core.frame import DESKTOP, KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.gl import task_queue
from viewer.scene.files import find_dropped_scenes, find_scenes


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content)
    return path


@pytest.fixture
def scene_files(tmp_path):
    """Maps archive member names to the contents of one scene's files."""
    (gltf := GltfBuilder()).add_mesh_node()
    gltf.save_file(tmp_path / "scene.gltf")
    return {f"Été/{name}": (tmp_path / name).read_bytes() for name in ("scene.gltf", "data.bin")}


@pytest.fixture
def temp_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "deep/er/temporary").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    return directory


def test_plain_and_nested_archives_load_and_leave_no_temporary_files(tmp_path, scene_files, temp_directory):
    inner_path = write_archive(
        tmp_path / "inner.zip", scene_files | {"__MACOSX/Été/._scene.gltf": "x", "license.txt": "x"}
    )
    for path in (inner_path, write_archive(tmp_path / "Villa.ZIP", {"source/inner.zip": inner_path.read_bytes()})):
        scene = load_at_origin(path)
        assert (
            (get_triangle_corners(scene) == TRIANGLE).all() and scene.name == path.stem and list(scene.files) == [path]
        )
        assert load_at_origin(path, previous=scene) is scene
    assert not list(temp_directory.iterdir())


def test_archive_extraction_stays_inside_its_directory(tmp_path, scene_files, temp_directory):
    names = [
        "../out.txt",
        "../../../out.txt",
        "..\\..\\out.txt",
        "a/../../../out.txt",
        f"{tmp_path.as_posix()}/out.txt",
    ]
    (link := zipfile.ZipInfo("link")).external_attr = 0o120777 << 16
    assert load_at_origin(write_archive(tmp_path / "a.zip", scene_files | dict.fromkeys(names, "x")))
    with pytest.raises(UserError, match="cannot be unpacked"):
        load_at_origin(write_archive(tmp_path / "b.zip", {link: str(tmp_path), "link/out.txt": "x"}))
    assert not list(tmp_path.rglob("out.txt"))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"a.txt": ""}, "holds no glTF"),
        ({"source/house.fbx": "x"}, r"does not read \.fbx"),
        ({"a.glb": "x", "b.glb": "x"}, r"holds 2 scenes \(a.glb, b.glb\)"),
        ({"scan.ksplat": "x"}, "Gaussian splats in .ksplat"),
        ({"a.glb": "glTF" + 20 * "x"}, r"a\.zip: it is glTF"),
    ],
)
def test_archive_without_exactly_one_valid_scene_reports_the_cause(tmp_path, members, cause):
    with pytest.raises(UserError, match=cause):
        load_at_origin(write_archive(tmp_path / "a.zip", members))


def test_archive_with_any_corrupt_byte_loads_or_raises_user_error(tmp_path, scene_files):
    archive_bytes = write_archive(tmp_path / "a.zip", scene_files).read_bytes()
    errors = []
    for offset in range(0, len(archive_bytes), 7):
        (tmp_path / "a.zip").write_bytes(
            archive_bytes[:offset] + bytes([archive_bytes[offset] ^ 0x81]) + archive_bytes[offset + 1 :]
        )
        try:
            assert (get_triangle_corners(load_at_origin(tmp_path / "a.zip")) == TRIANGLE).all()
        except UserError as error:
            errors.append(str(error))
    assert sum("damaged" in message for message in errors) > 20


def create_meshopt_triangle(count=3, is_truncated=False):
    gltf = GltfBuilder(extensionsRequired=["EXT_meshopt_compression"])
    data = meshopt.encode_gltf_buffer(TRIANGLE, "ATTRIBUTES")
    gltf.add_buffer_view(data[: -9 if is_truncated else None])
    compressed_view = gltf.tree["bufferViews"][0] | {"byteStride": 12, "count": count}
    view = gltf.add_item(
        "bufferViews",
        buffer=1,
        byteLength=36,
        extensions={"EXT_meshopt_compression": compressed_view | {"mode": "ATTRIBUTES"}},
    )
    gltf.add_mesh_node(gltf.add_item("accessors", bufferView=view, count=3, type="VEC3", componentType=5126))
    return gltf


def test_meshopt_is_decoded_or_reported_as_corrupt(tmp_path):
    assert (get_triangle_corners(create_meshopt_triangle().save_and_load(tmp_path)) == TRIANGLE).all()
    with pytest.raises(UserError, match="damaged: its meshopt data"):
        create_meshopt_triangle(is_truncated=True).save_and_load(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA requires Linux")
def test_oversized_compressed_data_is_rejected_under_a_memory_limit(tmp_path):
    create_meshopt_triangle(count=10**9).save_file(tmp_path / "meshopt.glb")
    write_archive(tmp_path / "many.zip", {str(index): "" for index in range(10_001)})
    data = bytearray(write_archive(tmp_path / "large.zip", {"a.glb": "x"}).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, 4 * 10**9)
    (tmp_path / "large.zip").write_bytes(data)
    code = """
import resource, sys
from viewer.scene.load import load_scene
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    try:
        load_scene(path)
    except Exception as error:
        print(type(error).__name__, error)
"""
    messages = subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()], text=True).splitlines()
    assert len(messages) == 3 and all("the limit is" in line for line in messages), messages


def test_directory_search_finds_scenes_but_not_textures(tmp_path):
    for name in ["a/scene.gltf", "a/scene.obj", "a/sky.png", "b/c/d.glb", "b/textures/wide.png", "beach.jpg", "e.zip"]:
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".png", ".jpg"):
            create_compass_image().save(path)
        else:
            path.touch()
    Image.new("1", (2048, 2048)).save(tmp_path / "albedo.png")
    Image.new("RGB", (40, 30)).save(tmp_path / "flat.jpg")
    assert find_scenes(str(tmp_path)) == [
        str(tmp_path / name) for name in ("a/scene.gltf", "b/c/d.glb", "beach.jpg", "e.zip")
    ]
    assert find_dropped_scenes(tmp_path / "beach.jpg") and not find_dropped_scenes(tmp_path / "flat.jpg")


def test_scenes_that_fail_to_load_are_skipped(tmp_path, caplog):
    for name in "abcd":
        if name in "bd":
            write_boxes(tmp_path / f"{name}.glb")
        else:
            (tmp_path / f"{name}.glb").write_text("glTF")
    assets = load_assets(settings := Settings(str(tmp_path), styles=["ink"]))
    loader = AssetLoader(settings)
    assert assets.scene.name == "b"
    assets = loader.reload_assets(assets, assets.scene_index + 1, [])
    assert loader.has_scene_error and assets.scene.name == "b"
    assets = loader.reload_assets(assets, assets.scene_index + 1, [])
    assert assets.scene.name == "d"
    assert "a.glb" in caplog.text and "c.glb" in caplog.text


def test_a_dropped_scene_loads_over_many_frames_with_its_progress_shown(gl, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(task_queue, "UPLOAD_CHUNK_BYTES", 4096)
    write_boxes(tmp_path / "first.glb")
    write_boxes(tmp_path / "Łódź.glb", ROOM | {"slab": ((0, 1, -2), (9, 9, 0.1))}, occluded=True)
    (tmp_path / "broken.glb").write_text("glTF")
    settings = Settings(
        str(tmp_path / "first.glb"), styles=[str(write_affine_net(tmp_path / "a.onnx", (1, 1, 0)))], backend="cpu"
    )
    display = OffscreenDisplay(HEADSETS["quest3"], Size(48, 48), [ScriptFrame(n / 30) for n in range(50_000)])
    frames = (replace(frame, capabilities=DESKTOP._replace(help_page="controllers")) for frame in display.iter_frames())
    messages = []
    with Viewer(settings, load_assets(settings)) as viewer:
        show_message = viewer.ui.overlays.toast.show_message

        def record_message(text, frame):
            messages.append(text)
            show_message(text, frame)

        monkeypatch.setattr(viewer.ui.overlays.toast, "show_message", record_message)

        def drop_and_wait(name, is_done):
            viewer.draw_frame(
                replace(next(frames), keyboard_mouse=KeyboardMouseInput(dropped_paths=(str(tmp_path / name),))), display
            )
            while not is_done():
                viewer.draw_frame(next(frames), display)
                time.sleep(0.001)

        drop_and_wait("broken.glb", lambda: any("cannot be opened" in text for text in messages))
        assert viewer.assets.scene.name == "first" and "broken.glb" in caplog.text
        drop_and_wait("Łódź.glb", lambda: viewer.assets.scene.name == "Łódź")
        assert messages.count("Opening Łódź… 90%") > 3
        names = {
            viewer.assets.scene.objects[object_id].name
            for object_id in np.unique(viewer.images[0].read_depth_and_object_ids()[1])
        }
        assert "slab" in names
        assert viewer.assets.scene_names[1:] == ("garden", "test_room", str(tmp_path / "Łódź.glb"))
