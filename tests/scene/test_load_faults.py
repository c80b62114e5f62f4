"""An invalid file raises an error that names the cause, and never yields data that is unsafe for the GPU."""

import copy
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scene.gltf_files import TRIANGLE, GltfBuilder, encode_png, get_file_objects, get_only_mesh, load_at_origin
from tests.scene.test_load_plain import SAMPLES
from viewer.core.errors import UserError
from viewer.scene.formats import limits
from viewer.scene.load import load_scene


def encode_png_header(width, height):
    """Returns a PNG without matching pixel data. Decoding would fail, so a size error shows that none was tried."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return encode_png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + encode_png()[33:]


def add_textured_meshes(gltf, *images):
    for image in images:
        gltf.add_mesh_node(material=gltf.add_item("materials", emissiveTexture={"index": gltf.add_texture(image)}))


def add_instanced_node(gltf, mesh, translations):
    gltf.add_item(
        "nodes", mesh=mesh, extensions={"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": translations}}}
    )


def add_invalid_draco_mesh(gltf):
    draco = {"bufferView": gltf.add_buffer_view(b"DRACO" + bytes(40)), "attributes": {"POSITION": 0}}
    positions = gltf.add_item("accessors", count=3, type="VEC3", componentType=5126)
    gltf.add_mesh_node(positions, extensions={"KHR_draco_mesh_compression": draco})


FAULTS = {
    "refers to a vertex that does not exist": lambda gltf: gltf.add_mesh_node(indices=[0, 1, 3]),
    "non-finite vertices": lambda gltf: gltf.add_mesh_node(TRIANGLE * np.nan),
    "normals of node 0 do not match": lambda gltf: gltf.add_mesh_node(NORMAL=TRIANGLE[:2]),
    "appears twice": lambda gltf: (gltf.add_item("nodes", children=[0]), gltf.add_item("scenes", nodes=[0])),
    r"meshes\[-1\], which does not exist": lambda gltf: (gltf.add_mesh(), gltf.add_item("nodes", mesh=-1)),
    "translation is .*3 numbers": lambda gltf: gltf.add_item("nodes", translation=[0, float("nan"), 0]),
    "an instance has .* transform": lambda gltf: add_instanced_node(
        gltf, gltf.add_mesh(), gltf.add_accessor(TRIANGLE * np.nan)
    ),
    "truncated": lambda gltf: (gltf.add_mesh_node(), gltf.data.pop()),
    "Draco data cannot be decoded": add_invalid_draco_mesh,
    "needs EXT_future_shapes": lambda gltf: gltf.tree.update(extensionsRequired=["EXT_future_shapes"]),
    "is glTF 1.0": lambda gltf: gltf.tree.update(asset={"version": "1.0"}),
    "no triangles": lambda gltf: gltf.add_mesh_node(mode=0),
    r"texture images\[0\] is damaged": lambda gltf: add_textured_meshes(gltf, encode_png()[:45]),
    "node fan .* stylevr_spinn. Did you mean .stylevr_spin": lambda gltf: gltf.add_item(
        "nodes", name="fan", extras={"stylevr_spinn": 1}
    ),
    'stylevr_spin is "fast"': lambda gltf: gltf.add_item("nodes", extras={"stylevr_spin": "fast"}),
    "stylevr_marked is 'no'": lambda gltf: gltf.add_item("nodes", extras={"stylevr_marked": "no"}),
    "towards_sun must not be zero": lambda gltf: gltf.add_item(
        "scenes", extras={"stylevr_lighting": {"towards_sun": [0, 0, 0]}}
    ),
    "10,000,001 triangles, and the limit is 10,000,000": lambda gltf: gltf.add_mesh_node(
        gltf.add_accessor(TRIANGLE, count=30_000_003)
    ),
    "11,000,000 triangles": lambda gltf: add_instanced_node(
        gltf, gltf.add_mesh(gltf.add_accessor(TRIANGLE, count=3000)), gltf.add_accessor(TRIANGLE, count=11_000)
    ),
    "300,000 objects": lambda gltf: add_instanced_node(
        gltf, gltf.add_mesh(), gltf.add_accessor(TRIANGLE, count=300_000)
    ),
    "levels of nodes": lambda gltf: [
        gltf.add_item("nodes", children=[index - 1] if index else []) for index in range(limits.MAX_DEPTH + 2)
    ],
    "16,385 pixels along a side": lambda gltf: add_textured_meshes(gltf, encode_png_header(16_385, 1)),
    "81,000,000 pixels in": lambda gltf: add_textured_meshes(gltf, encode_png_header(9000, 9000)),
    "over the limit of 80,000,000 pixels": lambda gltf: add_textured_meshes(gltf, encode_png_header(50_000, 50_000)),
    "texture pixels or more": lambda gltf: add_textured_meshes(gltf, *[encode_png_header(8192, 8192)] * 9),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_invalid_gltf_is_rejected_with_its_cause(tmp_path, cause):
    gltf = GltfBuilder()
    FAULTS[cause](gltf)
    with pytest.raises(UserError, match=f"Cannot load .*scene.glb: .*{cause}"):
        gltf.save_and_load(tmp_path)


PLY_HEADER = b"ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
OBJ_VERTICES = b"v 0 0 0\nv 1 0 0\nv 0 1 0\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.fbx", b"", "does not read .fbx files. Export it as GLB"),
        ("a.blend", b"", "does not read .blend files. Export it as GLB"),
        ("a.glb", b"", "is empty"),
        ("a.glb", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.glb", b"glTF" + struct.pack("<III", 2, 999, 20), "truncated"),
        ("a.gltf", b'{\n"asset": {},,}', "line 2"),
        ("a.obj", OBJ_VERTICES + b"f 1 2 4", "vertex that does not exist"),
        ("a.obj", OBJ_VERTICES + b"f 0 1 2", "vertex that does not exist"),
        ("a.obj", OBJ_VERTICES + b"f -4 1 2", "vertex that does not exist"),
        ("a.obj", OBJ_VERTICES + b"vt 0 0\nf 1/1 2/1 3/2", "texture coordinate that does not exist"),
        ("a.obj", OBJ_VERTICES + b"v 0,0.5,1\nf 1 2 3", "`v 0,0.5,1` needs 3 numbers"),
        ("a.obj", OBJ_VERTICES + b"v nan 0 0\nf 1 2 4", "non-finite vertices"),
        ("a.obj", OBJ_VERTICES + b"f 1 2", "fewer than three corners"),
        ("a.obj", OBJ_VERTICES + b"surf 0 1 0 1 1 2 3", "NURBS"),
        ("a.obj", bytes(range(256)), "a.obj is not text"),
        ("a.ply", SAMPLES["ascii.ply"].replace(b"1.0 1.0 0.0", b"1.0;1.0;0.0"), "`1.0;1.0;0.0` needs numbers"),
        ("a.stl", SAMPLES["ascii.stl"].replace(b"2.0", b"2.0mm"), "needs three numbers.*2.0mm"),
        ("a.stl", SAMPLES["ascii.stl"].replace(b"vertex", b"", 1), "does not have three vertices"),
        ("a.obj", OBJ_VERTICES, "no triangles"),
        ("a.ply", PLY_HEADER + b"end_header\n", "point cloud"),
        ("a.ply", PLY_HEADER + b"element face 10000001\nend_header\n", "limit is 10,000,000"),
        ("a.ply", SAMPLES["ascii.ply"].removesuffix(b"3 1 4 2\n"), "truncated"),
        ("a.ply", SAMPLES["binary.ply"][:-2], "truncated"),
        ("a.stl", SAMPLES["binary.stl"][:-2], "too short"),
        ("a.stl", SAMPLES["ascii.stl"][:-20], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UserError, match=cause):
        load_scene(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "limit", "cause"),
    [
        ("binary.stl", "MAX_FILE_BYTES", "bytes, and"),
        ("ascii.stl", "MAX_TEXT_BYTES", "bytes of text"),
        ("ascii.ply", "MAX_TEXT_BYTES", "bytes of text"),
        ("plain.obj", "MAX_TEXT_BYTES", "bytes of text"),
        ("plain.obj", "MAX_TRIANGLES", "3 triangles"),
        ("binary.ply", "MAX_TRIANGLES", "3 triangles"),
        ("binary.stl", "MAX_TRIANGLES", "3 triangles"),
    ],
)
def test_every_format_enforces_the_limits(tmp_path, monkeypatch, name, limit, cause):
    monkeypatch.setattr(limits, limit, 2)
    (tmp_path / name).write_bytes(SAMPLES[name])
    with pytest.raises(UserError, match=cause):
        load_scene(str(tmp_path / name))


@pytest.mark.parametrize("uri", ["https://host.invalid/a.bin", "//host.invalid/a.bin", "%5C%5Chost.invalid%5Ca.bin"])
def test_network_references_are_rejected(tmp_path, uri):
    gltf = GltfBuilder()
    gltf.add_mesh_node()
    with pytest.raises(UserError, match="never uses the network"):
        load_scene(str(gltf.save_file(tmp_path / "a.gltf", uri)))


def test_missing_buffer_is_reported_by_name(tmp_path):
    gltf = GltfBuilder()
    gltf.add_mesh_node()
    with pytest.raises(UserError, match=r"missing\.bin is missing"):
        load_scene(str(gltf.save_file(tmp_path / "a.gltf", "missing.bin")))


@pytest.mark.parametrize("uri", ["missing.png", "packed.ktx2"])
def test_missing_or_unreadable_texture_is_reported_and_the_scene_still_loads(tmp_path, caplog, uri):
    (tmp_path / "packed.ktx2").write_bytes(b"\xabKTX 20\xbb\r\n\x1a\n" + bytes(99))
    gltf = GltfBuilder(images=[{"uri": uri}], textures=[{"extensions": {"KHR_texture_basisu": {"source": 0}}}])
    gltf.add_mesh_node(material=gltf.add_item("materials", emissiveTexture={"index": 0}, emissiveFactor=[1, 1, 1]))
    material = get_only_mesh(gltf.save_and_load(tmp_path)).material
    assert (material.emissive_texture, material.emissive) == (None, (0, 0, 0))
    assert uri in caplog.text


@pytest.mark.parametrize("options", [{"scale": 0}, {"scale": -1}, {"scale": np.nan}, {"start": (0, np.inf, 0)}])
def test_invalid_options_are_reported_by_name(options):
    with pytest.raises(UserError, match=r"--scene-scale|--start"):
        load_scene("test_room", **options)


def test_an_unknown_name_lists_the_shipped_scenes():
    with pytest.raises(UserError, match=r"no scene test_rom.*test_room"):
        load_scene("test_rom")


def test_a_shipped_scene_loads_by_name_on_any_thread():
    with ThreadPoolExecutor(1) as executor:
        scene = executor.submit(load_scene, "test_room").result()
    assert scene.name == "test_room"
    assert len(get_file_objects(scene)) >= 25


def assert_valid_or_rejected(path):
    try:
        scene = load_at_origin(path)
    except UserError as error:
        assert path.name in str(error)
        return
    for item in get_file_objects(scene):
        assert np.isfinite(np.linalg.inv(item.rest_from_object)).all()
        for mesh in item.meshes:
            assert mesh.triangles.size and mesh.triangles.max() < len(mesh.positions)
            assert np.isfinite(np.hstack([mesh.positions, mesh.normals, mesh.uvs, mesh.colours])).all()
            assert np.allclose(np.linalg.norm(mesh.normals, axis=1), 1, atol=1e-2)
            assert np.isfinite([*mesh.material.colour, *mesh.material.emissive]).all()


def build_full_featured_gltf():
    gltf = GltfBuilder(scenes=[{"nodes": [1]}])
    surface = {"baseColorTexture": {"index": gltf.add_texture(sampler=gltf.add_item("samplers", wrapS=33071))}}
    attributes = {"NORMAL": TRIANGLE + 1, "TEXCOORD_0": TRIANGLE[:, :2], "COLOR_0": TRIANGLE}
    node = gltf.add_mesh_node(
        indices=[0, 1, 2], material=gltf.add_item("materials", pbrMetallicRoughness=surface), **attributes
    )
    gltf.add_item("nodes", children=[node], scale=[1, 2, 3], rotation=[0, 0, 0, 1], extras={"stylevr_spin": 3})
    gltf.tree["meshes"][0]["primitives"][0]["targets"] = [{"POSITION": gltf.add_accessor(TRIANGLE)}]
    gltf.add_animation((node, "translation", [0, 1], TRIANGLE[:2]), (node, "weights", [0, 2], [0, 1]))
    gltf.tree["extensions"] = {"KHR_lights_punctual": {"lights": [{"type": "spot", "intensity": 9, "spot": {}}]}}
    gltf.tree["nodes"][1]["extensions"] = {"KHR_lights_punctual": {"light": 0}}
    return gltf


def iter_json_entries(value):
    """Yields (container, key) for every dictionary entry and list element in `value`, recursively."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from iter_json_entries(value[key])


@settings(max_examples=200)
@given(st.integers(0, 999), st.sampled_from([None, -1, 0, 1, 7, 0.5, 10**12, float("nan"), "x", [], {}, [0]]))
def test_any_invalid_gltf_value_yields_a_valid_scene_or_an_error(tmp_path_factory, entry_index, value):
    gltf = build_full_featured_gltf()
    entries = list(iter_json_entries(gltf.tree))
    container, key = entries[entry_index % len(entries)]
    container[key] = copy.copy(value)
    assert_valid_or_rejected(gltf.save_file(tmp_path_factory.getbasetemp() / "changed.glb"))


@settings(max_examples=200)
@given(st.sampled_from([*SAMPLES, "full.glb"]), st.integers(0, 9999), st.binary(max_size=4), st.integers(0, 4))
def test_any_byte_mutation_yields_a_valid_scene_or_an_error(
    tmp_path_factory, name, offset, inserted_bytes, removed_count
):
    path = tmp_path_factory.getbasetemp() / name
    data = SAMPLES.get(name) or build_full_featured_gltf().save_file(path).read_bytes()
    offset %= len(data)
    path.write_bytes(data[:offset] + inserted_bytes + data[offset + removed_count :])
    assert_valid_or_rejected(path)
