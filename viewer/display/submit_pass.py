"""The pass that copies a finished eye into a runtime's colour and depth images. It needs no OpenXR."""

from OpenGL import GL

from viewer.core.geometry import FAR_M, NEAR_M, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Framebuffer, VertexArray
from viewer.gl.program import Program
from viewer.render.gbuffer import GBuffer


class SubmitPass(ResourceScope):
    """`colour` and `depth` are GL texture names. A `depth` of 0 submits none."""

    def __init__(self) -> None:
        self._program = self.own(Program("submit.vert", "submit.frag", NEAR_M=NEAR_M, FAR_M=FAR_M))
        self._framebuffer = self.own(Framebuffer())
        self._empty_vertex_array = self.own(VertexArray())
        GL.glNamedFramebufferDrawBuffer(self._framebuffer.name, GL.GL_COLOR_ATTACHMENT0)

    def can_render_to(self, colour: int, depth: int) -> bool:
        self._attach_textures(colour, depth)
        status = GL.glCheckNamedFramebufferStatus(self._framebuffer.name, GL.GL_FRAMEBUFFER)
        self._attach_textures(0, 0)
        return bool(status == GL.GL_FRAMEBUFFER_COMPLETE)

    def copy_image(self, image: GBuffer, colour: int, depth: int, size: Size) -> None:
        self._attach_textures(colour, depth)
        self._framebuffer.bind(size)
        self._program.use(reads={"colour": image.colour, "depth_id": image.depth_id})
        self._empty_vertex_array.bind()
        GL.glDisable(GL.GL_FRAMEBUFFER_SRGB)  # the pixels are already encoded; a runtime may have enabled this
        GL.glEnable(GL.GL_DEPTH_TEST)  # without the test no depth is written
        GL.glDepthFunc(GL.GL_ALWAYS)
        GL.glDepthMask(True)
        GL.glDrawArrays(GL.GL_TRIANGLES, 0, 3)
        GL.glDisable(GL.GL_DEPTH_TEST)
        # On Windows these are Direct3D textures, which must be detached before they are released.
        self._attach_textures(0, 0)
        GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, 0)

    def _attach_textures(self, colour: int, depth: int) -> None:
        GL.glNamedFramebufferTexture(self._framebuffer.name, GL.GL_COLOR_ATTACHMENT0, colour, 0)
        GL.glNamedFramebufferTexture(self._framebuffer.name, GL.GL_DEPTH_ATTACHMENT, depth, 0)
