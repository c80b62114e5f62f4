"""Draws sorted splats from front to back, in slices of their order, and composites them over a sky and a ground."""

import ctypes
import math

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.geometry import NEAR_M, Eye, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer, Framebuffer, Texture, VertexArray
from viewer.gl.program import WORKGROUP_SIZE, Program, compute_linear_dispatch_size
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.splat_sorter import SplatOrder
from viewer.scene.data import Vector
from viewer.scene.splats.data import Splats, SplatScan

_MAX_COLOUR = 4.0  # trainers give faint splats colours above 1
_MIN_SCALE_M = 1e-7
_MIN_RESOLUTION = 0.35
_QUAD_BYTES = 24  # see shaders/splat_quads.glsl
_SPLAT_DTYPE = np.dtype(
    [("position", "f4", 3), ("colour", "u4"), ("log_scales", "f2", 3), ("opacity", "f2"), ("rotation", "i2", 4)]
)
_TRANSPARENT = (GL.GLfloat * 4)()


def pack_splats(splats: Splats) -> NDArray:
    """Returns the `Splat` structs of shaders/splat_project.comp."""
    records = np.empty(len(splats), _SPLAT_DTYPE)
    red, green, blue = (np.minimum(splats.colours, _MAX_COLOUR) * (1023 / _MAX_COLOUR) + 0.5).astype(np.uint32).T
    records["position"] = splats.positions
    records["colour"] = red | green << 10 | blue << 20
    records["log_scales"] = np.log(np.maximum(splats.scales, _MIN_SCALE_M))
    records["opacity"] = splats.opacities
    records["rotation"] = splats.rotations * 32767
    return records


class SplatTarget(ResourceScope):
    """Holds one view while it is drawn, which may take several frames, and `layer_count` finished views."""

    def __init__(self, size: Size, splat_count: int, layer_count: int = 1) -> None:
        self.size = size
        self.blended_colour = self.own(Texture(size, GL.GL_RGBA16F))
        self.framebuffer = self.own(Framebuffer([self.blended_colour.name]))
        self.views = self.own(Texture(size, GL.GL_RGBA16F, layers=layer_count))
        self.order_buffer = self.own(Buffer(4 * splat_count))
        self._uploaded_indices: NDArray | None = None

    def begin_view(self, eye: Eye, order: SplatOrder, fragment_budget: float) -> None:
        """Lowers the resolution to fit the budget. A scan with much overdraw has large splats, so it loses little.

        `fragment_budget` is for a million pixels, and grows with the image's side.
        """
        self.eye = eye
        excess = max(order.overdraw * math.sqrt(1e6 * math.prod(self.size)) / fragment_budget, 1.0)
        # Discrete steps keep the sharpness constant while the head moves a little.
        self.drawn_size = self.size.scale_by(max(2 ** -(round(4 * math.log2(excess)) / 8), _MIN_RESOLUTION))
        self.order = order
        if order.indices is not self._uploaded_indices:
            self._uploaded_indices = order.indices
            # `Buffer.write_data` would copy these megabytes once more.
            address = ctypes.c_void_p(order.indices.ctypes.data)
            GL.glNamedBufferSubData(self.order_buffer.name, 0, order.indices.nbytes, address)
        GL.glClearNamedFramebufferfv(self.framebuffer.name, GL.GL_COLOR, 0, _TRANSPARENT)


class SplatPass:
    """`gl_tasks` owns every GL object, and lets a worker thread construct this."""

    def __init__(self, scan: SplatScan, towards_sun: Vector, gl_tasks: GlTaskQueue) -> None:
        self._scan = scan
        self._towards_sun = np.divide(towards_sun, np.linalg.norm(towards_sun)).tolist()
        self.splat_count = count = len(scan.splats)
        self._splats = gl_tasks.upload_buffer(pack_splats(scan.splats))
        self._quads = gl_tasks.create_resource(Buffer, _QUAD_BYTES * count, 0)
        self._visible_indices = gl_tasks.create_resource(Buffer, 4 * count, 0)
        self._visible_masks = gl_tasks.create_resource(Buffer, 4 * _count_masks(count), 0)
        self._offsets = gl_tasks.create_resource(Buffer, 4 * _count_masks(count), 0)
        self._draw_command = gl_tasks.create_resource(Buffer, 16, 0)
        self._vertex_array = gl_tasks.create_resource(VertexArray)
        self._project_program = gl_tasks.create_resource(Program, "splat_project.comp", MAX_COLOUR=_MAX_COLOUR)
        self._offsets_program = gl_tasks.create_resource(Program, "splat_offsets.comp")
        self._compact_program = gl_tasks.create_resource(Program, "splat_compact.comp")
        self._draw_program = gl_tasks.create_resource(Program, "splat.vert", "splat.frag")
        self._composite_program = gl_tasks.create_resource(Program, "splat_composite.comp", NEAR_M=NEAR_M)

    def draw_slice(self, target: SplatTarget, start_fraction: float, stop_fraction: float) -> None:
        """Blends a slice of the sorted splats behind the earlier ones. The fractions are of the whole view's cost."""
        first_index = target.order.find_slice_boundary(start_fraction)
        if not (count := target.order.find_slice_boundary(stop_fraction) - first_index):
            return
        self._list_visible_quads(target, first_index, count)
        target.framebuffer.bind(target.drawn_size)
        self._vertex_array.bind()
        self._draw_program.use(
            {"Quads": self._quads, "VisibleIndices": self._visible_indices}, size_px=target.drawn_size
        )
        GL.glBindBuffer(GL.GL_DRAW_INDIRECT_BUFFER, self._draw_command.name)
        GL.glEnable(GL.GL_BLEND)
        GL.glBlendFunc(GL.GL_ONE_MINUS_DST_ALPHA, GL.GL_ONE)
        GL.glDrawArraysIndirect(GL.GL_TRIANGLES, ctypes.c_void_p(0))
        GL.glDisable(GL.GL_BLEND)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, 0)

    def composite_view(self, target: SplatTarget, layer: int = 0, proxy_depth: Texture | None = None) -> None:
        """Stores the view whose last slice has been drawn in `layer` of `target.views`."""
        enclosure_colour = self._scan.enclosure_colour
        self._composite_program.dispatch(
            target.size,
            reads={"splat_colour": target.blended_colour, "proxy_depth": proxy_depth or target.blended_colour},
            writes={"views": target.views},
            layer=layer,
            drawn_size=target.drawn_size,
            has_depth=proxy_depth is not None,
            world_from_image=target.eye.get_space_from_image(),
            towards_sun=self._towards_sun,
            ground_colour=self._scan.ground_colour,
            enclosure_colour=(*enclosure_colour, 1.0) if enclosure_colour else (0.0,) * 4,
        )

    def _list_visible_quads(self, target: SplatTarget, first_index: int, count: int) -> None:
        mask_count = _count_masks(count)
        GL.glClearNamedBufferData(self._visible_masks.name, GL.GL_R32UI, GL.GL_RED_INTEGER, GL.GL_UNSIGNED_INT, None)
        self._project_program.dispatch(
            compute_linear_dispatch_size(count),
            reads={"Splats": self._splats, "Order": target.order_buffer},
            writes={"Quads": self._quads, "VisibleMasks": self._visible_masks},
            first_index=first_index,
            splat_count=count,
            eye_from_world=np.linalg.inv(target.eye.pose),
            tangents=target.eye.fov,
            size_px=target.drawn_size,
            is_antialiased=self._scan.splats.is_antialiased,
        )
        self._offsets_program.dispatch(
            WORKGROUP_SIZE,
            reads={"VisibleMasks": self._visible_masks},
            writes={"Offsets": self._offsets, "DrawCommand": self._draw_command},
            mask_count=mask_count,
        )
        self._compact_program.dispatch(
            compute_linear_dispatch_size(mask_count),
            reads={"VisibleMasks": self._visible_masks, "Offsets": self._offsets},
            writes={"VisibleIndices": self._visible_indices},
            mask_count=mask_count,
        )


def _count_masks(splat_count: int) -> int:
    return -(-splat_count // 32)
