"""Reads a glTF scene's node hierarchy into SceneObjects."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.core.frame import MAX_TRANSFORM_GROUPS
from viewer.core.geometry import Matrix
from viewer.scene.data import FIRST_SPIN_TRANSFORM, SKINNED_TRANSFORM, STATIC_TRANSFORM, Mesh, SceneObject, Spin
from viewer.scene.formats import gltf_animation, gltf_extras, limits
from viewer.scene.formats.gltf_animation import (
    TRANSFORM_DEFAULTS,
    Channels,
    RigBuilder,
    compose_trs_matrix,
    compute_local_matrix,
)
from viewer.scene.formats.gltf_document import SPLATS, Document, Json, get_extension, read_numbers
from viewer.scene.formats.gltf_lights import read_lights
from viewer.scene.formats.gltf_materials import MaterialCache
from viewer.scene.formats.gltf_meshes import count_triangles, get_primitive_accessors, read_primitive
from viewer.scene.formats.gltf_splats import read_gltf_splats
from viewer.scene.formats.meshes import MAX_COORDINATE, InvalidSceneFile
from viewer.scene.formats.model import Model, Point
from viewer.scene.formats.source import Source
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.formats.vrm import migrate_vrm0

MAX_SPINS = MAX_TRANSFORM_GROUPS - FIRST_SPIN_TRANSFORM  # further spins are animated by a rig
SPAWN_NAME_PATTERN = re.compile(r"(info)?(player)?(spawn|(?<=player)start|start(?=p))(point|position)?")


@dataclass(frozen=True)
class MeshVariant:
    """The inputs that determine a node's meshes. Nodes with equal variants share them."""

    mesh: int
    weights: tuple[float, ...]
    skin: int | None
    is_animated: bool = False
    has_animated_weights: bool = False


def read_gltf(source: Source, textures: TextureLoader) -> Model:
    document = Document(source)
    limits.check_limit(len(document.tree.get("nodes", [])), limits.MAX_OBJECTS, "nodes")
    scene = _get_default_scene(document)
    migrate_vrm0(document.tree, scene)
    extras = gltf_extras.read_stylevr_extras(scene, gltf_extras.SCENE_KEYS, "the scene")
    parents, hidden_nodes = _traverse_hierarchy(document, scene.get("nodes", []))
    nodes = {index: document.get_item("nodes", index) for index in parents if index not in hidden_nodes}
    if SPLATS in document.tree.get("extensionsUsed", []):
        node_objects, _ = _create_node_objects(document, parents, {})
        if splats := read_gltf_splats(document, {index: node_objects[index].rest_from_object for index in nodes}):
            return Model([], splats=splats)
    variants = {index: _get_mesh_variant(document, node) for index, node in nodes.items() if "mesh" in node}
    instancing = {
        index: get_extension(nodes[index], "EXT_mesh_gpu_instancing").get("attributes", {}) for index in variants
    }
    instance_counts = {index: _count_instances(document, attributes) for index, attributes in instancing.items()}
    primitives = _select_primitives(document, variants, instance_counts)
    channels = gltf_animation.select_channels(document, source.animation, parents)
    node_objects, spin_speeds = _create_node_objects(document, parents, channels)
    moving_nodes, animated_variants = _find_animated_nodes(document, parents, variants, channels, spin_speeds)
    try:
        animated_meshes = (
            (nodes[index], primitives[variants[index].mesh], instance_counts[index]) for index in animated_variants
        )
        gltf_animation.check_animation_size(document, animated_meshes)
        if animated_variants:
            gltf_animation.check_keyframe_count(document, channels)
    except UserError as error:
        if source.animation:
            raise
        source.log_warning(f"animation is disabled and the scene stands still, since {str(error).partition('. ')[0]}.")
        animated_variants = {}
    variants |= animated_variants

    materials = MaterialCache(document, textures)
    accessor_indices = {index for attributes in instancing.values() for index in attributes.values()}
    if animated_variants:
        accessor_indices |= gltf_animation.get_channel_accessors(channels)
    arrays = _decode_accessors(document, accessor_indices, variants.values(), primitives, materials)

    node_transforms = {index: item.rest_from_object for index, item in node_objects.items()}
    builder = RigBuilder(document, parents, moving_nodes, node_transforms)
    transform_indices, spins = _assign_transform_indices(parents, node_transforms, spin_speeds, animated_variants)
    meshes: dict[MeshVariant, tuple[Mesh, ...]] = {}
    objects = []
    for index, variant in variants.items():
        item = replace(node_objects[index], transform_index=transform_indices[index])
        joints = [index]
        inverse_binds: Matrix = np.eye(4)[None]
        joint_matrices = None
        if variant.skin is not None:
            joints, inverse_binds = _read_joints(document.get_item("skins", variant.skin), arrays)
            item = replace(item, rest_from_object=np.eye(4))
            joint_matrices = np.array([node_transforms[joint] for joint in joints]) @ inverse_binds
        if variant not in meshes:
            options = variant.weights, joint_matrices, variant.is_animated, variant.has_animated_weights
            meshes[variant] = tuple(
                read_primitive(item.name, primitive, arrays, materials.get_material(primitive), *options)
                for primitive in primitives[variant.mesh]
            )
        weight_offset = builder.allocate_weights(index, variant.weights) if variant.has_animated_weights else 0
        for instance_matrix in _read_instance_matrices(instancing[index], arrays):
            skin = None
            if variant.is_animated:
                skin = builder.add_skin(
                    joints, inverse_binds @ instance_matrix, variant.skin is not None, weight_offset
                )
            matrix = item.rest_from_object @ instance_matrix
            objects.append(replace(item, rest_from_object=matrix, meshes=meshes[variant], skin=skin))
    galleries = [
        node_objects[index]
        for index in nodes
        if node_objects[index].gallery_size and np.linalg.det(node_transforms[index])
    ]
    return Model(
        objects,
        spins,
        start_position=gltf_extras.read_start(extras),
        lighting=gltf_extras.read_lighting(extras),
        rig=builder.build_rig(channels, spin_speeds, arrays) if animated_variants else None,
        lights=read_lights(document, nodes, node_transforms),
        spawn_point=_find_spawn_point(document, node_objects),
        is_up_axis_specified=True,
        galleries=galleries[:1],
    )


def _decode_accessors(
    document: Document,
    accessor_indices: set[int],
    variants: Iterable[MeshVariant],
    primitives: dict[int, list[Json]],
    materials: MaterialCache,
) -> dict[int, NDArray]:
    """Decodes the accessors in `accessor_indices` and those that `variants` use. Returns arrays by index."""
    for variant in dict.fromkeys(variants):
        for primitive in primitives[variant.mesh]:
            # Before any geometry is decoded, so that an oversized texture is rejected early.
            materials.get_material(primitive)
            accessor_indices.update(get_primitive_accessors(primitive, variant.weights, variant.has_animated_weights))
        if variant.skin is not None and "inverseBindMatrices" in (skin := document.get_item("skins", variant.skin)):
            accessor_indices.add(skin["inverseBindMatrices"])
    return document.read_accessors(
        accessor_indices, [primitive for group in primitives.values() for primitive in group]
    )


def _find_animated_nodes(
    document: Document,
    parents: dict[int, int | None],
    variants: dict[int, MeshVariant],
    channels: Channels,
    spin_speeds: dict[int, float],
) -> tuple[set[int], dict[int, MeshVariant]]:
    """Returns the moving nodes, and by node index the variants that need a rig.

    No variant needs one if the only animation is up to `MAX_SPINS` spins that are not nested.
    """
    spinning_nodes = gltf_animation.include_descendants(spin_speeds, parents)
    moving_nodes = gltf_animation.include_descendants(
        [*spin_speeds, *(index for index, path in channels if path != "weights")], parents
    )
    animated_variants = {}
    for index, variant in variants.items():
        has_animated_weights = (index, "weights") in channels and bool(variant.weights)
        joints = [index] if variant.skin is None else document.get_item("skins", variant.skin)["joints"]
        if has_animated_weights or not moving_nodes.isdisjoint(joints):
            animated_variants[index] = replace(variant, is_animated=True, has_animated_weights=has_animated_weights)
    has_only_simple_spins = (
        not channels
        and len(spin_speeds) <= MAX_SPINS
        and not any(parents[index] in spinning_nodes for index in spin_speeds)
    )
    return moving_nodes, {} if has_only_simple_spins else animated_variants


def _assign_transform_indices(
    parents: dict[int, int | None],
    node_transforms: dict[int, Matrix],
    spin_speeds: dict[int, float],
    animated_variants: Collection[int],
) -> tuple[dict[int, int], list[Spin]]:
    """Returns each node's transform index, and the spins. A scene with a rig has no spins."""
    transform_indices: dict[int, int] = {}
    spins: list[Spin] = []
    for index, parent_index in parents.items():
        if index in animated_variants:
            transform_indices[index] = SKINNED_TRANSFORM
        elif animated_variants or parent_index is None:
            transform_indices[index] = STATIC_TRANSFORM
        else:
            transform_indices[index] = transform_indices[parent_index]
        if (
            index in spin_speeds
            and not animated_variants
            and transform_indices[index] == STATIC_TRANSFORM
            and len(spins) < MAX_SPINS
        ):
            transform_indices[index] = FIRST_SPIN_TRANSFORM + len(spins)
            spins.append(gltf_extras.create_spin(node_transforms[index], spin_speeds[index]))
    return transform_indices, spins


def _get_hubs_components(node: Json) -> Json:
    return get_extension(node, "MOZ_hubs_components") or get_extension(node, "HUBS_components")


def _find_spawn_point(document: Document, node_objects: dict[int, SceneObject]) -> Point | None:
    """Returns the position of the first spawn point: a Hubs waypoint, or a node with a spawn name and no mesh."""
    for index, item in node_objects.items():
        node = document.get_item("nodes", index)
        hubs = _get_hubs_components(node)
        has_spawn_name = "mesh" not in node and SPAWN_NAME_PATTERN.fullmatch(re.sub(r"[\W\d_]", "", item.name.lower()))
        if has_spawn_name or "spawn-point" in hubs or hubs.get("waypoint", {}).get("canBeSpawnPoint"):
            return tuple(item.rest_from_object[:3, 3].tolist())
    return None


def _get_default_scene(document: Document) -> Json:
    tree = document.tree
    if not tree.get("scenes"):
        children = {child for node in tree.get("nodes", []) for child in node.get("children", [])}
        return {"nodes": [index for index in range(len(tree.get("nodes", []))) if index not in children]}
    if len(tree["scenes"]) > 1:
        document.source.ignored_features.add("scenes other than the default one")
    return document.get_item("scenes", tree.get("scene", 0))


def _traverse_hierarchy(document: Document, roots: list[int]) -> tuple[dict[int, int | None], set[int]]:
    """Returns the parent index of every node under `roots`, in pre-order, and the hidden nodes."""
    parents: dict[int, int | None] = {}
    hidden_nodes: set[int] = set()
    stack: list[tuple[int, int | None]] = [(root, None) for root in reversed(roots)]
    while stack:
        index, parent_index = stack.pop()
        if index in parents:
            raise InvalidSceneFile(f"nodes[{index}] appears twice in the hierarchy")
        parents[index] = parent_index
        node = document.get_item("nodes", index)
        visibility = get_extension(node, "KHR_node_visibility") or _get_hubs_components(node).get("visible", {})
        if parent_index in hidden_nodes or not visibility.get("visible", True):
            hidden_nodes.add(index)
        stack += [(child, index) for child in reversed(node.get("children", []))]
    return parents, hidden_nodes


def _create_node_objects(
    document: Document, parents: dict[int, int | None], channels: Channels
) -> tuple[dict[int, SceneObject], dict[int, float]]:
    """Returns every node as an object in rest pose without meshes, and the spin speeds in degrees per second."""
    node_objects: dict[int, SceneObject] = {}
    spin_speeds = {}
    for index, parent_index in parents.items():
        node = document.get_item("nodes", index)
        mesh_name = document.get_item("meshes", node["mesh"]).get("name") if "mesh" in node else None
        name = str(node.get("name") or mesh_name or f"node {index}")
        parent = SceneObject("", np.eye(4)) if parent_index is None else node_objects[parent_index]
        ancestors = () if parent_index is None else (*parent.ancestors, parent.name)
        limits.check_limit(len(ancestors), limits.MAX_DEPTH, "levels of nodes or more", "Flatten the hierarchy.")
        if (index, "scale") in channels and min(map(abs, read_numbers(node, "scale", (1.0,) * 3))) < 1e-5:
            node = node | {"scale": [1, 1, 1]}  # the animation scales it up from zero
        matrix = parent.rest_from_object @ compute_local_matrix(node)
        if not (np.abs(matrix) < MAX_COORDINATE).all():
            raise InvalidSceneFile(f"the node {name} has a non-finite or out-of-range transform")

        extras = gltf_extras.read_stylevr_extras(node, gltf_extras.NODE_KEYS, f"the node {name}")
        if (speed := read_numbers(extras, "stylevr_spin", 0.0)) and np.linalg.det(matrix):
            spin_speeds[index] = speed
        is_marked = gltf_extras.read_flag(extras, "stylevr_marked", parent.marked)
        is_backdrop = gltf_extras.read_flag(extras, "stylevr_backdrop", parent.is_backdrop)
        style = gltf_extras.read_style(extras, parent.style)
        gallery_size = gltf_extras.read_gallery(extras)
        node_objects[index] = SceneObject(
            name, matrix, (), ancestors, STATIC_TRANSFORM, is_marked, is_backdrop, style, gallery_size
        )
    return node_objects, spin_speeds


def _get_mesh_variant(document: Document, node: Json) -> MeshVariant:
    mesh = document.get_item("meshes", node["mesh"])
    target_count = max((len(primitive.get("targets", [])) for primitive in mesh["primitives"]), default=0)
    weights = [*(node.get("weights") or mesh.get("weights", [])), *[0] * target_count][:target_count]
    return MeshVariant(node["mesh"], tuple(map(float, weights)), node.get("skin"))


def _count_instances(document: Document, instancing: Json) -> int:
    return max((abs(document.get_item("accessors", index)["count"]) for index in instancing.values()), default=1)


def _select_primitives(
    document: Document, variants: dict[int, MeshVariant], instance_counts: dict[int, int]
) -> dict[int, list[Json]]:
    """Returns each mesh's primitives that have triangles. Checks the object and triangle limits."""
    primitives = {}
    triangle_counts = {}
    mesh_indices = {index: variant.mesh for index, variant in variants.items()}
    for mesh in dict.fromkeys(mesh_indices.values()):
        all_primitives = document.get_item("meshes", mesh)["primitives"]
        counts = [count_triangles(document, primitive) for primitive in all_primitives]
        primitives[mesh] = [primitive for primitive, count in zip(all_primitives, counts, strict=True) if count]
        triangle_counts[mesh] = sum(counts)
    object_count = sum(instance_counts[index] * max(1, len(primitives[mesh])) for index, mesh in mesh_indices.items())
    limits.check_limit(object_count, limits.MAX_OBJECTS, "objects")
    triangle_count = sum(instance_counts[index] * triangle_counts[mesh] for index, mesh in mesh_indices.items())
    limits.check_limit(triangle_count, limits.MAX_TRIANGLES, "triangles")
    return primitives


def _read_joints(skin: Json, arrays: dict[int, NDArray]) -> tuple[list[int], Matrix]:
    """Returns the node indices of the joints of `skin`, and their inverse bind matrices."""
    joints = skin["joints"]
    if "inverseBindMatrices" not in skin:
        return joints, np.tile(np.eye(4), (len(joints), 1, 1))
    return joints, arrays[skin["inverseBindMatrices"]].reshape(-1, 4, 4).transpose(0, 2, 1)[: len(joints)]


def _read_instance_matrices(attributes: Json, arrays: dict[int, NDArray]) -> list[Matrix]:
    count = max((len(arrays[index]) for index in attributes.values()), default=1)
    columns = [
        arrays[attributes[key.upper()]].tolist() if key.upper() in attributes else [default] * count
        for key, default in TRANSFORM_DEFAULTS.items()
    ]
    return [compose_trs_matrix(*row) for row in zip(*columns, strict=True)]
