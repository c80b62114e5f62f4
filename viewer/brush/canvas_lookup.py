"""Decides which canvas file a scene uses, and which of its rows belong to that scene."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from viewer.brush.canvas_format import CanvasData, DabRow, InvalidCanvas, SceneRow, read_canvas
from viewer.brush.canvas_space import SURFACE_TOLERANCE, get_scale, is_valid_row
from viewer.core.directories import get_data_directory
from viewer.core.settings import Settings
from viewer.io.outputs import compute_digest
from viewer.scene.data import Scene
from viewer.scene.files import get_scene_title
from viewer.scene.identity import (
    Fingerprint,
    find_nearest_objects,
    get_fingerprint,
    is_revision_of,
    transform_points,
)

log = logging.getLogger(__name__)

_KEY_PREFIX = "/"  # of format 2's scene keys. Format 1's are file names, which cannot contain it
_SAMPLED_STROKE_COUNT = 32
_MAX_SKY_DISTANCE = 100  # in dab radii: the smallest brush is 1°
_MAX_SCENE_DISTANCE = 100  # in standard deviations of the geometry


class SceneBinding:
    """The scene keys of a canvas that belong to `scene`, each with its translation to file coordinates."""

    def __init__(self, scene: Scene, data: CanvasData) -> None:
        self._scene = scene
        self.offsets = _match_scene_rows(scene, data)
        title = _get_title(scene)
        if title not in self.offsets and _accepts_format_1_rows(scene, data):
            self.offsets[title] = np.zeros(3)
        # New strokes are stored under `key`.
        keys = (key for key in self.offsets if key.startswith(_KEY_PREFIX))
        self.key = next(keys, _KEY_PREFIX + secrets.token_hex(8))
        self.offsets.setdefault(self.key, np.zeros(3))

    def select_dabs(self, data: CanvasData) -> list[DabRow]:
        undone = {row.stroke for row in data.undone if row.scene in self.offsets}
        return [row for row in data.dabs if row.scene in self.offsets and row.stroke not in undone]

    def build_scene_rows(self) -> list[SceneRow]:
        """Rows that bind the keys to the scene's current content and path."""
        description = _get_title(self._scene), _digest_path(self._scene), get_fingerprint(self._scene).to_json()
        return [SceneRow(key, *description, *offset.tolist()) for key, offset in self.offsets.items()]

    def is_recorded(self, data: CanvasData) -> bool:
        """Whether `data` already binds every key to this content, at this path and origin."""
        fingerprint = get_fingerprint(self._scene)
        recorded_keys = {
            row.scene
            for row, recorded, offset in _parse_scene_rows(data)
            if row.path_digest == _digest_path(self._scene)
            and fingerprint.is_same_content(recorded)
            and np.allclose(offset, self.offsets.get(row.scene, np.inf), rtol=0)
        }
        return recorded_keys >= self.offsets.keys()

    def list_other_scenes(self, data: CanvasData) -> list[str]:
        """The names of the other scenes that have strokes in `data`."""
        names = {row.scene: row.name for row in data.scenes}
        keys = {row.scene for row in data.dabs} - self.offsets.keys()
        return sorted({str(names.get(key, key)) for key in keys})


def find_canvas_path(settings: Settings, scene: Scene) -> Path | None:
    """The canvas named by --canvas, or else the default canvas that holds the scene's strokes, or else a new one."""
    if settings.canvas or not settings.use_default_canvas:
        return settings.canvas
    directory = get_data_directory() / "canvases"
    title = _get_title(scene)
    suffix = "" if scene.is_shipped else f"-{_digest_path(scene)}"
    own_path = directory / f"{title[:80]}{suffix}.canvas"  # the name that format 1 used
    own_data = _read_default_canvas(own_path)
    own_keys = {row.scene for row in own_data.dabs}
    if own_keys & SceneBinding(scene, own_data).offsets.keys():
        return own_path
    rescued_path = directory / "rescued.canvas"  # format 1's recovery file, which does not record its canvas
    other_paths = sorted(set(directory.glob("*.canvas")) - {own_path, rescued_path})
    for path in other_paths:
        if _match_scene_rows(scene, read_canvas(path, "scenes")):
            return path
    for path in other_paths:  # the scene may have moved before its canvas was migrated
        if path.name.startswith(f"{title[:80]}-"):
            data = read_canvas(path, "strokes")
            samples = _sample_format_1_dabs(scene, data)
            if not data.scenes and len(samples):
                if _are_on_surfaces(scene, samples):
                    return path
                log.info("Another scene named %s has strokes. If it is this one, add --canvas %s", title, path)
    return own_path


def report_rescued_canvas(scene: Scene) -> None:
    path = get_data_directory() / "canvases" / "rescued.canvas"
    data = read_canvas(path, "strokes")
    if not data.scenes and len(_sample_format_1_dabs(scene, data)):
        log.warning("An earlier version rescued strokes for %s. To see them, add --canvas %s", scene.name, path)


def _read_default_canvas(path: Path) -> CanvasData:
    """Renames the file if it is corrupt and no stroke is readable, so that new strokes can be saved."""
    data = read_canvas(path, "strokes")
    if isinstance(data.error, InvalidCanvas) and not read_canvas(path).dabs:
        with suppress(OSError):
            log.warning(
                "%s was damaged, and is now %s.", path, path.rename(path.with_suffix(f".{time.time_ns()}.damaged"))
            )
    return data


def _get_title(scene: Scene) -> str:
    """Also the scene's key in format 1."""
    return get_scene_title(next(iter(scene.files), Path(scene.name))).encode(errors="replace").decode()


def _digest_path(scene: Scene) -> str:
    """A canvas may be shared, so it does not hold the path itself."""
    if scene.is_shipped or not scene.files:
        return scene.name
    return compute_digest(bytes(next(iter(scene.files)).resolve()))[:8]


def _parse_scene_rows(data: CanvasData) -> Iterator[tuple[SceneRow, Fingerprint, NDArray]]:
    """Each valid row with its fingerprint and offset."""
    for row in data.scenes:
        with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
            offset = np.array([row.offset_x, row.offset_y, row.offset_z], float)
            if isinstance(row.scene, str) and np.isfinite(offset).all():
                yield row, Fingerprint.from_json(row.fingerprint), offset


def _match_scene_rows(scene: Scene, data: CanvasData) -> dict[str, NDArray]:
    """Offsets by key: of the rows with the scene's content, or else of those of which it is an in-place edit."""
    rows = list(_parse_scene_rows(data))
    if not rows:
        return {}
    fingerprint = get_fingerprint(scene)
    offsets = {
        row.scene: offset + fingerprint.centroid - recorded.centroid
        for row, recorded, offset in rows
        if fingerprint.is_same_content(recorded)
    }
    if offsets:
        return offsets
    path_digest = _digest_path(scene)
    latest = {row.scene: (recorded, offset) for row, recorded, offset in rows if row.path_digest == path_digest}
    return {key: offset for key, (recorded, offset) in latest.items() if is_revision_of(scene, recorded)}


def _sample_format_1_dabs(scene: Scene, data: CanvasData) -> NDArray:
    """(n, 4) starts and radii: the first dab of some of the format 1 strokes that have the scene's name."""
    title = _get_title(scene)
    first_rows = {row.stroke: row for row in reversed(data.dabs) if row.scene == title and row.style is not None}
    samples = [(row.x0, row.y0, row.z0, row.radius) for row in first_rows.values() if is_valid_row(row)]
    return np.array(samples[:: 1 + len(samples) // _SAMPLED_STROKE_COUNT], float).reshape(-1, 4)


def _accepts_format_1_rows(scene: Scene, data: CanvasData) -> bool:
    """Format 1 has only names. Once another scene has claimed the name, the strokes must also fit this geometry."""
    samples = _sample_format_1_dabs(scene, data)
    if not len(samples):
        return False
    if any(row.scene == _get_title(scene) for row in data.scenes):
        return _are_on_surfaces(scene, samples)
    fingerprint = get_fingerprint(scene)
    max_distances = _MAX_SCENE_DISTANCE * fingerprint.deviations.max() + _MAX_SKY_DISTANCE * samples[:, 3]
    return bool((np.linalg.norm(samples[:, :3] - fingerprint.centroid, axis=1) < max_distances).any())


def _are_on_surfaces(scene: Scene, samples: NDArray) -> bool:
    """Whether most of the sampled dabs start on the scene's geometry."""
    if not len(samples):
        return False
    points = transform_points(scene.rest_from_file, samples[:, :3])
    max_distances = SURFACE_TOLERANCE * get_scale(scene) * samples[:, 3]
    return bool((find_nearest_objects(scene.objects, points, max_distances) >= 0).mean() > 0.5)
