"""Converts a VRM 0.x document to the conventions of VRM 1.0, which are those of glTF."""

import numpy as np

from viewer.scene.formats.gltf_document import Json, get_extension, read_numbers
from viewer.scene.formats.meshes import decode_srgb

MTOON = "VRMC_materials_mtoon"
# Indexed by MToon's `_BlendMode`.
MTOON_ALPHA_MODES = ("OPAQUE", "MASK", "BLEND", "BLEND")
UNLIT_ALPHA_MODES = {
    "VRM/UnlitTexture": "OPAQUE",
    "VRM/UnlitCutout": "MASK",
    "VRM/UnlitTransparent": "BLEND",
    "VRM/UnlitTransparentZWrite": "BLEND",
}


def migrate_vrm0(tree: Json, scene: Json) -> None:
    """Modifies `tree` and its default `scene` in place. Does nothing unless `tree` is VRM 0.x."""
    if "VRM" not in (tree.get("extensions") or {}) or get_extension(tree, "VRMC_vrm"):
        return
    # A VRM 0.x avatar faces -Z, and a glTF asset faces +Z.
    tree["nodes"].append({"name": "VRM root", "rotation": [0, 1, 0, 0], "children": scene.get("nodes", [])})
    scene["nodes"] = [len(tree["nodes"]) - 1]
    all_properties = get_extension(tree, "VRM").get("materialProperties", [])
    for material, properties in zip(tree.get("materials", []), all_properties, strict=False):
        if properties.get("shader") in ("VRM/MToon", *UNLIT_ALPHA_MODES):
            _migrate_material(material, properties)


def _migrate_material(material: Json, properties: Json) -> None:
    """Overwrites the glTF fallback in `material` with the Unity shader `properties`, which are authoritative."""
    floats = properties.get("floatProperties", {})
    vectors = properties.get("vectorProperties", {})
    textures = properties.get("textureProperties", {})
    surface = material.setdefault("pbrMetallicRoughness", {})
    if "_Color" in vectors:
        surface["baseColorFactor"] = decode_srgb(np.array(read_numbers(vectors, "_Color", (1.0,) * 4))).tolist()
    if "_EmissionColor" in vectors:  # an HDR colour, which Unity stores as linear
        material["emissiveFactor"] = vectors["_EmissionColor"][:3]
    # Unity's V axis points up, and glTF's points down.
    offset_u, offset_v, scale_u, scale_v = read_numbers(vectors, "_MainTex", (0.0, 0.0, 1.0, 1.0))
    transform = {"offset": [offset_u, 1 - offset_v - scale_v], "scale": [scale_u, scale_v]}
    for container, key, name in (
        (surface, "baseColorTexture", "_MainTex"),
        (material, "emissiveTexture", "_EmissionMap"),
    ):
        if name in textures:
            container[key] = {"index": textures[name], "extensions": {"KHR_texture_transform": transform}}
    if properties["shader"] in UNLIT_ALPHA_MODES:
        material["alphaMode"] = UNLIT_ALPHA_MODES[properties["shader"]]
    elif "_BlendMode" in floats:
        material["alphaMode"] = MTOON_ALPHA_MODES[int(floats["_BlendMode"])]
    if "_Cutoff" in floats:
        material["alphaCutoff"] = floats["_Cutoff"]
    if "_CullMode" in floats:
        material["doubleSided"] = floats["_CullMode"] != 2  # 2 culls back faces
    material["extensions"] = {MTOON: {"specVersion": "1.0"}}
