"""The multisampled render target of a view, and the programs that resolve it."""

import itertools
from functools import cache, partial

from OpenGL import GL

from viewer.core.geometry import NEAR_M, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, Framebuffer, Texture
from viewer.gl.program import Program
from viewer.gl.task_queue import GlTaskQueue
from viewer.render.gbuffer import GBuffer
from viewer.render.history_layout import HISTORY_LAYOUT
from viewer.scene.data import LEFT_HAND_TRANSFORM, RIGHT_HAND_TRANSFORM


class MultisampleTarget(ResourceScope):
    def __init__(self, size: Size) -> None:
        self.size = size
        self._colour, self._surface_ids, self._depth = (
            self.own(Texture(size, format, samples=4))
            for format in (GL.GL_SRGB8_ALPHA8, GL.GL_R32F, GL.GL_DEPTH_COMPONENT32F)
        )
        self.shaded_framebuffer = self.own(Framebuffer([self._colour.name, self._surface_ids.name], self._depth.name))
        self.depth_and_id_framebuffer = self.own(Framebuffer([0, self._surface_ids.name], self._depth.name))
        self.reads: Resources = {"surface_id_samples": self._surface_ids, "depth_samples": self._depth}

    def resolve_into(
        self,
        program: Program,
        image: GBuffer,
        reads: Resources,
        writes: Resources,
        quad_list: Buffer | None = None,
        **uniforms: object,
    ) -> None:
        """`program` is from `ResolvePrograms`. No framebuffer may be bound: reading its attachments is undefined.

        With `quad_list`, the buffer of shaders/quads.glsl, it resolves only those quads.
        """
        program.dispatch(
            quad_list or self.size,
            reads={"colour_samples": self._colour, **self.reads, **reads},
            writes={"colour": image.colour, "depth_id": image.depth_id, **writes},
            **uniforms,
        )


class ResolvePrograms:
    """One scene's variants of shaders/resolve.comp. `has_non_rigid_motion` enables the skinning and video code."""

    def __init__(self, has_non_rigid_motion: bool, gl_tasks: GlTaskQueue) -> None:
        defines = {
            "LEFT_HAND_TRANSFORM": LEFT_HAND_TRANSFORM,
            "RIGHT_HAND_TRANSFORM": RIGHT_HAND_TRANSFORM,
            "NEAR_M": NEAR_M,
            "HAS_MOTION": has_non_rigid_motion,
        }
        self._gl_tasks = gl_tasks
        self._get_variant = cache(
            partial(gl_tasks.create_resource, Program, "resolve.comp", layouts=[HISTORY_LAYOUT], **defines)
        )
        self.unstyled: Program = self._get_variant(SHADED=True, STYLIZED=False, BLUR_EDGES=False, MIXED=0, LISTED=False)
        self._get_periphery_program = cache(
            partial(
                gl_tasks.create_resource,
                Program,
                "resolve_periphery.comp",
                layouts=[HISTORY_LAYOUT],
                **defines | {"HAS_MOTION": False, "BLUR_EDGES": True, "MIXED": 0},
            )
        )

    def get_styled_program(self, is_shaded: bool, lists_edges: bool, mix_mode: int) -> Program:
        return self._get_variant(SHADED=is_shaded, STYLIZED=True, BLUR_EDGES=lists_edges, MIXED=mix_mode, LISTED=False)

    def get_foveated_programs(self) -> tuple[Program, Program]:
        """For one opaque style: the periphery's program, and the one for the quads that it lists."""
        listed = self._get_variant(SHADED=False, STYLIZED=True, BLUR_EDGES=True, MIXED=0, LISTED=True)
        return self._get_periphery_program(), listed

    def compile_all(self) -> None:
        """Builds every variant in advance, so that no frame waits for the compiler."""
        for variant in itertools.product((False, True), (False, True), range(3)):
            self.get_styled_program(*variant)
        self.get_foveated_programs()
        self._gl_tasks.wait_for_programs()
