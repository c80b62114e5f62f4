"""The view source for a flat image or video frame."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL
from PIL import Image

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Eye, Fov, Matrix, Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.render.gbuffer import GBuffer
from viewer.render.multisample_target import MultisampleTarget
from viewer.render.view_source import NO_MOTION, HistoryKey, Motion, MotionKind

_FOCAL_PX = 10_000  # long, so that the grain has the same size everywhere in the image
_DEPTH_ID = np.array([1, 0], np.float32)  # a static surface at a depth of 1 m


class ImageSource(ResourceScope):
    """A plane that exactly fills the view of `eye`, which is the only view that it can draw."""

    draws_in_slices = False

    def __init__(self, size: Size) -> None:
        self._size = size
        half_width, half_height = (side / 2 / _FOCAL_PX for side in size)
        self.eye = Eye(np.eye(4), Fov(-half_width, half_width, -half_height, half_height))
        self._flow_field: Texture | None = None

    def set_image(self, pixels: NDArray[np.uint8]) -> None:
        """`pixels` is sRGB-encoded, with the shape (height, width, 3) and the top row first."""
        self._pixels = pixels

    def set_flow(self, offsets_uv: NDArray[np.float32], confidence: NDArray[np.float32]) -> None:
        """Sets each point's offset (right, down) to its position in the previous image, and the confidence in 0..1.

        Their resolution may differ from the image's, but must be the same at every call.
        """
        self._flow_field = self._flow_field or self.own(Texture(Size(*confidence.shape[::-1]), GL.GL_RGBA32F, layers=1))
        texels = np.zeros((*confidence.shape, 4), np.float32)
        texels[..., 0] = offsets_uv[..., 0]
        texels[..., 1] = -offsets_uv[..., 1]
        texels[..., 3] = 1 - confidence
        self._flow_field.write_pixels(texels)

    def get_snapshot(
        self, time_s: float, eyes: tuple[Eye, ...], grips: tuple[Matrix | None, Matrix | None] = (None, None)
    ) -> SceneSnapshot:
        return SceneSnapshot(time_s, eyes, np.eye(4)[None])

    def evaluate_motion(self, snapshot: SceneSnapshot, earlier: Sequence[SceneSnapshot] = ()) -> Motion:
        """Every snapshot in `earlier` must be that of the previous image."""
        if not (earlier and self._flow_field):
            return NO_MOTION
        return Motion(MotionKind.IMAGE_FLOW, earlier_slots=dict.fromkeys(earlier, 0), flow_field=self._flow_field)

    def draw_view(
        self, snapshot: SceneSnapshot, key: HistoryKey, rows: range, samples: MultisampleTarget, image: GBuffer
    ) -> None:
        if rows.stop == self._size.height:
            self.write_gbuffer(image)

    def write_gbuffer(self, image: GBuffer) -> None:
        image.colour.write_pixels(np.asarray(Image.fromarray(self._pixels).convert("RGBA")))
        GL.glClearTexImage(image.depth_id.name, 0, GL.GL_RG, GL.GL_FLOAT, _DEPTH_ID)
