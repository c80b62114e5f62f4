"""Selects a glTF file's animation, and builds a Rig from it."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.core.geometry import Matrix, create_look_pose, create_pose_matrix, decompose_pose
from viewer.scene.animation import INTERPOLATIONS, NODE_VALUE_COUNT, Rig, Skin, Track
from viewer.scene.formats import limits
from viewer.scene.formats.gltf_document import Document, Json, count_values, read_numbers
from viewer.scene.formats.meshes import MAX_COORDINATE, InvalidSceneFile

# In the order of a node's values.
TRANSFORM_DEFAULTS = {"translation": (0.0, 0.0, 0.0), "rotation": (0.0, 0.0, 0.0, 1.0), "scale": (1.0, 1.0, 1.0)}
_OFFSETS = {"translation": 0, "rotation": 3, "scale": 7}
_SIZE_FIX_HINT = "Simplify it, or show its rest pose with --animation none."


class Channel(NamedTuple):
    animation: int
    sampler: Json


Channels = dict[tuple[int, str], Channel]  # by node and property


def select_channels(document: Document, requested: str | None, nodes: Collection[int]) -> Channels:
    """Returns the channels that target `nodes`. `requested` is an animation's name, "all", "none" or None (the first).

    If several channels have the same target, the first takes precedence.
    """
    animations = document.tree.get("animations") or []
    names = [str(animation.get("name") or ordinal) for ordinal, animation in enumerate(animations, 1)]
    if requested in names:
        selected = [names.index(requested)]
    elif requested in (None, "all", "none"):
        selected = list(range(len(names)))[: {None: 1, "all": None, "none": 0}[requested]]
    else:
        raise UserError(f"it has no animation {requested!r}. It has: {', '.join(names[:20]) or 'none'}.")
    if requested is None and len(names) > 1:
        document.source.log_info(f"playing {names[0]}. --animation also takes {', '.join(names[1:20])}, all or none.")
    channels: Channels = {}
    for index in selected:
        for channel in animations[index]["channels"]:
            node = channel["target"].get("node")
            path = channel["target"]["path"]
            if node is None or path not in (*TRANSFORM_DEFAULTS, "weights"):
                document.source.ignored_features.add("animation of properties other than transforms and morph weights")
            elif node in nodes:
                channels.setdefault((node, path), Channel(index, animations[index]["samplers"][channel["sampler"]]))
    return channels


def get_channel_accessors(channels: Channels) -> set[int]:
    return {channel.sampler[key] for channel in channels.values() for key in ("input", "output")}


def include_descendants(nodes: Iterable[int], parents: Mapping[int, int | None]) -> set[int]:
    subtree_nodes = set(nodes)
    subtree_nodes.update(
        index for index, parent in parents.items() if parent in subtree_nodes
    )  # `parents` is in pre-order
    return subtree_nodes


def check_animation_size(document: Document, meshes: Iterable[tuple[Json, Sequence[Json], int]]) -> None:
    """Checks the animation limits from accessor headers. `meshes` yields (node, primitives, instance count)."""
    total_vertex_count = total_joint_count = float_count = 0
    counted_primitives = set()
    for node, primitives, instance_count in meshes:
        joint_count = len(document.get_item("skins", node["skin"])["joints"]) if "skin" in node else 1
        limits.check_limit(joint_count, limits.MAX_SKIN_JOINTS, "joints in one skin", _SIZE_FIX_HINT)
        total_joint_count += instance_count * joint_count
        for primitive in primitives:
            attributes = primitive["attributes"]
            morph_count = len(primitive.get("targets", []))
            limits.check_limit(morph_count, limits.MAX_MORPH_TARGETS, "morph targets in one mesh", _SIZE_FIX_HINT)
            is_flat_shaded = "NORMAL" not in attributes and "indices" in primitive  # then every corner is a vertex
            accessor_index = primitive["indices"] if is_flat_shaded else attributes["POSITION"]
            vertex_count = abs(document.get_item("accessors", accessor_index)["count"])
            total_vertex_count += instance_count * vertex_count
            if id(primitive) not in counted_primitives:
                counted_primitives.add(id(primitive))
                joint_set_count = sum(key.startswith("JOINTS_") for key in attributes)
                float_count += vertex_count * (8 + 8 * joint_set_count + 6 * morph_count)
    limits.check_limit(total_vertex_count, limits.MAX_ANIMATED_VERTICES, "animated vertices", _SIZE_FIX_HINT)
    limits.check_limit(total_joint_count, limits.MAX_JOINTS, "animated joints", _SIZE_FIX_HINT)
    limits.check_limit(float_count, limits.MAX_ANIMATED_FLOATS, "floats of animated vertex data", _SIZE_FIX_HINT)


def check_keyframe_count(document: Document, channels: Channels) -> None:
    """Checks the size of the GPU's keyframe buffer from the accessors' headers."""
    pairs = {(sampler["input"], sampler["output"]) for _, sampler in channels.values()}
    count = sum(count_values(document.get_item("accessors", index)) for pair in pairs for index in pair)
    limits.check_limit(count, limits.MAX_KEYFRAME_FLOATS, "floats of keyframe data", _SIZE_FIX_HINT)


class RigBuilder:
    """Builds a Rig of only the nodes that skins depend on. The global transforms of `moving_nodes` can change."""

    def __init__(
        self,
        document: Document,
        parents: Mapping[int, int | None],
        moving_nodes: Collection[int],
        node_transforms: Mapping[int, Matrix],
    ) -> None:
        self._document = document
        self._parents = parents
        self._moving_nodes = moving_nodes
        self._node_transforms = node_transforms
        self._rig_indices: dict[int, int] = {}  # by glTF node index
        self._weights: dict[int, tuple[int, Sequence[float]]] = {}  # offset and rest weights, by glTF node index
        self._weight_count = 0

    def add_skin(self, joints: Sequence[int], node_from_mesh: Matrix, is_skinned: bool, weight_offset: int) -> Skin:
        """Adds `joints` and their moving ancestors to the rig."""
        for index in joints:
            while index not in self._rig_indices:
                self._rig_indices[index] = len(self._rig_indices)
                if (parent := self._parents[index]) is not None and parent in self._moving_nodes:
                    index = parent
        return Skin(np.array([self._rig_indices[index] for index in joints]), node_from_mesh, is_skinned, weight_offset)

    def allocate_weights(self, node: int, rest_weights: Sequence[float]) -> int:
        """Reserves rig values for the morph weights of `node`, and returns their offset."""
        offset = self._weight_count
        self._weights[node] = offset, rest_weights
        self._weight_count += len(rest_weights)
        return offset

    def build_rig(self, channels: Channels, spin_speeds: Mapping[int, float], arrays: Mapping[int, NDArray]) -> Rig:
        """`spin_speeds` are in degrees per second, by node index. `arrays` are the decoded accessors."""
        rig_indices = self._rig_indices
        rig_parents = []
        fixed_transforms = []
        values = [weight for _, rest_weights in self._weights.values() for weight in rest_weights]
        node_offsets = {
            index: self._weight_count + NODE_VALUE_COUNT * rig_index for index, rig_index in rig_indices.items()
        }
        for index in rig_indices:
            parent = self._parents[index]
            node = self._document.get_item("nodes", index)
            is_parent_moving = parent is not None and parent in self._moving_nodes
            rig_parents.append(rig_indices[parent] if parent is not None and is_parent_moving else -1)
            fixed_transforms.append(np.eye(4) if parent is None or is_parent_moving else self._node_transforms[parent])
            if index in spin_speeds or any((index, path) in channels for path in TRANSFORM_DEFAULTS):
                values += _read_trs_values(node)
            else:
                fixed_transforms[-1] = fixed_transforms[-1] @ compute_local_matrix(node)
                values += _read_trs_values({})
        keyframes = _read_keyframes(channels, arrays)
        periods_s: dict[int, float] = {}
        for animation, sampler in channels.values():
            periods_s[animation] = max(periods_s.get(animation, 1e-3), float(keyframes[sampler["input"]][-1]))
        tracks = []
        for index, speed in spin_speeds.items():
            if index in rig_indices and (index, "rotation") not in channels:
                offset = node_offsets[index] + _OFFSETS["rotation"]
                tracks.append(_create_spin_track(values[offset : offset + 4], speed, offset))
        for (index, path), (animation, sampler) in channels.items():
            if path == "weights" and index in self._weights:
                offset, rest_weights = self._weights[index]
                component_count = len(rest_weights)
            elif path != "weights" and index in rig_indices:
                offset = node_offsets[index] + _OFFSETS[path]
                component_count = len(TRANSFORM_DEFAULTS[path])
            else:
                continue
            is_rotation = path == "rotation"
            tracks.append(_create_track(sampler, keyframes, component_count, is_rotation, offset, periods_s[animation]))
        return Rig(np.array(rig_parents), np.array(fixed_transforms), np.array(values, np.float32), tuple(tracks))


def compute_local_matrix(node: Json) -> Matrix:
    if "matrix" in node:
        matrix = np.reshape(read_numbers(node, "matrix", (0.0,) * 16), (4, 4)).T
        return np.vstack([matrix[:3], (0, 0, 0, 1)])
    return compose_trs_matrix(*(read_numbers(node, key, default) for key, default in TRANSFORM_DEFAULTS.items()))


def compose_trs_matrix(translation: list[float], rotation: list[float], scale: list[float]) -> Matrix:
    return create_pose_matrix([*translation, *(rotation if any(rotation) else (0, 0, 0, 1))]) * (*scale, 1)


def _read_trs_values(node: Json) -> list[float]:
    if "matrix" not in node:
        return [value for key, default in TRANSFORM_DEFAULTS.items() for value in read_numbers(node, key, default)]
    matrix = compute_local_matrix(node)
    scale = np.linalg.norm(matrix[:3, :3], axis=0) * math.copysign(1, np.linalg.det(matrix))
    return [*decompose_pose(matrix / (*np.where(scale == 0, 1, scale), 1)), *scale]


def _read_keyframes(channels: Channels, arrays: Mapping[int, NDArray]) -> dict[int, NDArray[np.float32]]:
    """Returns each accessor of `channels` as a flat, validated array, which all of its tracks share."""
    keyframes = {
        index: np.ascontiguousarray(arrays[index], np.float32).ravel() for index in get_channel_accessors(channels)
    }
    time_indices = {sampler["input"] for _, sampler in channels.values()}
    for index, values in keyframes.items():
        if not len(values):
            raise InvalidSceneFile("an animation's keys do not match its times")
        if not (np.abs(values) < MAX_COORDINATE).all() or (index in time_indices and (np.diff(values) < 0).any()):
            raise InvalidSceneFile("an animation has non-finite or out-of-range keys, or times that go backwards")
    return keyframes


def _create_track(
    sampler: Json,
    keyframes: Mapping[int, NDArray],
    component_count: int,
    is_rotation: bool,
    value_offset: int,
    period_s: float,
) -> Track:
    times_s = keyframes[sampler["input"]]
    keys = keyframes[sampler["output"]]
    if (interpolation := sampler.get("interpolation", "LINEAR")) not in INTERPOLATIONS:
        raise InvalidSceneFile(f"an animation has the unknown interpolation {interpolation!r}")
    if len(keys) != len(times_s) * component_count * (3 if interpolation == "CUBICSPLINE" else 1):
        raise InvalidSceneFile("an animation's keys do not match its times")
    return Track(
        times_s, keys, component_count, INTERPOLATIONS.index(interpolation), is_rotation, value_offset, period_s
    )


def _create_spin_track(rotation: Sequence[float], degrees_per_s: float, value_offset: int) -> Track:
    """Returns one revolution about the local Y axis in quarter turns, starting from the quaternion `rotation`."""
    rest_matrix = compose_trs_matrix([0, 0, 0], list(rotation), [1, 1, 1])
    period_s = 360 / abs(degrees_per_s)
    step_deg = math.copysign(90, degrees_per_s)
    quaternions = [decompose_pose(rest_matrix @ create_look_pose((0, 0, 0), step_deg * step))[3:] for step in range(5)]
    keys = np.array(quaternions, np.float32).ravel()
    times_s = np.linspace(0, period_s, 5, dtype=np.float32)
    return Track(times_s, keys, 4, INTERPOLATIONS.index("LINEAR"), True, value_offset, period_s)
