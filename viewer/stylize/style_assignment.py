"""Finds the styles that a view needs: the selected style, objects' overrides, and the styles of brush strokes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.brush.buffers import StyleBuffers
from viewer.brush.strokes import Strokes, StyleReference
from viewer.core.frame import SceneSnapshot, State
from viewer.inference.style_archive import get_style_id
from viewer.inference.style_files import Style, get_unique_names
from viewer.scene.data import NO_STYLE, SKINNED_TRANSFORM, Scene
from viewer.scene.mesh_instances import MeshInstances
from viewer.scene.selection import Selection

# Sentinel style indices. shaders/style_weights.glsl uses the same values.
NO_STYLE_INDEX = -1
SELECTED_STYLE_INDEX = -2
_MARGIN_DEG = 15.0  # around the view, so that a style has a history before a rotation reveals its surface
_VISIBILITY_INTERVAL_S = 0.04


class VisibleStyles(NamedTuple):
    styles: list[int]  # style indices, highest priority first
    has_unstyled: bool  # an object with no style may be in view


class StyleAssignment:
    def __init__(
        self, scene: Scene, selection: Selection, styles: Sequence[Style], strokes: Strokes, buffers: StyleBuffers
    ) -> None:
        self.selection = selection
        self.strokes = strokes
        self.buffers = buffers
        self._styles = styles
        # Without a canvas file, strokes last only for the run, and names identify their styles.
        self._style_ids = [get_style_id(style) if strokes.file.path else None for style in styles]
        self._index_by_name = {name: index for index, name in enumerate(get_unique_names(styles))}
        object_styles = [
            NO_STYLE_INDEX
            if scene_object.style == NO_STYLE
            else self._index_by_name.get(scene_object.style or "", SELECTED_STYLE_INDEX)
            for scene_object in scene.objects
        ]
        self.object_styles = np.array(object_styles)
        instances = MeshInstances.from_objects(
            [scene_object if scene_object.style else scene.objects[0] for scene_object in scene.objects]
        )
        radii = np.linalg.norm(instances.boxes[:, 1] - instances.boxes[:, 0], axis=1) / 2
        self._bounding_spheres = np.column_stack(
            [instances.boxes.mean(1), radii, instances.transform_index, self.object_styles[instances.object_id]]
        )
        self.has_overrides = bool(len(self._bounding_spheres))
        self._unbounded_transform = SKINNED_TRANSFORM if scene.rig else -1  # a skinned mesh has no fixed bounds
        self._cache_key: object = None
        self._visible_styles: list[int] = []

    def use_style(self, name: str) -> StyleReference:
        """Returns the reference that strokes store for the style `name`, and archives the style."""
        if name not in self._index_by_name:  # the eraser, or a style that a reload is adding
            return StyleReference(name)
        index = self._index_by_name[name]
        self.strokes.file.archive_style(self._styles[index])
        return StyleReference(name, self._style_ids[index])

    def get_stroke_styles(self) -> NDArray[np.intp]:
        """Returns each stroke style's index in this run's styles, or SELECTED_STYLE_INDEX if it is not loaded."""
        return np.array([self._resolve_style(style) for style in self.strokes.style_indices])

    def _resolve_style(self, style: StyleReference) -> int:
        if not style.name:
            return NO_STYLE_INDEX
        if not style.style_id:
            return self._index_by_name.get(style.name, SELECTED_STYLE_INDEX)
        return self._style_ids.index(style.style_id) if style.style_id in self._style_ids else SELECTED_STYLE_INDEX

    def find_visible_styles(self, snapshot: SceneSnapshot, state: State, bypass_cache: bool) -> VisibleStyles:
        uses_strokes = state.target == "brush"
        cache_key = snapshot.time_s // _VISIBILITY_INTERVAL_S, uses_strokes and self.strokes.revision
        if (self.has_overrides or uses_strokes or self._visible_styles) and (
            bypass_cache or cache_key != self._cache_key
        ):
            spheres = self.strokes.bounding_spheres[: None if uses_strokes else 0].copy()
            spheres[:, 5] = self.get_stroke_styles()[spheres[:, 5].astype(int)]
            spheres = np.vstack([self._bounding_spheres, spheres])
            spheres[spheres[:, 4] == self._unbounded_transform, 3] = np.inf
            self._cache_key = None if bypass_cache else cache_key
            self._visible_styles = _find_styles_in_view(spheres, snapshot)
        styles = [] if self.selection.is_empty(state.target) else [state.style_index]
        if state.transition and state.transition.previous_style is not None:
            styles.append(state.transition.previous_style)
        styles += [
            state.style_index if style == SELECTED_STYLE_INDEX else style
            for style in self._visible_styles
            if style != NO_STYLE_INDEX
        ]
        return VisibleStyles(list(dict.fromkeys(styles)), NO_STYLE_INDEX in self._visible_styles)


def _find_styles_in_view(spheres: NDArray, snapshot: SceneSnapshot) -> list[int]:
    """Returns the styles of the `spheres` in or near the view, in descending order of projected area.

    `spheres` has the columns of `Strokes.bounding_spheres`.
    """
    pose = np.mean([eye.pose for eye in snapshot.eyes], 0)
    left, right, bottom, top = snapshot.eyes[0].fov
    half_angle = math.atan(math.hypot(max(-left, right), max(-bottom, top))) + math.radians(_MARGIN_DEG)
    transform_indices = spheres[:, 4].astype(int)
    head_from_rest = np.linalg.inv(pose) @ snapshot.group_transforms
    centres = spheres[:, :3] @ head_from_rest[0, :3, :3].T + head_from_rest[0, :3, 3]
    matrices = head_from_rest[transform_indices[transform_indices > 0], :3]
    centres[transform_indices > 0] = (
        np.einsum("nij,nj->ni", matrices[..., :3], spheres[transform_indices > 0, :3]) + matrices[..., 3]
    )
    distances = np.sqrt(np.einsum("ni,ni->n", centres, centres)) + 1e-9
    sines = np.minimum(spheres[:, 3] / distances, 1)
    is_visible = (sines == 1) | (np.arccos(-centres[:, 2] / distances) < half_angle + np.arcsin(sines))
    areas = np.bincount(spheres[is_visible, 5].astype(int) - SELECTED_STYLE_INDEX, sines[is_visible] ** 2 + 1e-9)
    return [int(index) + SELECTED_STYLE_INDEX for index in np.argsort(-areas) if areas[index]]
