"""glTF nodes, accessors, materials and extras are loaded as the specification defines them."""

import base64
import logging

import DracoPy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from tests.scene.gltf_files import (
    TRIANGLE,
    GltfBuilder,
    compute_area_vectors,
    encode_png,
    get_file_objects,
    get_only_mesh,
    get_triangle_corners,
    load_at_origin,
)
from viewer.scene.data import Lighting

UVS = np.float32([(0, 0), (1, 0), (0, 1)])


def add_textured_material(gltf, **texture_info):
    return gltf.add_item(
        "materials", pbrMetallicRoughness={"baseColorTexture": {"index": gltf.add_texture(), **texture_info}}
    )


vectors = st.tuples(*[st.floats(-3, 3)] * 3)
scales = st.tuples(*[st.floats(0.2, 3) | st.floats(-3, -0.2)] * 3)


@given(st.lists(st.tuples(vectors, vectors, scales), min_size=1, max_size=4))
def test_node_transforms_compose_from_child_to_root(tmp_path_factory, chain):
    gltf = GltfBuilder()
    expected = TRIANGLE
    node = gltf.add_mesh_node()
    for translation, rotation_vector, scale in chain:
        rotation = Rotation.from_rotvec(rotation_vector)
        node = gltf.add_item(
            "nodes", children=[node], translation=translation, rotation=rotation.as_quat().tolist(), scale=scale
        )
        expected = rotation.apply(expected * scale) + translation
    assert_allclose(get_triangle_corners(gltf.save_and_load(tmp_path_factory.mktemp("chain"))), [expected], atol=1e-6)


def test_a_node_is_one_object_with_all_its_primitives_and_instances_share_meshes(tmp_path):
    gltf = GltfBuilder()
    mesh = gltf.add_item("meshes", primitives=[gltf.create_primitive(), gltf.create_primitive(TRIANGLE + 1)])
    child = gltf.add_item("nodes", name="b", mesh=mesh, matrix=[1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 5, 6, 7, 1])
    gltf.add_item("nodes", name="a", mesh=mesh, children=[child], camera=0)
    a, b = get_file_objects(gltf.save_and_load(tmp_path))
    assert (a.name, b.name, b.ancestors, len(a.meshes)) == ("a", "b", ("a",), 2)
    assert a.meshes == b.meshes
    assert_allclose(b.rest_from_object[:3, 3], (5, 6, 7))


def test_missing_and_repeated_names_become_distinct_and_keep_the_original_as_an_ancestor(tmp_path):
    gltf = GltfBuilder()
    for name in ["chair", "chair", "chair (2)", "", "sky", "Stühl ❤"]:
        gltf.add_item("nodes", name=name, mesh=gltf.add_mesh())
    objects = get_file_objects(gltf.save_and_load(tmp_path))
    assert [item.name for item in objects] == ["chair", "chair (3)", "chair (2)", "node 3", "sky (2)", "Stühl ❤"]
    assert objects[1].ancestors == ("chair",)


def test_only_visible_nodes_of_the_default_scene_are_loaded(tmp_path):
    gltf = GltfBuilder(scene=1, scenes=[{"nodes": [0]}, {"nodes": [1, 3, 4]}])
    for name in ["other", "shown", "hidden"]:
        gltf.add_item("nodes", name=name, mesh=gltf.add_mesh())
    gltf.add_item("nodes", children=[2], extensions={"KHR_node_visibility": {"visible": False}})
    gltf.add_item("nodes", mesh=0, scale=[0, 0, 0])
    assert [item.name for item in get_file_objects(gltf.save_and_load(tmp_path))] == ["shown"]


def test_zero_scale_on_one_axis_keeps_the_geometry_and_an_invertible_transform(tmp_path):
    gltf = GltfBuilder()
    gltf.add_item("nodes", mesh=gltf.add_mesh(), scale=[2, 2, 0])
    scene = gltf.save_and_load(tmp_path)
    assert_allclose(get_triangle_corners(scene), [2 * TRIANGLE], atol=1e-5)
    assert np.linalg.det(get_file_objects(scene)[0].rest_from_object) > 0


@pytest.mark.parametrize("has_base", [True, False])
def test_sparse_values_replace_their_rows(tmp_path, has_base):
    gltf = GltfBuilder()
    indices = {"bufferView": gltf.add_buffer_view(bytes([1, 2])), "componentType": 5121}
    values = {"bufferView": gltf.add_buffer_view((3 * TRIANGLE[1:]).tobytes())}
    gltf.add_mesh_node(gltf.add_accessor(TRIANGLE, sparse={"count": 2, "indices": indices, "values": values}))
    if not has_base:
        del gltf.tree["accessors"][0]["bufferView"]
    assert_allclose(get_triangle_corners(gltf.save_and_load(tmp_path)), [3 * TRIANGLE])


def test_normalised_interleaved_integers_are_converted_to_floats(tmp_path):
    gltf = GltfBuilder(extensionsRequired=["KHR_mesh_quantization"])
    view = gltf.add_buffer_view(np.int8([(0, 0, 0, 9), (127, 0, 0, 9), (0, -128, 0, 9)]).tobytes(), byteStride=4)
    gltf.add_mesh_node(
        gltf.add_item("accessors", bufferView=view, count=3, type="VEC3", componentType=5120, normalized=True),
        TEXCOORD_0=gltf.add_accessor(np.uint16(UVS * 65535), normalized=True),
        COLOR_0=gltf.add_accessor(np.uint8([(255, 51, 0)] * 3), normalized=True),
        material=add_textured_material(gltf),
    )
    mesh = get_only_mesh(gltf.save_and_load(tmp_path))
    assert_allclose(mesh.positions, TRIANGLE * (1, -1, 1))
    assert_allclose(mesh.uvs[:, :2], [(0, 1), (1, 1), (0, 0)])
    assert_allclose(mesh.colours, [(1, 0.2, 0, 1)] * 3)


@pytest.mark.parametrize(("mode", "order"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])], ids=["strip", "fan"])
@pytest.mark.parametrize("is_indexed", [True, False])
def test_strips_and_fans_cover_their_square_and_face_the_front(tmp_path, mode, order, is_indexed):
    gltf = GltfBuilder()
    square = np.float32([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    gltf.add_mesh_node(*((square, order) if is_indexed else (square[order],)), mode=mode)
    assert_allclose(compute_area_vectors(gltf.save_and_load(tmp_path)), [(0, 0, 0.5)] * 2)


def test_missing_normals_are_flat_and_invalid_ones_are_replaced(tmp_path):
    gltf = GltfBuilder()
    gltf.add_mesh_node(np.float32([*TRIANGLE, (0, 0, 1)]), [(0, 1, 2), (0, 3, 1)])
    gltf.add_mesh_node(NORMAL=np.float32([(0, 2, 0), (0, 0, 0), (np.nan, 0, 0)]))
    folded, repaired = (item.meshes[0] for item in get_file_objects(gltf.save_and_load(tmp_path)))
    assert_allclose(folded.normals[folded.triangles], [[(0, 0, 1)] * 3, [(0, 1, 0)] * 3])
    assert_allclose(repaired.normals, [(0, 1, 0), (0, 0, 1), (0, 0, 1)])


def test_primitives_that_share_one_vertex_list_keep_only_their_own_vertices(tmp_path):
    gltf = GltfBuilder()
    points = np.concatenate([TRIANGLE + np.float32(index) for index in range(50)])
    shared = gltf.add_accessor(points)
    for index in range(50):
        gltf.add_mesh_node(shared, 3 * index + np.arange(3), NORMAL=shared)
    scene = gltf.save_and_load(tmp_path)
    assert_allclose(get_triangle_corners(scene).reshape(-1, 3), points)
    assert sum(len(item.meshes[0].positions) for item in get_file_objects(scene)) == len(points)


def test_draco_geometry_is_decoded(tmp_path):
    gltf = GltfBuilder(extensionsRequired=["KHR_draco_mesh_compression"])
    draco = {
        "bufferView": gltf.add_buffer_view(DracoPy.encode(2 * TRIANGLE, [[0, 1, 2]])),
        "attributes": {"POSITION": 0},
    }
    gltf.add_mesh_node(gltf.add_item("accessors", count=3, type="VEC3", componentType=5126))
    indices = gltf.add_item("accessors", count=3, type="SCALAR", componentType=5123)
    gltf.tree["meshes"][0]["primitives"][0] |= {"indices": indices, "extensions": {"KHR_draco_mesh_compression": draco}}
    assert_allclose(compute_area_vectors(gltf.save_and_load(tmp_path)), [(0, 0, 2)], atol=1e-3)


def test_each_gpu_instance_is_an_object_inside_its_node(tmp_path):
    gltf = GltfBuilder()
    attributes = {"TRANSLATION": gltf.add_accessor(np.float32([(1, 0, 0), (0, 1, 0)]))}
    gltf.add_item(
        "nodes", mesh=gltf.add_mesh(), scale=[2] * 3, extensions={"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    )
    assert_allclose(
        get_triangle_corners(gltf.save_and_load(tmp_path)), 2 * (TRIANGLE + np.array([[(1, 0, 0)], [(0, 1, 0)]]))
    )


def test_morph_weights_deform_the_mesh_and_node_weights_override_mesh_weights(tmp_path):
    gltf = GltfBuilder()
    mesh = gltf.add_item(
        "meshes", primitives=[gltf.create_primitive(targets=[{"POSITION": gltf.add_accessor(TRIANGLE)}])], weights=[1]
    )
    gltf.add_item("nodes", mesh=mesh)
    gltf.add_item("nodes", mesh=mesh, weights=[0.5])
    assert_allclose(get_triangle_corners(gltf.save_and_load(tmp_path)), [2 * TRIANGLE, 1.5 * TRIANGLE])


def test_a_skinned_mesh_follows_its_joints_and_not_its_node(tmp_path):
    gltf = GltfBuilder()
    joints = [gltf.add_item("nodes"), gltf.add_item("nodes", translation=[0, 0, 5])]
    inverse_binds = np.float32([np.eye(4)] * 2)
    inverse_binds[1, 3, 2] = -1
    skin = gltf.add_item("skins", joints=joints, inverseBindMatrices=gltf.add_accessor(inverse_binds))
    weights = np.float32([(1, 0, 0, 0), (0.5, 0.5, 0, 0), (0, 1, 0, 0)])
    mesh = gltf.add_mesh(JOINTS_0=np.uint8([(0, 1, 0, 0)] * 3), WEIGHTS_0=weights)
    gltf.add_item("nodes", mesh=mesh, skin=skin, translation=[9, 9, 9])
    assert_allclose(get_triangle_corners(gltf.save_and_load(tmp_path)), [[(0, 0, 0), (1, 0, 2), (0, 1, 4)]])


def test_material_properties_are_loaded_exactly(tmp_path):
    gltf = GltfBuilder()
    extensions = {"KHR_materials_unlit": {}, "KHR_materials_emissive_strength": {"emissiveStrength": 2}}
    settings = {"alphaMode": "MASK", "alphaCutoff": 0.3, "doubleSided": True, "emissiveFactor": [0.1, 0.2, 0.3]}
    surface = {"baseColorFactor": [0.001, 0.002, 0.5, 0.7]}
    gltf.add_mesh_node(
        material=gltf.add_item("materials", pbrMetallicRoughness=surface, extensions=extensions, **settings)
    )
    material = get_only_mesh(gltf.save_and_load(tmp_path)).material
    assert (material.colour, material.emissive) == ((0.001, 0.002, 0.5, 0.7), (0.2, 0.4, 0.6))
    assert (material.alpha_mode, material.alpha_cutoff, material.double_sided, material.unlit) == ("MASK", 0.3, 1, 1)


def test_a_texture_keeps_its_rows_and_sampler_and_sixteen_bit_grey_is_not_clipped(tmp_path):
    gltf = GltfBuilder()
    colour = gltf.add_texture(sampler=gltf.add_item("samplers", wrapS=33071, wrapT=33648, magFilter=9728))
    surface = {"baseColorTexture": {"index": colour}}
    emissive_info = {"index": gltf.add_texture(encode_png([[0x8000]], np.uint16))}
    gltf.add_mesh_node(
        material=gltf.add_item("materials", pbrMetallicRoughness=surface, emissiveTexture=emissive_info), TEXCOORD_0=UVS
    )
    material = get_only_mesh(gltf.save_and_load(tmp_path)).material
    assert material.colour_texture.pixels.tolist() == [[[255, 0, 0, 255]], [[0, 0, 255, 255]]]
    assert (material.colour_texture.wrap, material.colour_texture.use_nearest_filter) == (("clamp", "mirror"), True)
    assert material.emissive_texture.pixels.tolist() == [[[128, 128, 128, 255]]]


def test_each_texture_gets_its_own_uv_set_and_transform(tmp_path):
    gltf = GltfBuilder()
    transform = {"offset": [0.1, 0.2], "rotation": np.pi / 2, "scale": [2, 3]}
    material = add_textured_material(gltf, extensions={"KHR_texture_transform": transform})
    gltf.tree["materials"][material]["emissiveTexture"] = {"index": 0, "texCoord": 1}
    gltf.add_mesh_node(material=material, TEXCOORD_0=UVS, TEXCOORD_1=UVS / 2)
    mesh = get_only_mesh(gltf.save_and_load(tmp_path))
    assert_allclose(mesh.uvs, [(0.1, 0.8, 0, 1), (0.1, 2.8, 0.5, 1), (3.1, 0.8, 0, 0.5)], atol=1e-6)
    assert mesh.material.colour_texture is mesh.material.emissive_texture


@pytest.mark.parametrize(
    ("file_name", "uri"),
    [
        ("a ❤.bin", "a%20%E2%9D%A4.bin"),
        ("a ❤.bin", "a ❤.bin"),
        ("50%25.bin", "50%25.bin"),
        ("sub/a.bin", "sub\\a.bin"),
        ("a.bin", "C:\\Users\\artist\\A.BIN"),
        ("a.bin", None),
    ],
)
def test_buffer_uri_is_resolved_in_any_spelling(tmp_path, file_name, uri):
    gltf = GltfBuilder()
    gltf.add_mesh_node()
    path = gltf.save_file(tmp_path / "Szene ü.GLTF", uri or f"data:;base64,{base64.b64encode(gltf.data).decode()}")
    (tmp_path / "sub").mkdir()
    (tmp_path / "data.bin").rename(tmp_path / file_name)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    assert_allclose(get_triangle_corners(load_at_origin(path)), [TRIANGLE])


def test_ignored_features_are_logged_in_one_line(tmp_path, caplog):
    gltf = GltfBuilder(extensionsUsed=["KHR_materials_clearcoat", "KHR_materials_unlit"])
    gltf.add_mesh_node(material=gltf.add_item("materials", normalTexture={"index": 0}))
    gltf.add_mesh_node(mode=1)
    with caplog.at_level(logging.INFO, "viewer"):
        gltf.save_and_load(tmp_path)
    assert caplog.messages == ["scene.glb: ignored: KHR_materials_clearcoat, normal maps, points and lines."]


def test_extras_are_inherited_and_set_the_start_position_and_lighting(tmp_path):
    extras = {"stylevr_start": [1, 2, 3], "stylevr_lighting": {"towards_sun": [0, 1, 0], "ambient": 0.1}}
    gltf = GltfBuilder(scenes=[{"nodes": [1, 2], "extras": extras}])
    gltf.add_item(
        "nodes", children=[gltf.add_mesh_node()], extras={"stylevr_marked": 1, "stylevr_backdrop": True, "other": "x"}
    )
    gltf.add_item("nodes", mesh=0, extras="not a dictionary")
    scene = gltf.save_and_load(tmp_path, start=None)
    assert [(item.marked, item.is_backdrop) for item in get_file_objects(scene)] == [(True, True), (False, False)]
    assert_allclose(get_triangle_corners(scene)[0, 0], (-1, -2, -3))
    assert scene.lighting == Lighting(towards_sun=(0, 1, 0), ambient=0.1)


@pytest.mark.parametrize("scale", [[2, 2, 2], [-2, 3, 2]])
def test_spinning_node_rotates_its_children_about_its_local_y_axis(tmp_path, scale):
    gltf = GltfBuilder()
    tilt = Rotation.from_euler("x", 90, degrees=True)
    pose = {"translation": [4, 0, 0], "rotation": tilt.as_quat().tolist(), "scale": scale}
    gltf.add_item("nodes", children=[gltf.add_mesh_node()], extras={"stylevr_spin": 45}, **pose)
    scene = gltf.save_and_load(tmp_path, scale=0.5)
    after_two_seconds = scene.compute_object_transforms(scene.compute_group_transforms(2.0, (None, None)))[-1]
    assert_allclose((after_two_seconds @ (1, 0, 0, 1))[:3], 0.5 * np.add(tilt.apply((0, 0, -2)), (4, 0, 0)), atol=1e-9)
