"""One vertex array with all vertices and instances of a scene, in the attribute layout of shaders/scene.vert."""

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import pack_surface_id
from viewer.gl.objects import Buffer, VertexArray
from viewer.gl.task_queue import GlTaskQueue
from viewer.scene.data import Material, TextureData
from viewer.scene.mesh_instances import MIN_SOLID_ALPHA, MeshInstances


class SceneGeometry:
    """GL instance n is `instances[order[n]]`. `draw_ranges` has each one's index count, first index and base vertex."""

    def __init__(
        self,
        instances: MeshInstances,
        order: NDArray,
        texture_locations: dict[TextureData | None, tuple[int, int]],
        gl_tasks: GlTaskQueue,
    ) -> None:
        self.vertex_array: VertexArray = gl_tasks.create_resource(VertexArray)
        self._next_location = 0
        self._gl_tasks = gl_tasks
        for field in ("positions", "normals", "uvs", "colours"):
            self._add_attributes(
                np.concatenate([getattr(mesh, field) for mesh in instances.meshes]), is_per_instance=False
            )

        sizes = np.array([(len(mesh.positions), len(mesh.triangles)) for mesh in instances.meshes])
        base_vertices = (sizes[:, 0].cumsum() - sizes[:, 0])[instances.mesh_index]
        skinned_sizes = np.where(instances.is_skinned[:, None], sizes[instances.mesh_index], 0)
        first_vertices, first_triangles = (skinned_sizes.cumsum(0) - skinned_sizes).T  # in the skinning textures
        materials = np.array([_pack_material(mesh.material, texture_locations) for mesh in instances.meshes])[
            instances.mesh_index
        ]
        columns = [materials, pack_surface_id(instances.object_id, instances.transform_index), -1 - first_triangles]
        self._add_attributes(
            np.column_stack([instances.rest_from_mesh[:, :3].reshape(-1, 12), *columns])[order], is_per_instance=True
        )
        # An integer attribute, since these can exceed the precision of a float.
        skinned_vertex_offsets = gl_tasks.upload_buffer((first_vertices - base_vertices).astype(np.int32)[order])
        gl_tasks.run_task(self._set_attribute_format, skinned_vertex_offsets, 1, True, GL.GL_INT)

        # A mirrored instance uses a copy of the triangles with reversed winding, which avoids a state change.
        variants, variant_indices = np.unique(
            instances.mesh_index * 2 + compute_mirrored_mask(instances), return_inverse=True
        )
        triangles = [instances.meshes[key // 2].triangles[:, :: -1 if key % 2 else 1] for key in variants]
        indices = gl_tasks.upload_buffer(np.concatenate(triangles).astype(np.uint32, copy=False))
        gl_tasks.run_task(GL.glVertexArrayElementBuffer, self.vertex_array.name, indices.name)
        index_counts = np.array([variant_triangles.size for variant_triangles in triangles])
        self.draw_ranges = np.column_stack(
            [index_counts[variant_indices], (index_counts.cumsum() - index_counts)[variant_indices], base_vertices]
        )

    def _add_attributes(self, rows: NDArray, is_per_instance: bool) -> None:
        buffer = self._gl_tasks.upload_buffer(rows.astype(np.float32, copy=False))
        self._gl_tasks.run_task(self._set_attribute_format, buffer, rows.shape[1], is_per_instance, GL.GL_FLOAT)

    def _set_attribute_format(
        self, buffer: Buffer, column_count: int, is_per_instance: bool, component_type: int
    ) -> None:
        """Assigns the columns of `buffer` to the next attribute locations, four to each."""
        name = self.vertex_array.name
        binding = self._next_location
        GL.glVertexArrayVertexBuffer(name, binding, buffer.name, 0, 4 * column_count)
        GL.glVertexArrayBindingDivisor(name, binding, is_per_instance)
        for column in range(0, column_count, 4):
            attribute = name, self._next_location, min(4, column_count - column), component_type
            GL.glEnableVertexArrayAttrib(name, self._next_location)
            if component_type == GL.GL_INT:
                GL.glVertexArrayAttribIFormat(*attribute, 4 * column)
            else:
                GL.glVertexArrayAttribFormat(*attribute, False, 4 * column)
            GL.glVertexArrayAttribBinding(name, self._next_location, binding)
            self._next_location += 1


def compute_mirrored_mask(instances: MeshInstances) -> NDArray[np.bool_]:
    return np.linalg.det(instances.rest_from_mesh[:, :3, :3]) < 0


def _pack_material(
    material: Material, texture_locations: dict[TextureData | None, tuple[int, int]]
) -> tuple[float, ...]:
    cutoff = {"OPAQUE": -1.0, "MASK": material.alpha_cutoff, "BLEND": MIN_SOLID_ALPHA}[material.alpha_mode]
    occlusion = (
        texture_locations[material.occlusion_texture][1],
        material.occlusion_strength,
        material.occlusion_uv_set,
        0,
    )
    layers = texture_locations[material.colour_texture][1], texture_locations[material.emissive_texture][1]
    return (*material.colour, *material.emissive, cutoff, *occlusion, *layers)
