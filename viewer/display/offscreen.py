"""A display without output: scripted input, simulated optics and the script's clock."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from viewer.core.frame import Frame, ScriptFrame
from viewer.core.geometry import Size
from viewer.display.optics import Optics
from viewer.render.gbuffer import GBuffer


class OffscreenDisplay:
    """Requires a current GL context, such as one from `create_headless_context`."""

    def __init__(self, optics: Optics, eye_size: Size | None, script: Iterable[ScriptFrame]) -> None:
        self._optics = optics.resize_eyes(eye_size)
        self._eye_size = eye_size or optics.eye_size
        self._script = script

    def iter_frames(self) -> Iterator[Frame]:
        for script_frame in self._script:
            frame = Frame(
                script_frame.time_s,
                script_frame.head,
                self._optics.compute_eyes(script_frame.head),
                self._eye_size,
                script_frame.hands,
            )
            yield replace(
                frame,
                recentred=script_frame.recentred,
                headset_removed=script_frame.headset_removed,
                keyboard_mouse=script_frame.keyboard_mouse,
            )

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        """Does nothing: captures and videos read the viewer's images directly."""

    def apply_haptic_feedback(self, hand_index: int, strength: float, duration_s: float) -> None:
        """Does nothing: there is no controller."""
