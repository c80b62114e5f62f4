"""Materials keep their colour, whether it is given by factors or by textures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.scene.gltf_files import (
    TRIANGLE,
    GltfBuilder,
    compute_area_vectors,
    encode_png,
    get_file_objects,
    get_only_mesh,
    load_at_origin,
)
from tests.scene.test_load_plain import OBJ_POINTS, POINTS, RGB_PROPERTIES, build_ply
from viewer.scene.formats.meshes import decode_srgb

SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"
TRANSMISSION = "KHR_materials_transmission"
SHEEN = "KHR_materials_sheen"
GOLD = (1, 0.75, 0.3)
BLACK_PIXEL = (0, 0, 0)
WHITE_PIXEL = (255, 255, 255)


def load_material(gltf, directory, **material):
    gltf.add_mesh_node(material=gltf.add_item("materials", **material), TEXCOORD_0=TRIANGLE[:, :2])
    return get_only_mesh(gltf.save_and_load(directory)).material


def add_texture(gltf, *pixels, **texture_info):
    return {"index": gltf.add_texture(encode_png([pixels])), **texture_info}


def get_texel_colours(material):
    """Returns linear RGBA for each texel in the first row, as the fragment shader computes it."""
    texels = decode_srgb(material.colour_texture.pixels[0] / 255) if material.colour_texture else np.ones((1, 4))
    return texels * material.colour


def blend_over(material, background):
    colours = get_texel_colours(material)
    assert material.alpha_mode == "BLEND"
    return colours[:, :3] * colours[:, 3:] + background * (1 - colours[:, 3:])


@pytest.mark.parametrize(
    ("diffuse", "specular", "expected"),
    [
        ((0, 0, 0), GOLD, GOLD),
        ((0, 0, 0), (0.9, 0.9, 0.9), (0.9, 0.9, 0.9)),
        ((0, 0, 0), (0.04, 0.04, 0.04), (0, 0, 0)),
        ((0.5, 0, 0), (0.04, 0.04, 0.04), (0.5, 0, 0)),
        ((0, 0.3, 0), (1, 1, 1), (0, 0.3, 0)),
    ],
    ids=["gold", "silver", "black plastic", "red plastic", "converted from Phong"],
)
def test_specular_glossiness_factors_give_the_visible_colour(tmp_path, diffuse, specular, expected):
    extension = {"diffuseFactor": [*diffuse, 1], "specularFactor": specular}
    material = load_material(GltfBuilder(), tmp_path, extensions={SPECULAR_GLOSSINESS: extension})
    assert material.colour == pytest.approx((*expected, 1))


def test_specular_glossiness_textures_separate_metal_from_dielectric_texels(tmp_path):
    gltf = GltfBuilder()
    extension = {
        "diffuseTexture": add_texture(gltf, (0, 0, 0, 255), (200, 10, 30, 77), (0, 0, 0, 255)),
        "specularGlossinessTexture": add_texture(gltf, (255, 225, 149, 9), (56, 56, 56, 9), (56, 56, 56, 9)),
    }
    material = load_material(gltf, tmp_path, extensions={SPECULAR_GLOSSINESS: extension})
    assert material.colour == (1, 1, 1, 1)
    assert material.colour_texture.pixels[0].tolist() == [[255, 225, 149, 255], [200, 10, 30, 77], [0, 0, 0, 255]]


def test_a_specular_texture_alone_supplies_the_colour_and_its_uv_transform(tmp_path):
    gltf = GltfBuilder()
    texture = add_texture(gltf, (255, 225, 149), extensions={"KHR_texture_transform": {"scale": [3, 1]}})
    extension = {"diffuseFactor": [0, 0, 0, 1], "specularGlossinessTexture": texture}
    material = load_material(gltf, tmp_path, extensions={SPECULAR_GLOSSINESS: extension})
    assert_allclose(get_texel_colours(material), [(*GOLD, 1)], atol=0.01)
    assert get_only_mesh(gltf.save_and_load(tmp_path)).uvs[:, 0].max() == 3


@pytest.mark.parametrize("is_textured", [False, True])
@pytest.mark.parametrize("pixel", [WHITE_PIXEL, (39, 39, 39), (243, 39, 39), (200, 230, 255)])
def test_glass_tints_a_white_background(tmp_path, pixel, is_textured):
    gltf = GltfBuilder()
    tint = decode_srgb(np.divide(pixel, 255)).tolist()
    surface = {"baseColorTexture": add_texture(gltf, pixel)} if is_textured else {"baseColorFactor": [*tint, 1]}
    extensions = {TRANSMISSION: {"transmissionFactor": 1}}
    material = load_material(gltf, tmp_path, pbrMetallicRoughness=surface, extensions=extensions)
    assert_allclose(blend_over(material, 1), [tint], atol=0.07)
    assert (blend_over(material, 1) - blend_over(material, 0)).min() > 0.7 * min(tint)


def test_transmission_and_metallic_textures_select_the_transparent_texels(tmp_path):
    gltf = GltfBuilder()
    surface = {"metallicRoughnessTexture": add_texture(gltf, BLACK_PIXEL, BLACK_PIXEL, (0, 0, 255))}
    glass = {"transmissionFactor": 1, "transmissionTexture": add_texture(gltf, (255, 0, 0), BLACK_PIXEL, (255, 0, 0))}
    material = load_material(gltf, tmp_path, pbrMetallicRoughness=surface, extensions={TRANSMISSION: glass})
    assert_allclose(blend_over(material, 0)[:, 0], [0.25, 1, 1], atol=0.01)


def test_volume_attenuation_tints_glass(tmp_path):
    volume = {"thicknessFactor": 0.1, "attenuationDistance": 0.1, "attenuationColor": [0.9, 0.6, 0.3]}
    extensions = {TRANSMISSION: {"transmissionFactor": 1}, "KHR_materials_volume": volume}
    assert_allclose(
        blend_over(load_material(GltfBuilder(), tmp_path, extensions=extensions), 1), [(0.9, 0.6, 0.3)], atol=0.01
    )


def test_sheen_colours_black_velvet_from_a_factor_or_a_texture(tmp_path):
    surface = {"baseColorFactor": [0, 0, 0, 1]}
    sheen = {"sheenColorFactor": [0, 0.216, 1], "sheenRoughnessFactor": 0.6}
    material = load_material(GltfBuilder(), tmp_path, pbrMetallicRoughness=surface, extensions={SHEEN: sheen})
    expected = (0, 0.054, 0.25, 1)
    assert material.colour == pytest.approx(expected)
    gltf = GltfBuilder()
    sheen |= {"sheenColorFactor": [1, 1, 1], "sheenColorTexture": add_texture(gltf, (0, 128, 255), BLACK_PIXEL)}
    material = load_material(gltf, tmp_path, pbrMetallicRoughness=surface, extensions={SHEEN: sheen})
    assert_allclose(get_texel_colours(material), [expected, (0, 0, 0, 1)], atol=0.003)


def test_a_texture_with_other_uvs_contributes_its_mean(tmp_path):
    gltf = GltfBuilder()
    surface = {"baseColorTexture": add_texture(gltf, BLACK_PIXEL, BLACK_PIXEL)}
    texture = add_texture(gltf, (0, 0, 255), BLACK_PIXEL, texCoord=1)
    sheen = {"sheenColorFactor": [1, 1, 1], "sheenRoughnessFactor": 0.6, "sheenColorTexture": texture}
    material = load_material(gltf, tmp_path, pbrMetallicRoughness=surface, extensions={SHEEN: sheen})
    assert_allclose(get_texel_colours(material), [(0, 0, 0.125, 1)] * 2, atol=0.003)


def test_materials_with_equal_inputs_share_one_baked_texture(tmp_path):
    gltf = GltfBuilder()
    sheen = {"sheenColorFactor": [1, 1, 1], "sheenColorTexture": add_texture(gltf, WHITE_PIXEL)}
    for _ in range(2):
        gltf.add_mesh_node(material=gltf.add_item("materials", extensions={SHEEN: sheen}))
    first, second = (item.meshes[0].material.colour_texture for item in get_file_objects(gltf.save_and_load(tmp_path)))
    assert first is not None and first is second


@pytest.mark.parametrize(
    ("obj_header", "mtl_header", "expected_unlit"),
    [
        ("", "# Created by Polycam", True),
        ("# Generated with Agisoft Metashape", "", True),
        ("# Blender v2.93 OBJ File: 'polycam.blend'", "", False),
        ("o Polycam", "", False),
    ],
)
def test_an_obj_from_scanning_software_is_unlit(tmp_path, obj_header, mtl_header, expected_unlit):
    (tmp_path / "scan.png").write_bytes(encode_png())
    (tmp_path / "scan.mtl").write_text(f"{mtl_header}\nnewmtl scan\nKd 1 1 1\nillum 1\nmap_Kd scan.png\n")
    (tmp_path / "scan.obj").write_text(f"{obj_header}\nmtllib scan.mtl\n{OBJ_POINTS}vt 0 0\nusemtl scan\nf 1/1 2/1 3/1")
    assert get_only_mesh(load_at_origin(tmp_path / "scan.obj")).material.unlit == expected_unlit


@pytest.mark.parametrize("has_colours", [False, True])
def test_gltf_and_ply_scans_are_unlit_only_if_they_have_colours(tmp_path, has_colours):
    gltf = GltfBuilder(asset={"version": "2.0", "generator": "Scaniverse 4.0"})
    gltf.add_mesh_node(**({"COLOR_0": TRIANGLE} if has_colours else {}))
    assert get_only_mesh(gltf.save_and_load(tmp_path)).material.unlit == has_colours
    colours = (
        {"points": [(*point, 9, 9, 9) for point in POINTS], "vertex_properties": RGB_PROPERTIES.format("uchar")}
        if has_colours
        else {}
    )
    (tmp_path / "scan.ply").write_bytes(build_ply(comment="Created by Polycam", **colours))
    assert get_only_mesh(load_at_origin(tmp_path / "scan.ply")).material.unlit == has_colours


@pytest.mark.parametrize("is_skinned", [False, True])
@pytest.mark.parametrize(("extension", "indices"), [("VRM", [0, 2, 1]), ("VRMC_vrm", [0, 1, 2])])
def test_a_vrm_avatar_faces_the_user(tmp_path, extension, indices, is_skinned):
    gltf = GltfBuilder(extensions={extension: {"meta": {}}}, extensionsRequired=[extension])
    skinning = {"JOINTS_0": np.zeros((3, 4), np.uint8), "WEIGHTS_0": np.float32([(1, 0, 0, 0)] * 3)}
    gltf.add_mesh_node(indices=indices, **skinning)
    if is_skinned:
        gltf.tree["nodes"][0]["skin"] = gltf.add_item("skins", joints=[gltf.add_item("nodes")])
    scene = load_at_origin(gltf.save_file(tmp_path / "avatar.vrm"))
    assert_allclose(compute_area_vectors(scene), [(0, 0, 0.5)], atol=1e-6)


def test_vrm0_mtoon_properties_override_the_gltf_fallback(tmp_path):
    gltf = GltfBuilder()
    properties = {
        "shader": "VRM/MToon",
        "floatProperties": {"_BlendMode": 1, "_Cutoff": 0.3, "_CullMode": 0},
        "vectorProperties": {"_Color": [1, 0.5, 0, 1], "_EmissionColor": [0, 0, 0, 1]},
        "textureProperties": {"_MainTex": gltf.add_texture(encode_png([[WHITE_PIXEL]]))},
    }
    gltf.tree["extensions"] = {"VRM": {"materialProperties": [properties]}}
    material = load_material(gltf, tmp_path, pbrMetallicRoughness={"baseColorFactor": [1, 0.5, 0, 1]})
    assert material.colour == pytest.approx((1, 0.214, 0, 1), abs=1e-3)
    assert material.colour_texture.pixels.tolist() == [[[255] * 4]]
    assert (material.alpha_mode, material.alpha_cutoff) == ("MASK", 0.3)
    assert material.double_sided and material.unlit


def test_mtoon_adds_emission_and_ignores_vertex_colours(tmp_path):
    gltf = GltfBuilder()
    material = gltf.add_item(
        "materials",
        pbrMetallicRoughness={"baseColorFactor": [0.5, 0, 0, 1]},
        emissiveFactor=[0, 0, 0.25],
        extensions={"VRMC_materials_mtoon": {"specVersion": "1.0"}},
    )
    gltf.add_mesh_node(material=material, COLOR_0=TRIANGLE)
    mesh = get_only_mesh(gltf.save_and_load(tmp_path))
    assert mesh.material.unlit
    assert_allclose(mesh.colours * mesh.material.colour, [(0.5, 0, 0.25, 1)] * 3)
