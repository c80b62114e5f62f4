"""The command-line settings of a viewer run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from viewer.core.frame import LocomotionMode, Target
from viewer.core.geometry import Axis

DEFAULT_GRAIN = 0.04
PROJECTIONS = ("360", "360-tb", "360-sbs", "180", "180-sbs", "180-tb")  # stereo: top-bottom, or side by side
FINE_TUNE_STEP_COUNT = 3000  # the total for a style that is trained from an image


@dataclass(frozen=True)
class Settings:
    scene: str = "test_room"
    extra_scenes: Sequence[str] = ()  # listed in the menu. The placement options apply only to `scene`
    scene_scale: float | None = None
    start: tuple[float, float, float] | None = None
    up: Axis | None = None
    heading_deg: float | None = None
    unlit: bool = False
    animation: str | None = None  # None selects the file's first animation
    projection: str | None = None  # for every photo and video; None detects it for each file
    locomotion_mode: LocomotionMode = "smooth"
    vignette: bool = True
    mark_patterns: Sequence[str] = ()
    style_overrides: Sequence[tuple[str, str]] = ()  # object name patterns, each with a style or "none"
    target: Target = "all"
    strength: float = 1.0
    canvas: Path | None = None  # the file that stores brush strokes
    use_default_canvas: bool = False  # without `canvas`, store strokes in the data directory
    tour_s: float | None = None
    export_directory: Path | None = None  # None selects the default export directory
    styles: Sequence[str] = ()
    style_steps: int | None = None  # training steps for a style image; None trains to completion
    backend: str = "auto"
    style_scale: float | None = None  # None derives it from the optics and the governor
    cadence: int | None = None  # None lets the governor choose
    grain: float = DEFAULT_GRAIN
    shape_cues: float | None = None  # None is 1 with the stabiliser, and 0 without
    motifs: float | None = None  # their strength; None is each style's own
    stabilise: bool = True
    start_disabled: bool = False

    def get_shape_cue_strength(self, stabilised: bool) -> float:
        return float(stabilised) if self.shape_cues is None else self.shape_cues
