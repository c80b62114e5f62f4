"""The interface between the frame loop and a headset, a window or an offscreen display."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from viewer.core.frame import Frame
from viewer.render.gbuffer import GBuffer


class MirrorOptions(NamedTuple):
    """What the desktop window displays."""

    is_single_view: bool = False  # a crop of the left eye instead of both eyes
    is_crop_only: bool = False  # no capture or video uses the full images, so only the crop is rendered


STEREO = MirrorOptions()


class Display(Protocol):
    """Used on one thread, with the GL context current. Each frame gets exactly one `present` before the next.

    Passes and displays leave blending, depth testing, culling, scissoring and GL_FRAMEBUFFER_SRGB off.
    """

    def iter_frames(self) -> Iterator[Frame]:
        """Yields each frame to render, at the display's rate, until the user or the runtime quits."""

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        """Displays `images`, ignoring alpha. Calls `on_drawn` after its GL commands and before it blocks."""

    def apply_haptic_feedback(self, hand_index: int, strength: float, duration_s: float) -> None:
        """Vibrates a controller, if there is one."""
