"""Exports props as binary glTF: one node per prop and one primitive per material."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import trimesh
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from viewer.core.geometry import create_look_pose

from .bake import LightBaker, compute_normals
from .colours import Array
from .materials import MATERIALS, MaterialSpec
from .shapes import Part, Prop


def export_glb(
    scene_name: str,
    props: Sequence[Prop],
    material_specs: Mapping[str, MaterialSpec],
    prepare_primitive: Callable[[Sequence[Part]], tuple[Part, Array]],
    scene_extras: dict[str, Any],
    empties: Sequence[Prop],
) -> bytes:
    """`prepare_primitive` merges a prop's world-space parts of one material, and returns the result and its normals."""
    scene = trimesh.Scene()
    materials = {name: _create_material(name, spec) for name, spec in material_specs.items()}
    prop_indices = []
    for index, prop in enumerate(props):
        parts = prop.get_world_shape().parts
        for material in dict.fromkeys(part.material for part in parts):
            part, normals = prepare_primitive([part for part in parts if part.material == material])
            visual = TextureVisuals(
                part.uvs if material_specs[material].generate_texture else None, materials[material]
            )
            visual.vertex_attributes["color"] = np.round(
                255 * np.c_[part.colours.clip(0, 1), np.ones(len(normals))]
            ).astype("u1")
            rotation = create_look_pose(prop.position, prop.yaw_deg)[:3, :3]
            points = (part.points - prop.position) @ rotation
            mesh = trimesh.Trimesh(points, part.faces, vertex_normals=normals @ rotation, visual=visual, process=False)
            scene.add_geometry(mesh, geom_name=f"{prop.name} {material}")
            prop_indices.append(index)

    def regroup_nodes(tree: dict[str, Any]) -> None:
        """Merges trimesh's per-primitive nodes, and adds the unlit extension, which trimesh does not write."""
        meshes: list[dict[str, Any]] = [{"name": prop.name, "primitives": []} for prop in props]
        for prop_index, mesh in zip(prop_indices, tree["meshes"], strict=True):
            meshes[prop_index]["primitives"] += mesh["primitives"]
        tree["meshes"] = meshes
        tree["nodes"] = [_create_node(prop) | {"mesh": index} for index, prop in enumerate(props)]
        tree["nodes"] += map(_create_node, empties)
        tree["scenes"] = [{"name": scene_name, "nodes": list(range(len(tree["nodes"]))), "extras": scene_extras}]
        tree["extensionsUsed"] = ["KHR_materials_unlit"]
        for material in tree["materials"]:
            if material_specs[material["name"]].unlit:
                material["extensions"] = {"KHR_materials_unlit": {}}

    return trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=regroup_nodes)


def _create_node(prop: Prop) -> dict[str, Any]:
    half = np.radians(prop.yaw_deg) / 2
    node = {"name": prop.name, "translation": prop.position, "rotation": [0, np.sin(half), 0, np.cos(half)]}
    return node | ({"extras": prop.extras} if prop.extras else {})


def _create_material(name: str, material: MaterialSpec) -> PBRMaterial:
    texture = material.generate_texture and material.generate_texture()
    if texture:
        texture.format = "JPEG"
        texture.encoderinfo = {"quality": 86}
    return PBRMaterial(name, baseColorTexture=texture, metallicFactor=0.0, doubleSided=material.double_sided)


def bake_parts(parts: Sequence[Part], baker: LightBaker) -> tuple[Part, Array]:
    baked_parts = [baker.tessellate_plane(part) for part in parts if part.cell_m]
    if solids := [part for part in parts if not part.cell_m]:
        part, normals = compute_normals(merge_parts(solids))
        if not MATERIALS[part.material].unlit:
            light = baker.compute_light(part.points, normals)
            if MATERIALS[part.material].double_sided:
                light = np.maximum(light, baker.compute_light(part.points, -normals))
            part = replace(part, colours=part.colours * light)
        baked_parts.append((part, normals))
    return merge_parts([part for part, _ in baked_parts]), np.concatenate([normals for _, normals in baked_parts])


def merge_parts(parts: Sequence[Part]) -> Part:
    starts = np.cumsum([0, *(len(part.points) for part in parts)])
    return Part(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=False)]),
        np.concatenate([part.uvs for part in parts]),
        np.concatenate([part.colours for part in parts]),
        parts[0].material,
    )
