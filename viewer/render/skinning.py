"""Animates and skins a scene's meshes on the GPU, and caches the vertices for the most recently requested times."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import MAX_STEREO_HISTORIES, SceneSnapshot
from viewer.core.geometry import Eye, Matrix, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program, compute_linear_dispatch_size
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.view_source import Motion, MotionKind
from viewer.scene.animation import NODE_VALUE_COUNT, Rig, SkinningVertexData
from viewer.scene.data import Scene

TEXTURE_WIDTH = 1024  # as in shaders/skinned_vertices.glsl
_EXTRA_SLOT_COUNT = 4  # the rest pose, a job's time, and the history buffers that the job replaces
_MAX_RESERVED_BYTES = 128 << 20
_TRACK_DTYPE = np.dtype([("integer_fields", "i4", 6), ("period_s", "f4")])
_NODE_DTYPE = np.dtype([("matrix", "f4", (4, 4)), ("indices", "i4", 4)])


def compute_texture_size(count: int) -> Size:
    return Size(TEXTURE_WIDTH, -(-count // TEXTURE_WIDTH))


class SkinningPass:
    """The animated meshes are concatenated in object order. `gl_tasks` owns every GL object."""

    def __init__(self, scene: Scene, rig: Rig, gl_tasks: GlTaskQueue) -> None:
        self._programs = {
            name: gl_tasks.create_resource(Program, f"{name}.comp")
            for name in ("sample_animation", "joint_matrices", "skinning", "skinned_motion")
        }
        skins = {object_id: item.skin for object_id, item in enumerate(scene.objects) if item.skin}
        self._rigid_joint_indices: dict[int, int] = {}  # by object id
        data_offsets: dict[SkinningVertexData, int] = {}  # instances of a mesh share their vertex data
        mesh_rows = []  # the `Mesh` structs of shaders/skinning.comp
        rest_positions = []
        triangles = []
        self._vertex_count = 0
        value_count = 0
        joint_count = 0
        for object_id, skin in skins.items():
            item = scene.objects[object_id]
            if not skin.is_skinned:
                self._rigid_joint_indices[object_id] = joint_count
            for mesh in item.meshes:
                data = mesh.skinning
                assert data
                if data not in data_offsets:
                    data_offsets[data] = value_count
                    value_count += data.vertex_rows.size
                vertex_layout = data_offsets[data], data.influence_count, data.morph_count
                mesh_rows.append((self._vertex_count, *vertex_layout, joint_count, skin.morph_weight_offset))
                positions = mesh.positions @ item.rest_from_object[:3, :3].T + item.rest_from_object[:3, 3]
                rest_positions.append(positions.astype(np.float32))
                triangles.append(np.insert(mesh.triangles.astype(np.int32) + self._vertex_count, 3, object_id, axis=1))
                self._vertex_count += len(mesh.positions)
            joint_count += len(skin.nodes)
        self.triangle_count = sum(map(len, triangles))
        self._triangles = gl_tasks.create_resource(Texture, compute_texture_size(self.triangle_count), GL.GL_RGBA32I)
        gl_tasks.upload_texture(self._triangles, _pack_texels(np.concatenate(triangles)))
        self._rest_vertices = _pack_texels(np.insert(np.concatenate(rest_positions).view(np.int32), 3, 0, axis=1))
        self._slot_scope = gl_tasks.create_resource(ResourceScope)
        self._slots = OrderedDict[float, int]()
        # Reserve a slot for each eye of every style, so that no frame allocates. A huge rig grows on demand instead.
        max_slot_count = _MAX_RESERVED_BYTES // self._rest_vertices.nbytes - _EXTRA_SLOT_COUNT
        gl_tasks.run_task(self._allocate_slots, max(3, min(2 * MAX_STEREO_HISTORIES + 1, max_slot_count)))
        gl_tasks.upload_texture(self._vertices, self._rest_vertices)

        mesh_indices = np.arange(len(mesh_rows), dtype=np.int32).repeat(list(map(len, rest_positions)))
        self._meshes = gl_tasks.upload_buffer(np.array(mesh_rows, np.int32))
        self._mesh_indices = gl_tasks.upload_buffer(mesh_indices)
        self._vertex_data = gl_tasks.upload_buffer(np.concatenate([data.vertex_rows.ravel() for data in data_offsets]))
        self._values = gl_tasks.upload_buffer(rig.values)
        self._joint_matrices = gl_tasks.create_resource(Buffer, 64 * joint_count)
        self._tracks, self._keys = map(gl_tasks.upload_buffer, _pack_tracks(rig))
        value_offsets = len(rig.values) + NODE_VALUE_COUNT * np.arange(-len(rig.parents), 0)
        self._nodes = gl_tasks.upload_buffer(_pack_nodes(rig.fixed_transforms, rig.parents, value_offsets))
        inverse_bind_matrices = np.concatenate([skin.node_from_mesh for skin in skins.values()])
        joint_nodes = np.concatenate([skin.nodes for skin in skins.values()])
        self._joints = gl_tasks.upload_buffer(_pack_nodes(inverse_bind_matrices, joint_nodes, 0))

    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        current_slot, *slots = self._cache_poses(snapshot.time_s, *(other.time_s for other in earlier))
        return Motion(MotionKind.SKINNED, current_slot, dict(zip(earlier, slots, strict=True)), self._get_reads())

    def _get_reads(self) -> Resources:
        return {"skinned_vertices": self._vertices, "skinned_triangles": self._triangles}

    def _cache_poses(self, *times_s: float) -> list[int]:
        """Returns the cache slot of each time, and skins the meshes for any that is not cached."""
        if (time_count := len(set(times_s))) + _EXTRA_SLOT_COUNT > self._vertices.layers:
            self._allocate_slots(2 * time_count)
            self._vertices.write_pixels(self._rest_vertices)
        slots = self._slots
        for time_s in sorted(set(times_s), key=lambda key: key not in slots):  # cached times first: none is evicted
            if time_s not in slots:
                slots[time_s] = len(slots) + 1 if len(slots) + 1 < self._vertices.layers else slots.popitem(False)[1]
                self._skin_vertices(time_s, slots[time_s])
            slots.move_to_end(time_s)
        return [slots[time_s] for time_s in times_s]

    def compute_moved_points(
        self, depth_id: Texture, eye: Eye, from_s: float, to_s: float | None, points: Texture
    ) -> None:
        """Writes the world position at `to_s` (None: the rest pose) of each point that `depth_id` shows at `from_s`."""
        slots = self._cache_poses(from_s, to_s) if to_s is not None else (*self._cache_poses(from_s), 0)
        self._programs["skinned_motion"].dispatch(
            points.size,
            reads={"depth_id": depth_id, **self._get_reads()},
            writes={"points": points},
            world_from_image=eye.get_space_from_image(),
            slots=slots,
        )

    def read_moved_points(self, depth_id: Texture, eye: Eye, from_s: float, to_s: float | None) -> NDArray:
        """Returns `compute_moved_points` as (height, width, 4), top row first. Waits for the GPU."""
        with Texture(depth_id.size, GL.GL_RGBA32F) as points:
            self.compute_moved_points(depth_id, eye, from_s, to_s, points)
            return points.read_pixels()

    def read_object_transforms(self, time_s: float) -> dict[int, Matrix]:
        """Returns the world-from-object matrix of each rigidly animated object, by id. Waits for the GPU."""
        self._compute_joint_matrices(time_s)
        joint_matrices = self._joint_matrices.read_data(np.float32).reshape(-1, 4, 4)
        return {object_id: joint_matrices[joint_index] for object_id, joint_index in self._rigid_joint_indices.items()}

    def _allocate_slots(self, time_count: int) -> None:
        self._slot_scope.close()
        self._slots.clear()
        size = compute_texture_size(self._vertex_count)
        self._vertices: Texture = self._slot_scope.own(
            Texture(size, GL.GL_RGBA32I, layers=time_count + _EXTRA_SLOT_COUNT)
        )

    def _compute_joint_matrices(self, time_s: float) -> None:
        self._programs["sample_animation"].dispatch(
            compute_linear_dispatch_size(self._tracks.nbytes // _TRACK_DTYPE.itemsize),
            reads={"Tracks": self._tracks, "Keys": self._keys},
            writes={"Values": self._values},
            time_s=math.modf(time_s)[::-1],
        )
        self._programs["joint_matrices"].dispatch(
            compute_linear_dispatch_size(self._joints.nbytes // _NODE_DTYPE.itemsize),
            reads={"Nodes": self._nodes, "Joints": self._joints, "Values": self._values},
            writes={"JointMatrices": self._joint_matrices},
        )

    def _skin_vertices(self, time_s: float, slot: int) -> None:
        self._compute_joint_matrices(time_s)
        self._programs["skinning"].dispatch(
            self._vertices.size,
            reads={
                "Meshes": self._meshes,
                "VertexData": self._vertex_data,
                "Values": self._values,
                "JointMatrices": self._joint_matrices,
                "MeshIndices": self._mesh_indices,
            },
            writes={"skinned_vertices": self._vertices},
            slot=slot,
        )


def _pack_texels(texels: NDArray) -> NDArray:
    """Reshapes (n, 4) `texels` to an image, top row first, with texel 0 at the bottom left."""
    return np.pad(texels, ((0, -len(texels) % TEXTURE_WIDTH), (0, 0))).reshape(-1, TEXTURE_WIDTH, 4)[::-1]


def _pack_nodes(matrices: Matrix, parents: NDArray, value_offsets: NDArray | int) -> NDArray:
    """Returns the `Node` structs of shaders/joint_matrices.comp."""
    nodes = np.zeros(len(matrices), _NODE_DTYPE)
    nodes["matrix"] = matrices.mT
    nodes["indices"][:, 0] = parents
    nodes["indices"][:, 1] = value_offsets
    return nodes


def _pack_tracks(rig: Rig) -> tuple[NDArray, NDArray]:
    """Returns the track and keyframe buffers. Tracks with the same time and key arrays share one range."""
    tracks = np.zeros(len(rig.tracks), _TRACK_DTYPE)
    arrays = []
    offsets: dict[tuple[int, int], int] = {}
    value_count = 0
    for index, track in enumerate(rig.tracks):
        identity = id(track.times_s), id(track.keys)
        if identity not in offsets:
            offsets[identity] = value_count
            arrays += [track.times_s, track.keys]
            value_count += track.times_s.size + track.keys.size
        fields = (
            offsets[identity],
            len(track.times_s),
            track.component_count,
            track.interpolation,
            track.is_rotation,
            track.value_offset,
        )
        tracks[index] = fields, track.period_s
    return tracks, np.concatenate(arrays)
