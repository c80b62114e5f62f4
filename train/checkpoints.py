"""Reads and writes checkpoint files, and upgrades those of earlier formats."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from viewer.core.errors import UserError

CHECKPOINT_FORMAT = 4


def serialise_checkpoint(checkpoint: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(checkpoint | {"format": CHECKPOINT_FORMAT}, buffer)
    return buffer.getvalue()


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, LookupError, pickle.UnpicklingError):
        checkpoint = None
    if not isinstance(checkpoint, dict) or not {"settings", "trainer"} <= checkpoint.keys():
        raise UserError(f"{path} is not a checkpoint of stylevr-train. Those are named NAME.training/checkpoint.pt.")
    if checkpoint.get("format", 1) > CHECKPOINT_FORMAT:
        raise UserError(f"{path} was written by a later release of StyleVR. Upgrade to read it.")
    if not isinstance(checkpoint.get("may_replace"), list):  # before 0.2.0 a flag, with no file digests
        checkpoint["may_replace"] = []
    # Format 3 added the first two settings, and format 4 the last.
    checkpoint["settings"] = {"memory": False, "follow_forms": 0.0, "motifs": 0.0} | checkpoint["settings"]
    return checkpoint if "format" in checkpoint else _upgrade_from_format_1(checkpoint)


def _upgrade_from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Drops the tuned recipe's optimiser and loss state: format 1 used a different optimiser and losses."""
    trainer_state = checkpoint["trainer"]
    upgraded_state = {name: trainer_state[name] for name in ("step", "history", "net")}
    if checkpoint["settings"]["recipe"] == "original":
        upgraded_state["optimiser"] = {"adam": trainer_state["optimiser"]["adam"], "soap": []}
    return checkpoint | {"trainer": upgraded_state}
