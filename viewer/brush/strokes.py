"""The brush strokes of one scene, in painting order."""

import itertools
import logging
import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.brush.canvas_file import CanvasFile
from viewer.brush.canvas_format import DabRow, UndoRow
from viewer.brush.canvas_lookup import SceneBinding
from viewer.brush.canvas_space import MAX_COORDINATE_M, CanvasSpace, is_valid_row
from viewer.brush.dab_grid import MAX_DAB_LENGTH_RADII, MAX_DAB_RADIUS_M, DabGrid
from viewer.core.frame import MAX_TRANSFORM_GROUPS, pack_surface_id, unpack_object_id
from viewer.scene.data import SKY, Scene

log = logging.getLogger(__name__)

MAX_DABS = 500_000
MAX_STYLES = 4096  # in one scene's strokes
ERASER = ""  # in place of a style name
_MIN_RADIUS_M = 1e-3
_NO_NORMAL = np.zeros(3)
# The last column of a bounding sphere: no later stroke reaches it; one does; none of its paint was visible in view.
_EXPOSED, _OVERLAPPED, _COVERED = range(3)


class StyleReference(NamedTuple):
    name: str
    style_id: str | None = None  # see viewer/inference/style_archive.py. If None, the style is resolved by name


class _Stroke(NamedTuple):
    stroke_id: int  # random, so that two viewers can share a canvas
    first_dab: int
    first_sphere: int
    is_clear: bool = False


class Strokes:
    def __init__(self, scene: Scene, file: CanvasFile) -> None:
        self.file = file
        self.grid = DabGrid()
        self.style_indices = {StyleReference(ERASER): 0}  # a dab stores the index
        self.revision = 0  # incremented whenever `bounding_spheres` changes
        self.skin_groups = _compute_skin_groups(scene)
        self._scene = scene
        self._transform_indices = np.array([item.transform_index for item in scene.objects])
        self._spheres = np.zeros((0, 7))
        self._first_sphere = 0
        self._strokes: list[_Stroke] = []
        self._is_stroke_open = False
        self._has_queued_scene_rows = False
        data = file.read_data(scene)
        self._binding = SceneBinding(scene, data)
        self._space = CanvasSpace(scene, self._binding.offsets)
        rows = self._binding.select_dabs(data)
        if rows and not self._binding.is_recorded(data):
            self._queue_scene_rows()
        if file.path and (names := self._binding.list_other_scenes(data)):
            message = "%s holds strokes for another scene: %.200s. They are kept, and show only in that scene."
            log.log(logging.INFO if rows else logging.WARNING, message, file.path, ", ".join(map(repr, names)))
        self._load_rows(rows)

    @property
    def bounding_spheres(self) -> NDArray:
        """One row for each finished stroke that may be visible: centre, radius, transform index, style index."""
        spheres = self._spheres[self._first_sphere :]
        return spheres[spheres[:, 6] != _COVERED, :6]

    @property
    def has_overlaps(self) -> bool:
        return bool(self._spheres[self._first_sphere :, 6].any())

    @property
    def is_full(self) -> bool:
        return self.grid.dab_count >= MAX_DABS or len(self.style_indices) >= MAX_STYLES

    def add_segment(
        self,
        style: StyleReference,
        object_id: int,
        start: NDArray,
        end: NDArray,
        radius_m: float,
        normal: NDArray = _NO_NORMAL,
    ) -> None:
        """Extends the open stroke, or begins one, on the object `object_id`. Vectors are in that object's rest space.

        Surfaces that face away from `normal` are not painted.
        """
        if self.is_full or not np.abs([start, end]).max() < MAX_COORDINATE_M / 2:
            return
        if not self._is_stroke_open:
            self._begin_stroke(is_clear=False)
            self._is_stroke_open = True
        radius_m = min(max(radius_m, _MIN_RADIUS_M), MAX_DAB_RADIUS_M)
        points = np.linspace(start, end, int(np.linalg.norm(end - start) / (MAX_DAB_LENGTH_RADII * radius_m)) + 2)
        count = len(points) - 1
        geometry = np.column_stack([points[:-1], np.full(count, radius_m), points[1:], np.tile(normal, (count, 1))])
        self.grid.add_dabs(self._pack_dabs(geometry, [style] * count, np.full(count, object_id)))
        is_sky = object_id == SKY
        anchor = "" if is_sky else self._scene.objects[object_id].name.encode(errors="replace").decode()
        header = self._binding.key, self._strokes[-1].stroke_id, style.name.encode(errors="replace").decode(), anchor
        for values in self._space.encode_dabs(geometry, self._binding.key, is_sky).tolist():
            row = (*header, *values[:7], style.style_id, "sky" if is_sky else "mesh", *values[7:])
            self.file.queue_rows([DabRow._make(row)])

    def end_stroke(self) -> None:
        """Ends the open stroke."""
        if not self._is_stroke_open:
            return
        self._is_stroke_open = False
        dabs = self.grid.dabs[self._strokes[-1].first_dab : self.grid.dab_count]
        new_spheres, _ = _compute_bounding_spheres(dabs, np.zeros(len(dabs), int))
        spheres = self._spheres
        for sphere in new_spheres:
            is_reached = np.linalg.norm(spheres[:, :3] - sphere[:3], axis=1) < spheres[:, 3] + sphere[3]
            spheres[is_reached & (spheres[:, 5] != sphere[5]) & (spheres[:, 6] == _EXPOSED), 6] = _OVERLAPPED
        self._spheres = np.vstack([spheres, new_spheres[new_spheres[:, 5] > 0]])
        self._apply_last_clear()

    def undo_stroke(self) -> bool:
        """Returns whether there was a stroke or a clear to undo."""
        self.end_stroke()
        if not self._strokes:
            return False
        last = self._strokes.pop()
        self.grid.truncate_dabs(last.first_dab)
        self._queue_scene_rows()
        self.file.queue_rows([UndoRow(self._binding.key, last.stroke_id)])
        self._spheres = self._spheres[: last.first_sphere]
        self._spheres[:, 6] = np.minimum(self._spheres[:, 6], _OVERLAPPED)
        self._apply_last_clear()
        return True

    def clear_strokes(self) -> None:
        """Hides all strokes. It can be undone."""
        self.end_stroke()
        if self._strokes and not self._strokes[-1].is_clear:
            self._begin_stroke(is_clear=True)
            row = (self._binding.key, self._strokes[-1].stroke_id, None, "", *[0.0] * 7, None, "mesh", 0.0, 0.0, 0.0)
            self.file.queue_rows([DabRow._make(row)])
            self._apply_last_clear()

    def update_coverage(self, is_style_visible: NDArray, image_from_rest: NDArray) -> None:
        """Removes overlapped strokes from `bounding_spheres` if a view showed none of their style; restores the others.

        `is_style_visible` is indexed by style. `image_from_rest` is the view's matrix for each transform index.
        """
        spheres = self._spheres[self._first_sphere :]
        is_visible = is_style_visible[spheres[:, 5].astype(int)]
        restored = np.flatnonzero(is_visible & (spheres[:, 6] == _COVERED))
        covered = np.flatnonzero(~is_visible & (spheres[:, 6] == _OVERLAPPED))
        matrices = image_from_rest[spheres[covered, 4].astype(int), :3]
        projected = np.einsum("nij,nj->ni", matrices[..., :3], spheres[covered, :3]) + matrices[..., 3]
        covered = covered[((projected[:, :2] > 0) & (projected[:, :2] < projected[:, 2:])).all(1)]
        spheres[restored, 6] = _OVERLAPPED
        spheres[covered, 6] = _COVERED
        if len(restored) or len(covered):
            self.revision += 1

    def _begin_stroke(self, is_clear: bool) -> None:
        self._queue_scene_rows()
        self._strokes.append(_Stroke(secrets.randbits(63), self.grid.dab_count, len(self._spheres), is_clear))

    def _queue_scene_rows(self) -> None:
        if not self._has_queued_scene_rows:
            self._has_queued_scene_rows = True
            self.file.queue_rows([*self._binding.build_scene_rows()])

    def _apply_last_clear(self) -> None:
        last_clear = next((stroke for stroke in reversed(self._strokes) if stroke.is_clear), _Stroke(0, 0, 0))
        self.grid.hide_dabs_before(last_clear.first_dab)
        self._first_sphere = last_clear.first_sphere
        self.revision += 1

    def _pack_dabs(self, geometry: NDArray, styles: list[StyleReference], object_ids: NDArray) -> NDArray:
        """Rows in the layout of `DabGrid.dabs`."""
        indices = np.array([self.style_indices.setdefault(style, len(self.style_indices)) for style in styles])
        packed_ids = pack_surface_id(indices, self._transform_indices[object_ids])
        return np.column_stack([geometry[:, :7], packed_ids, geometry[:, 7:], self.skin_groups[object_ids]])

    def _load_rows(self, rows: list[DabRow]) -> None:
        """Cleared strokes are loaded for undo only while all loaded dabs take under half of MAX_DABS."""
        valid_rows = [row for row in rows if is_valid_row(row)]
        clear_indices = [index for index, row in enumerate(valid_rows) if row.style is None]
        starts = [0, *(index for index in clear_indices if index < len(valid_rows) - 1)]
        start = next((index for index in starts if len(valid_rows) - index <= MAX_DABS // 2), starts[-1])
        first_loaded = max(start, len(valid_rows) - 2 * MAX_DABS)
        skipped_count = len(rows) - len(valid_rows) + first_loaded - start
        for is_clear, run in itertools.groupby(valid_rows[first_loaded:], lambda row: row.style is None):
            if is_clear:
                self._strokes += [_Stroke(row.stroke, self.grid.dab_count, len(self._spheres), True) for row in run]
            else:
                skipped_count += self._load_dabs(list(run))
        if skipped_count:
            message = "%s has %d dabs that are invalid or out of range. They are kept, but not shown."
            log.warning(message, self.file.path, skipped_count)
        self._apply_last_clear()

    def _load_dabs(self, rows: list[DabRow]) -> int:
        """Returns the number of rows that cannot be drawn."""
        row_count = len(rows)
        geometry, is_drawable = self._space.decode_dabs(rows)
        known_styles = dict.fromkeys([*self.style_indices, *((row.style, row.style_id) for row in rows)])
        allowed_styles = set(itertools.islice(known_styles, MAX_STYLES))
        is_drawable &= [(row.style, row.style_id) in allowed_styles for row in rows]
        rows = list(itertools.compress(rows, is_drawable))
        if not rows:
            return row_count
        geometry = geometry[is_drawable]
        styles = [StyleReference(row.style or ERASER, row.style_id) for row in rows]
        dabs = self._pack_dabs(geometry, styles, self._space.find_anchors(rows, geometry))
        # The rows of two viewers' strokes may be interleaved.
        stroke_order = {stroke_id: index for index, stroke_id in enumerate(dict.fromkeys(row.stroke for row in rows))}
        stroke_indices = np.array([stroke_order[row.stroke] for row in rows])
        order = np.argsort(stroke_indices, kind="stable")
        spheres, sphere_strokes = _compute_bounding_spheres(dabs[order], stroke_indices[order])
        # Testing all pairs would be quadratic, so any stroke before the last change of style counts as overlapped.
        spheres[: np.flatnonzero(np.diff(spheres[:, 5], prepend=-1))[-1], 6] = _OVERLAPPED
        is_paint = spheres[:, 5] > 0
        first_dabs = self.grid.dab_count + np.searchsorted(stroke_indices[order], range(len(stroke_order)))
        first_spheres = len(self._spheres) + np.searchsorted(sphere_strokes[is_paint], range(len(stroke_order)))
        self._strokes += map(_Stroke, stroke_order, first_dabs.tolist(), first_spheres.tolist())
        self._spheres = np.vstack([self._spheres, spheres[is_paint]])
        self.grid.add_dabs(dabs[order])
        return row_count - len(rows)


def _compute_skin_groups(scene: Scene) -> NDArray[np.int32]:
    """A group number for each object. Animated meshes that share joints form one group; all other objects are in 0."""
    groups = np.zeros(len(scene.objects), np.int32)
    node_groups = np.zeros(len(scene.rig.parents) if scene.rig else 0, np.int32)
    skins = {object_id: item.skin for object_id, item in enumerate(scene.objects) if item.skin}
    for object_id, skin in skins.items():
        if (existing_groups := node_groups[skin.nodes]).any():
            node_groups[np.isin(node_groups, existing_groups[existing_groups > 0])] = object_id
        node_groups[skin.nodes] = object_id
    for object_id, skin in skins.items():
        groups[object_id] = node_groups[skin.nodes[0]]
    return groups


def _compute_bounding_spheres(dabs: NDArray, stroke_indices: NDArray) -> tuple[NDArray, NDArray]:
    """A sphere for each run of dabs with the same stroke, style and transform index, and the stroke index of each."""
    packed_ids = dabs[:, 7].astype(int)
    run_starts = np.flatnonzero(np.diff(packed_ids, prepend=-1) | np.diff(stroke_indices, prepend=-1))
    min_corners = np.minimum.reduceat(np.minimum(dabs[:, :3], dabs[:, 4:7]), run_starts)
    max_corners = np.maximum.reduceat(np.maximum(dabs[:, :3], dabs[:, 4:7]), run_starts)
    radii = np.linalg.norm(max_corners - min_corners, axis=1) / 2 + np.maximum.reduceat(dabs[:, 3], run_starts)
    columns = (
        radii,
        packed_ids[run_starts] % MAX_TRANSFORM_GROUPS,
        unpack_object_id(packed_ids[run_starts]),
        np.full(len(run_starts), _EXPOSED),
    )
    return np.column_stack([(min_corners + max_corners) / 2, *columns]), stroke_indices[run_starts]
