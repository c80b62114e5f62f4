"""The comfort vignette. It masks peripheral vision, which is most sensitive to motion, during stick movement."""

import math
from collections.abc import Sequence

from viewer.core.frame import Frame
from viewer.core.resource_scope import ResourceScope
from viewer.gl.program import Program
from viewer.render.gbuffer import GBuffer

# The angle from the head's forward axis at which darkening starts, for amounts of 0 and 1.
_OPEN_DEG = 65.0
_CLOSED_DEG = 30.0
_FALLOFF_DEG = 18.0


class Vignette(ResourceScope):
    def __init__(self) -> None:
        self._program = self.own(Program("vignette.comp"))

    def draw_vignette(self, images: Sequence[GBuffer], frame: Frame, amount: float) -> None:
        if amount <= 1e-3:
            return
        start_deg = _OPEN_DEG + (_CLOSED_DEG - _OPEN_DEG) * amount
        cosines = [math.cos(math.radians(angle_deg)) for angle_deg in (start_deg + _FALLOFF_DEG, start_deg)]
        for image, eye in zip(images, frame.eyes, strict=True):
            head_from_image = frame.head.T @ eye.get_space_from_image()  # valid for directions only
            self._program.dispatch(
                image.colour.size,
                reads={},
                writes={"colour": image.colour},
                head_from_image=head_from_image,
                cosines=cosines,
            )
