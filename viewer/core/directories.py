"""StyleVR's per-user directories. The environment variable STYLEVR_STATE relocates all of them."""

import os
from pathlib import Path

import platformdirs


def get_state_directory() -> Path:
    """Machine-specific state, such as tuning results. It holds no user data, so it is safe to delete."""
    return Path(os.environ.get("STYLEVR_STATE") or platformdirs.user_state_path("stylevr", appauthor=False))


def get_log_directory() -> Path:
    override = os.environ.get("STYLEVR_STATE")
    return Path(override, "log") if override else platformdirs.user_log_path("stylevr", appauthor=False)


def get_data_directory() -> Path:
    """User data: the styles trained from images, and the default canvases."""
    override = os.environ.get("STYLEVR_STATE")
    # Without `roaming`, this would equal the state directory on Windows.
    return Path(override, "data") if override else platformdirs.user_data_path("stylevr", appauthor=False, roaming=True)


def get_export_directory() -> Path:
    """The default destination of exported images and clips."""
    override = os.environ.get("STYLEVR_STATE")
    return Path(override, "shared") if override else platformdirs.user_pictures_path() / "StyleVR"


def get_cache_directory() -> Path:
    """Files that can be downloaded or generated again."""
    override = os.environ.get("STYLEVR_STATE")
    return Path(override, "cache") if override else platformdirs.user_cache_path("stylevr", appauthor=False)
