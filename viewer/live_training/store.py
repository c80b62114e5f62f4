"""Reads an image style's training progress. All state is in its directory, so concurrent viewers agree."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from viewer.core.errors import UserError
from viewer.core.settings import FINE_TUNE_STEP_COUNT

STEPS_KEY = "stylevr.steps"  # in the net's metadata


def read_trained_step_count(model_path: Path) -> int:
    try:
        return int({entry.key: entry.value for entry in onnx.load(model_path).metadata_props}[STEPS_KEY])
    except FileNotFoundError:
        return 0
    except (DecodeError, KeyError, ValueError):
        raise UserError(f"{model_path} is damaged.\nDelete its directory, and the style is learnt again.") from None


def is_training_complete(model_path: Path, steps: int) -> bool:
    """Whether fine-tuning has finished, or has reached a target of `steps` that is below the full step count."""
    if model_path.with_suffix(".toml").exists() and model_path.exists():
        return True
    return steps <= min(read_trained_step_count(model_path), FINE_TUNE_STEP_COUNT - 1)
