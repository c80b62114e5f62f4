"""Groups mesh instances into a few multi-draw calls, so that Python time per frame is independent of scene size."""

import ctypes
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import MAX_TRANSFORM_GROUPS
from viewer.core.geometry import Matrix
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer
from viewer.gl.program import Program, compute_linear_dispatch_size
from viewer.gl.task_queue import GlTaskQueue
from viewer.gl.uniform_layout import UniformLayout
from viewer.render.geometry import SceneGeometry, compute_mirrored_mask
from viewer.render.lighting import LIGHT_LAYOUT
from viewer.render.textures import upload_textures
from viewer.scene.data import LEFT_HAND_TRANSFORM, RIGHT_HAND_TRANSFORM, STATIC_TRANSFORM, Material, Mesh, TextureData
from viewer.scene.mesh_instances import MIN_SOLID_ALPHA, MeshInstances, get_alpha_range

OPAQUE_ALPHA = 0.99  # a blended fragment with at least this alpha is drawn as opaque

VIEW_LAYOUT = UniformLayout(
    "View",
    clip_from_world="mat4",
    world_from_image="mat4",
    shadow_from_world="mat4[2]",  # to the clip space of the fine and the coarse shadow map
    shadow_texel_m="vec2",
    shadow_range_m="vec2",  # each map's range from the head; 0 if it covers the whole scene
    towards_sun="vec3",
    sun_intensity="float",
    head="vec3",
    ambient="float",
    transition_time="float",  # the time, in units of a touched object's transition duration
    target="int",
    pose_slot="int",
    exposure="float",
    hand_dark="vec4",  # sRGB-encoded; w is the weight of these two colours, which replace the style on the hands
    hand_light="vec4",
    splat_image_from_world="mat4[2]",  # this and the next are for shaders/splat_views.glsl
    splat_view_layer="int",
    group_transforms=f"mat4[{MAX_TRANSFORM_GROUPS}]",
)

# Blended instances need a call at each change of texture array. Beyond this count, the farthest are sorted by state.
_MAX_SORTED_BATCHES = 12
_RESORT_DISTANCE_M = 0.05
_MATERIAL_SAMPLERS = ("colour_textures", "emissive_textures", "occlusion_textures")
_COMMAND_BYTES = 20
_MAX_LISTS_PER_COMMAND = 5
_HALF_EXTENT_FACTOR = 0.501  # includes a margin for rounding
_UNBOUNDED_EXTENT_M = 1e20


class _Role(IntEnum):
    """How shaders/scene.frag treats alpha. shaders/scene_view.glsl has the same values.

    A blended mesh is drawn up to three times. BLEND_OPAQUE draws its opaque fragments with the opaque meshes, so that
    it occludes itself correctly. BLEND_COLOUR blends the other fragments. BLEND_DEPTH writes its depth and surface id.
    """

    OPAQUE = 0
    MASK = 1
    BLEND_OPAQUE = 2
    BLEND_COLOUR = 3
    BLEND_DEPTH = 4
    SHADOW = 5
    HAND = 6


class _DrawState(NamedTuple):
    """The state that is constant within a draw call. The order of the fields is the sort order of the calls."""

    role: int
    is_unlit: bool
    colour_array: int
    emissive_array: int
    occlusion_array: int
    culls_back_faces: bool
    is_skinned: bool
    is_shaded: bool


class _Bindings(NamedTuple):
    program: int
    colour_array: int
    emissive_array: int
    occlusion_array: int
    culls_back_faces: bool
    is_skinned: bool


class DrawCall(NamedTuple):
    bindings: _Bindings
    offset: ctypes.c_void_p
    command_count: int


class SceneBatches:
    """Each `*_batches` attribute is a list of draw calls; `hand_batches` has one list for each hand.

    `defines` are passed to every program. `gl_tasks` owns every GL object.
    """

    def __init__(self, instances: MeshInstances, defines: Mapping[str, float], gl_tasks: GlTaskQueue) -> None:
        self._defines = defines
        self._gl_tasks = gl_tasks
        textures = [texture for mesh in instances.meshes for texture in _get_textures(mesh.material) if texture]
        self._texture_locations = upload_textures(gl_tasks, textures)
        self._programs: dict[tuple, int] = {}
        min_alpha, max_alpha = np.array([get_alpha_range(mesh) for mesh in instances.meshes])[instances.mesh_index].T
        is_blended = min_alpha < OPAQUE_ALPHA

        order, starts, counts = _group_instances(instances, is_blended)
        first_instances = order[starts]
        self._geometry = SceneGeometry(instances, order, self._texture_locations, gl_tasks)
        ranges = self._geometry.draw_ranges[first_instances]
        self._commands = np.column_stack([ranges[:, 0], counts, ranges[:, 1:], starts]).astype(np.uint32)
        self._meshes = [instances.meshes[index] for index in instances.mesh_index[first_instances]]

        empty_commands = np.zeros_like(np.tile(self._commands, (_MAX_LISTS_PER_COMMAND, 1)))
        self._command_buffer = gl_tasks.upload_buffer(empty_commands)
        self._culled_command_buffer = gl_tasks.upload_buffer(empty_commands)
        self._fixed_command_count = 0  # the transparent commands follow these in the buffer
        self._cull_program = gl_tasks.create_resource(Program, "cull.comp", layouts=[VIEW_LAYOUT])
        self._box_buffer = gl_tasks.upload_buffer(_pack_bounding_boxes(instances, order, starts))

        # From here on, arrays are indexed by command.
        is_blended = is_blended[first_instances]
        max_alpha = max_alpha[first_instances]
        transform_indices = instances.transform_index[first_instances]
        is_masked = np.array([mesh.material.alpha_mode == "MASK" for mesh in self._meshes])
        opaque_roles = np.select([is_blended, is_masked], [_Role.BLEND_OPAQUE, _Role.MASK], _Role.OPAQUE)
        hand_masks = [transform_indices == LEFT_HAND_TRANSFORM, transform_indices == RIGHT_HAND_TRANSFORM]
        is_hand = hand_masks[0] | hand_masks[1]
        has_depth = max_alpha >= MIN_SOLID_ALPHA
        depth_roles = np.where(is_blended, _Role.BLEND_DEPTH, opaque_roles)
        casts_shadow = (transform_indices == STATIC_TRANSFORM) | instances.is_skinned[first_instances]
        casts_shadow &= ~instances.is_backdrop[first_instances] & has_depth & ~is_hand
        self.opaque_batches = self._build_batches((max_alpha >= OPAQUE_ALPHA) & ~is_hand, opaque_roles)
        self.hand_batches = [self._build_batches(mask, _Role.HAND) for mask in hand_masks]
        self.depth_and_id_batches = self._build_batches(has_depth & ~is_hand, depth_roles, is_shaded=False)
        self.transparent_depth_batches = self._build_batches(is_blended & has_depth, _Role.BLEND_DEPTH)
        self.shadow_batches = self._build_batches(casts_shadow, _Role.SHADOW, is_shaded=False)

        self._blend_commands = np.flatnonzero(is_blended)
        self._blend_bindings, self._blend_binding_indices = self._find_bindings(
            self._blend_commands, _Role.BLEND_COLOUR
        )
        self._blend_centres = instances.boxes[first_instances[is_blended]].mean(1)
        self._blend_transform_indices = transform_indices[is_blended]
        self._has_moving_blends = bool((self._blend_transform_indices != STATIC_TRANSFORM).any())
        self._last_sort_position = np.full(3, np.inf)
        self.transparent_batches: list[DrawCall] = []

    def sort_transparent_batches(self, head: NDArray, group_transforms: Matrix) -> None:
        """Sorts blended instances from far to near. Both eyes use this order, so that they agree."""
        if not self._blend_bindings:
            return
        if not self._has_moving_blends and abs(head - self._last_sort_position).max() < _RESORT_DISTANCE_M:
            return
        self._last_sort_position = head
        rest_heads = np.einsum("mi,mij->mj", head - group_transforms[:, :3, 3], group_transforms[:, :3, :3])
        offsets = self._blend_centres - rest_heads[self._blend_transform_indices]
        order = np.argsort(-np.einsum("ni,ni->n", offsets, offsets))
        binding_indices = self._blend_binding_indices
        starts, _ = _find_runs(binding_indices[order, None])
        if len(starts) > _MAX_SORTED_BATCHES:
            far_order = order[: starts[-_MAX_SORTED_BATCHES]]
            far_order[:] = far_order[np.argsort(binding_indices[far_order], kind="stable")]
        self.transparent_batches = self._upload_commands(
            self._blend_commands[order], self._blend_bindings, binding_indices[order]
        )

    def cull_to_band(self, view_buffer: Buffer, band: tuple[float, float]) -> None:
        """Frustum-culls the commands, and binds them for drawing. `band` is the bottom and top NDC y of the view."""
        self._cull_program.dispatch(
            compute_linear_dispatch_size(self._fixed_command_count + len(self._blend_commands)),
            reads={"View": view_buffer, "Commands": self._command_buffer, "Boxes": self._box_buffer},
            writes={"CulledCommands": self._culled_command_buffer},
            band=band,
        )
        self._geometry.vertex_array.bind()
        GL.glBindBuffer(GL.GL_DRAW_INDIRECT_BUFFER, self._culled_command_buffer.name)

    def bind_resources(self, reads: Resources) -> None:
        """Binds the resources that all batches share: everything but the material textures."""
        self._resource_bindings.bind_resources(reads, {})

    def draw_batches(
        self, batches: Sequence[DrawCall], include_rigid: bool = True, include_skinned: bool = False
    ) -> None:
        """Call after `cull_to_band` and `bind_resources`."""
        colour_unit, emissive_unit, occlusion_unit = map(self._resource_bindings.get_unit, _MATERIAL_SAMPLERS)
        current = _Bindings(0, 0, 0, 0, culls_back_faces=False, is_skinned=False)
        for bindings, offset, command_count in batches:
            if not (include_skinned if bindings.is_skinned else include_rigid):
                continue
            if bindings.program != current.program:
                GL.glUseProgram(bindings.program)
            if bindings.colour_array != current.colour_array:
                GL.glBindTextureUnit(colour_unit, bindings.colour_array)
            if bindings.emissive_array != current.emissive_array:
                GL.glBindTextureUnit(emissive_unit, bindings.emissive_array)
            if bindings.occlusion_array != current.occlusion_array:
                GL.glBindTextureUnit(occlusion_unit, bindings.occlusion_array)
            if bindings.culls_back_faces != current.culls_back_faces:
                (GL.glEnable if bindings.culls_back_faces else GL.glDisable)(GL.GL_CULL_FACE)
            current = bindings
            GL.glMultiDrawElementsIndirect(GL.GL_TRIANGLES, GL.GL_UNSIGNED_INT, offset, command_count, 0)
        if current.culls_back_faces:
            GL.glDisable(GL.GL_CULL_FACE)

    def _build_batches(self, mask: NDArray[np.bool_], role: NDArray | int, is_shaded: bool = True) -> list[DrawCall]:
        """Appends the commands selected by `mask` to the command buffer, sorted by state."""
        commands = np.flatnonzero(mask)
        bindings, binding_indices = self._find_bindings(commands, role, is_shaded)
        order = np.argsort(binding_indices, kind="stable")
        batches = self._upload_commands(commands[order], bindings, binding_indices[order])
        self._fixed_command_count += len(commands)
        return batches

    def _find_bindings(
        self, commands: NDArray, role: NDArray | int, is_shaded: bool = True
    ) -> tuple[list[_Bindings], NDArray]:
        """Returns the bindings of the distinct states in sorted order, and each command's index into that list."""
        roles = np.broadcast_to(role, len(self._meshes))
        states = [self._get_draw_state(self._meshes[command], int(roles[command]), is_shaded) for command in commands]
        state_indices = {state: index for index, state in enumerate(sorted(set(states)))}
        bindings = [_Bindings(self._get_program(state), *state[2:7]) for state in state_indices]
        return bindings, np.array([state_indices[state] for state in states], np.int16)

    def _get_draw_state(self, mesh: Mesh, role: int, is_shaded: bool) -> _DrawState:
        material = mesh.material
        colour, emissive, occlusion = (self._texture_locations[texture][0] for texture in _get_textures(material))
        is_unlit = material.unlit or role == _Role.BLEND_DEPTH or not is_shaded
        if is_unlit:
            emissive = occlusion = 0
        if not is_shaded and material.alpha_mode == "OPAQUE":
            colour = 0
        culls_back_faces = not material.double_sided and role != _Role.SHADOW  # both sides of a wall cast a shadow
        return _DrawState(role, is_unlit, colour, emissive, occlusion, culls_back_faces, bool(mesh.skinning), is_shaded)

    def _get_program(self, state: _DrawState) -> int:
        """Returns the GL name of the shader variant for `state`, and creates it on first use."""
        defines = {
            "ROLE": state.role,
            "UNLIT": state.is_unlit,
            "SHADED": state.is_shaded,
            "SKINNED": state.is_skinned,
            "HAS_COLOUR_TEXTURE": state.colour_array > 0,
            "HAS_EMISSIVE_TEXTURE": state.emissive_array > 0,
            "HAS_OCCLUSION_TEXTURE": state.occlusion_array > 0,
            "OPAQUE_ALPHA": OPAQUE_ALPHA,
            **self._defines,
        }
        if state.role == _Role.HAND:  # a hand would darken near a table
            defines["HAS_OCCLUSION_VOLUMES"] = False
        key = tuple(defines.values())
        if key not in self._programs:
            program = self._gl_tasks.create_resource(
                Program, "scene.vert", "scene.frag", layouts=[VIEW_LAYOUT, LIGHT_LAYOUT], **defines
            )
            self._programs[key] = program.name
            self._resource_bindings = program.bindings  # the same for every variant
        return self._programs[key]

    def _upload_commands(
        self, commands: NDArray, bindings: list[_Bindings], binding_indices: NDArray
    ) -> list[DrawCall]:
        """Writes `commands` after the fixed ones in the buffer. Returns a call for each run of equal bindings."""
        if not len(commands):
            return []
        first_command = self._fixed_command_count
        rows = self._commands.take(commands, 0)
        self._gl_tasks.run_task(self._command_buffer.write_data, rows, first_command * _COMMAND_BYTES)
        starts, counts = _find_runs(binding_indices[:, None])
        runs = zip(binding_indices[starts].tolist(), starts.tolist(), counts.tolist(), strict=True)
        return [
            DrawCall(bindings[index], ctypes.c_void_p((first_command + start) * _COMMAND_BYTES), count)
            for index, start, count in runs
        ]


def _get_textures(material: Material) -> tuple[TextureData | None, ...]:
    return material.colour_texture, material.emissive_texture, material.occlusion_texture


def _group_instances(instances: MeshInstances, is_blended: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Returns the order of the instances in the vertex array, and each draw command's start and count in that order."""
    # Instances of a mesh share a command, except blended ones, which are depth-sorted individually.
    blend_ids = np.where(is_blended, np.arange(1, len(is_blended) + 1), 0)
    is_mirrored = compute_mirrored_mask(instances)
    keys = np.column_stack(
        [instances.mesh_index, is_mirrored, instances.transform_index, instances.is_backdrop, blend_ids]
    )
    order = np.lexsort(keys.T)
    starts, counts = _find_runs(keys[order])
    # Small objects first and backdrops last approximates front-to-back order, so occluded pixels are not shaded.
    diagonals = np.linalg.norm(instances.boxes[:, 1] - instances.boxes[:, 0], axis=1)
    command_order = np.lexsort([diagonals[order[starts]], instances.is_backdrop[order[starts]]])
    return order, starts[command_order], counts[command_order]


def _pack_bounding_boxes(instances: MeshInstances, order: NDArray, starts: NDArray) -> NDArray:
    """Returns the `Box` structs of shaders/cull.comp: each command's bounds, at the index of its first instance."""
    starts = np.sort(starts)
    min_corners = np.minimum.reduceat(instances.boxes[order, 0], starts)
    max_corners = np.maximum.reduceat(instances.boxes[order, 1], starts)
    boxes = np.zeros((len(order), 8), np.float32)
    boxes[starts, :3] = (min_corners + max_corners) / 2
    boxes[starts, 3] = instances.transform_index[order[starts]]
    boxes[starts, 4:7] = (max_corners - min_corners) * _HALF_EXTENT_FACTOR
    boxes[instances.is_skinned[order], 4:7] = _UNBOUNDED_EXTENT_M  # animated meshes are never culled
    return boxes


def _find_runs(rows: NDArray) -> tuple[NDArray, NDArray]:
    """Returns the start index and the length of each run of equal rows."""
    boundaries = np.concatenate([[True], (rows[1:] != rows[:-1]).any(1), [True]]).nonzero()[0]
    return boundaries[:-1], boundaries[1:] - boundaries[:-1]
