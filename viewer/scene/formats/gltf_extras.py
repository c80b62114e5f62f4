"""Reads the `stylevr_*` settings in a glTF file's `extras` (custom properties in Blender)."""

from collections.abc import Collection

import numpy as np

from viewer.core.errors import UserError, format_key_suggestion
from viewer.core.geometry import Matrix
from viewer.scene.data import Lighting, Spin
from viewer.scene.formats.gltf_document import Json, read_numbers
from viewer.scene.formats.model import Point

NODE_KEYS = ("stylevr_marked", "stylevr_backdrop", "stylevr_spin", "stylevr_style", "stylevr_gallery")
SCENE_KEYS = ("stylevr_start", "stylevr_lighting")
LIGHTING_KEYS = ("towards_sun", "sun", "ambient")


def read_stylevr_extras(item: Json, valid_keys: Collection[str], owner_name: str) -> Json:
    extras = item.get("extras")
    if not isinstance(extras, dict):
        return {}
    settings = {key: value for key, value in extras.items() if key.lower().startswith("stylevr")}
    _check_keys(settings, valid_keys, owner_name)
    return settings


def read_flag(extras: Json, key: str, inherited: bool) -> bool:
    if extras.get(key, False) not in (True, False):
        raise UserError(f"{key} is {extras[key]!r}. It must be true or false.")
    return bool(extras.get(key, inherited))


def read_style(extras: Json, inherited: str | None) -> str | None:
    if not isinstance(extras.get("stylevr_style", ""), str):
        raise UserError(f'stylevr_style is {extras["stylevr_style"]!r:.80}. It must be a style\'s name, or "none".')
    return extras.get("stylevr_style", "").strip() or inherited


def read_gallery(extras: Json) -> tuple[float, float] | None:
    if "stylevr_gallery" not in extras:
        return None
    width, height = read_numbers(extras, "stylevr_gallery", (0.0, 0.0))
    if min(width, height) <= 0:
        raise UserError("stylevr_gallery must be a width and a height, both positive.")
    return width, height


def read_start(extras: Json) -> Point | None:
    return read_numbers(extras, "stylevr_start", (0.0, 0.0, 0.0)) if "stylevr_start" in extras else None


def read_lighting(extras: Json) -> Lighting | None:
    if (settings := extras.get("stylevr_lighting")) is None:
        return None
    if not isinstance(settings, dict):
        raise UserError(f"stylevr_lighting is {settings!r}. It must be an object with {', '.join(LIGHTING_KEYS)}.")
    _check_keys(settings, LIGHTING_KEYS, "stylevr_lighting")
    field_names = dict(zip(LIGHTING_KEYS, ("towards_sun", "sun_intensity", "ambient"), strict=True))
    lighting = Lighting(
        **{name: read_numbers(settings, key, getattr(Lighting, name)) for key, name in field_names.items()}
    )
    if not any(lighting.towards_sun) or min(lighting.sun_intensity, lighting.ambient) < 0:
        raise UserError("in stylevr_lighting, towards_sun must not be zero, and sun and ambient must not be negative.")
    return lighting


def create_spin(file_from_node: Matrix, degrees_per_s: float) -> Spin:
    """Returns a spin about the node's local Y axis, ignoring scale. A mirrored node spins in the opposite direction."""
    axes = file_from_node[:3, :3]
    up = axes[:, 1] / np.linalg.norm(axes[:, 1])
    back = np.cross(axes[:, 0], up)
    back /= np.linalg.norm(back)
    pivot = file_from_node.copy()
    pivot[:3, :3] = np.column_stack([np.cross(up, back), up, back])
    return Spin(pivot, degrees_per_s * float(np.sign(np.linalg.det(axes))))


def _check_keys(settings: Json, valid_keys: Collection[str], owner_name: str) -> None:
    for key in settings:
        if key not in valid_keys:
            raise UserError(f"{owner_name} has the unknown setting {key}. {format_key_suggestion(key, valid_keys)}")
