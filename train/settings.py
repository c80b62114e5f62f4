"""The settings that determine the result of a run. They are stored in checkpoints and in the style's TOML file."""

from dataclasses import asdict, dataclass
from typing import Any

from viewer.core.settings import DEFAULT_GRAIN, FINE_TUNE_STEP_COUNT

CONTENT_WEIGHT = 1e5
STYLE_WEIGHT = 1e10
# At --stroke-size 1 the style image is scaled to this area.
STYLE_PIXELS = 1024 * 768
# A rendered view's fourth channel is GREY plus grain of this strength, which fills 8 bits without clipping.
STORED_GRAIN = 0.16
GREY = 128


@dataclass(frozen=True)
class TrainingSettings:
    arch: str
    filters: tuple[int, ...]
    recipe: str
    loss_network: str
    content_weight: float
    style_weight: float
    pseudo_stereo_weight: float
    stroke_size: float
    keep_colours: float
    follow_forms: float
    motifs: float
    memory: bool
    grain: float
    steps: int
    batch: int
    crop: int
    learning_rate: float
    seed: int

    def build_style_keys(self, **notes: object) -> dict[str, Any]:
        """Returns these settings as keys of a style's TOML file, with `notes` added to its [training] table."""
        training = asdict(self) | notes
        return {"motifs": training.pop("motifs"), "training": training}


# Settings for live training, before `choose_stroke_settings` adjusts them. Small batches converge faster in the first
# seconds.
FINE_TUNE_SETTINGS = TrainingSettings(
    arch="fast",
    filters=(),
    recipe="tuned",
    loss_network="vgg16",
    content_weight=8e4,
    style_weight=1.3e10,
    pseudo_stereo_weight=0.0,
    stroke_size=1.0,
    keep_colours=0.0,
    follow_forms=0.0,
    motifs=1.0,
    memory=True,
    grain=DEFAULT_GRAIN,
    steps=FINE_TUNE_STEP_COUNT,
    batch=2,
    crop=128,
    learning_rate=1.7e-3,
    seed=0,
)
