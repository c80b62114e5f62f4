"""The swapchains of both eyes, and the projection layer that submits them to the runtime."""

import ctypes
import logging
from collections.abc import Callable, Sequence
from typing import Any

import xr
from OpenGL import GL
from xr import raw_functions as raw

from viewer.core.errors import UserError
from viewer.core.geometry import FAR_M, NEAR_M, Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.openxr.results import check_result, get_error_name
from viewer.display.submit_pass import SubmitPass
from viewer.render.gbuffer import GBuffer

log = logging.getLogger(__name__)

# In order of preference. A runtime treats any non-sRGB format as linear, which would brighten encoded pixels.
_COLOUR_FORMATS: tuple[Any, ...] = (GL.GL_SRGB8_ALPHA8, GL.GL_SRGB8)
_DEPTH_FORMATS: tuple[Any, ...] = (
    GL.GL_DEPTH_COMPONENT32F,
    GL.GL_DEPTH24_STENCIL8,
    GL.GL_DEPTH_COMPONENT24,
    GL.GL_DEPTH32F_STENCIL8,
    GL.GL_DEPTH_COMPONENT16,
)
_IMAGE_TIMEOUT_NS = 10 * 10**9  # a compositor that holds an image for this long has hung


class Swapchain(ResourceScope):
    def __init__(self, session: xr.Session, size: Size, format: int, usage: xr.SwapchainUsageFlags) -> None:
        info = xr.SwapchainCreateInfo(
            usage_flags=usage | xr.SwapchainUsageFlags.SAMPLED_BIT,
            format=int(format),
            width=size.width,
            height=size.height,
            sample_count=1,
            face_count=1,
            array_size=1,
            mip_count=1,
        )
        self._handle = xr.create_swapchain(session, info)
        self.on_close(raw.xrDestroySwapchain, self._handle)
        self._textures = [
            image.image for image in xr.enumerate_swapchain_images(self._handle, xr.SwapchainImageOpenGLKHR)
        ]
        self.sub_image = xr.SwapchainSubImage(self._handle, xr.Rect2Di(xr.Offset2Di(0, 0), xr.Extent2Di(*size)))
        self._acquire_info = xr.SwapchainImageAcquireInfo()
        self._release_info = xr.SwapchainImageReleaseInfo()
        self._wait_info = xr.SwapchainImageWaitInfo(timeout=_IMAGE_TIMEOUT_NS)
        self._image_index = ctypes.c_uint32()

    def acquire_image(self) -> int:
        """Returns the GL name of a texture that may be written until `release_image`."""
        check_result(raw.xrAcquireSwapchainImage(self._handle, self._acquire_info, self._image_index))
        if check_result(raw.xrWaitSwapchainImage(self._handle, self._wait_info)) == xr.Result.TIMEOUT_EXPIRED:
            raise xr.SessionLostError
        return self._textures[self._image_index.value]

    def release_image(self) -> None:
        check_result(raw.xrReleaseSwapchainImage(self._handle, self._release_info))


class ProjectionLayer(ResourceScope):
    def __init__(self, reclaim_context: Callable[[], None]) -> None:
        self._reclaim_context = reclaim_context
        self._is_framebuffer_checked = False
        self._submit_pass = self.own(SubmitPass())
        self.on_close(reclaim_context)

    def allocate_swapchains(self, session: xr.Session, space: xr.Space, size: Size, with_depth: bool) -> None:
        self.size = size
        supported_formats = list(xr.enumerate_swapchain_formats(session))
        log.debug("Swapchain formats offered: %s", " ".join(f"{format:#x}" for format in supported_formats))
        colour_format = next((format for format in _COLOUR_FORMATS if format in supported_formats), None)
        if colour_format is None:
            raise UserError("The OpenXR runtime offers no sRGB images for OpenGL.\nUpdate it, or use SteamVR.")
        usage = xr.SwapchainUsageFlags
        self._colour_swapchains = [
            self.own(Swapchain(session, size, colour_format, usage.COLOR_ATTACHMENT_BIT)) for _ in "LR"
        ]
        self._depth_swapchains: list[Swapchain] = []
        self.format_description = f"{colour_format.name}, no depth"
        for format in (format for format in _DEPTH_FORMATS if with_depth and format in supported_formats):
            try:
                self._depth_swapchains = [
                    self.own(Swapchain(session, size, format, usage.DEPTH_STENCIL_ATTACHMENT_BIT)) for _ in "LR"
                ]
                self.format_description = f"{colour_format.name}, {format.name}"
                break
            except xr.XrException as error:  # SteamVR has listed formats that it cannot create
                self._reclaim_context()
                log.debug("No %s swapchain: %s", format.name, get_error_name(error))

        # The layer holds raw pointers to these structures, so they must be kept alive.
        self._depth_infos = [
            xr.CompositionLayerDepthInfoKHR(swapchain.sub_image, 0, 1, NEAR_M, FAR_M)
            for swapchain in self._depth_swapchains
        ]
        self._views = (xr.CompositionLayerProjectionView * 2)(
            *(xr.CompositionLayerProjectionView(sub_image=colour.sub_image) for colour in self._colour_swapchains)
        )
        for view, depth_info in zip(self._views, self._depth_infos, strict=False):
            view.next = ctypes.addressof(depth_info)
        self.projection = xr.CompositionLayerProjection(space=space, views=self._views)

    def copy_images(self, images: Sequence[GBuffer], views: Sequence[xr.View]) -> None:
        """Copies `images` into the swapchains, and records the pose and FOV in `views` that they were rendered with."""
        self._reclaim_context()
        for eye_index, image in enumerate(images):
            self._views[eye_index].pose = views[eye_index].pose
            self._views[eye_index].fov = views[eye_index].fov
            colour = self._colour_swapchains[eye_index].acquire_image()
            depth = self._depth_swapchains[eye_index].acquire_image() if self._depth_swapchains else 0
            self._reclaim_context()
            self._copy_image(image, colour, depth)
            self._reclaim_context()
            self._colour_swapchains[eye_index].release_image()
            if depth:
                self._depth_swapchains[eye_index].release_image()

    def _copy_image(self, image: GBuffer, colour: int, depth: int) -> None:
        # Otherwise a driver that cannot render to these images would display black without an error.
        if not (self._is_framebuffer_checked or self._submit_pass.can_render_to(colour, depth)):
            raise xr.SwapchainFormatUnsupportedError
        self._is_framebuffer_checked = True
        self._submit_pass.copy_image(image, colour, depth, self.size)
