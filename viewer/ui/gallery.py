"""Draws the style images, framed and unstyled, on a scene's gallery wall."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.frame import SceneSnapshot, pack_surface_id
from viewer.core.geometry import Matrix, create_look_pose
from viewer.scene.data import STATIC_TRANSFORM, Scene
from viewer.scene.hand import TOUCH_CENTRES
from viewer.ui.overlay_quads import OverlayQuad
from viewer.ui.thumbnails import ThumbnailCache

_WALL_OFFSET_M = 0.012
# Fractions of a grid cell's side.
_IMAGE_FRACTION = 0.74
_BORDER_FRACTION = 0.06
_TOUCH_DEPTH_RANGE_M = (-0.25, 0.04)  # a fast hand may be well inside the wall by the next frame
_OCCLUDER_MASK = -1  # all objects


class GalleryHit(NamedTuple):
    style_index: int
    point: tuple[float, float, float]  # in world space
    hand: int = 0


class Gallery:
    def __init__(self, scene: Scene, thumbnails: ThumbnailCache) -> None:
        self._thumbnails = thumbnails
        self.object_id = next((index for index, item in enumerate(scene.objects) if item.gallery_size), None)
        self._touched_styles: set[int] = set()
        if self.object_id is not None:
            wall = scene.objects[self.object_id]
            scales = np.linalg.norm(wall.rest_from_object[:3, :3], axis=0)
            self._size_m = np.multiply(wall.gallery_size or 0, scales[:2]).tolist()
            self._pose: Matrix = wall.rest_from_object / [*scales, 1] @ create_look_pose((0, 0, _WALL_OFFSET_M))
            self._wall_from_world = np.linalg.inv(self._pose)

    def get_quads(self, snapshot: SceneSnapshot) -> list[OverlayQuad]:
        """Returns the framed images in world space."""
        if self.object_id is None or not self._is_potentially_visible(snapshot):
            return []
        quads = []
        surface_id = pack_surface_id(self.object_id, STATIC_TRANSFORM)
        for style_index, (x, y, width, height, border_m) in self._compute_layout().items():
            texture = self._thumbnails.get_thumbnail(style_index).texture
            pose = self._pose.copy()
            pose[:, 3] = self._pose @ (x, y, 0, 1)
            quads.append(
                OverlayQuad(
                    texture, pose, width, height, 0, surface_id, _OCCLUDER_MASK, border_m=border_m, is_framed=True
                )
            )
        return quads

    def poll_touch(self, snapshot: SceneSnapshot) -> GalleryHit | None:
        """Returns the image, if any, that a hand has begun to touch since the last call."""
        hits = [
            hit._replace(hand=hand)
            for hand, grip in enumerate(snapshot.grips)
            if grip is not None and (hit := self.hit_test(TOUCH_CENTRES[hand] @ grip.T))
        ]
        previously_touched = self._touched_styles
        self._touched_styles = {hit.style_index for hit in hits}
        return next((hit for hit in hits if hit.style_index not in previously_touched), None)

    def hit_test(self, world_points: NDArray) -> GalleryHit | None:
        """Returns the image that any of the homogeneous `world_points` touches."""
        if self.object_id is None:
            return None
        points = world_points @ self._wall_from_world.T
        min_depth_m, max_depth_m = _TOUCH_DEPTH_RANGE_M
        points = points[(min_depth_m < points[:, 2]) & (points[:, 2] < max_depth_m)]
        if not len(points):
            return None
        for style_index, (x, y, width, height, border_m) in self._compute_layout().items():
            if (np.abs(points[:, :2] - (x, y)) <= (width / 2 + border_m, height / 2 + border_m)).all(1).any():
                return GalleryHit(style_index, tuple((self._pose @ (x, y, 0, 1))[:3].tolist()))
        return None

    def _is_potentially_visible(self, snapshot: SceneSnapshot) -> bool:
        pose = self._wall_from_world @ snapshot.eyes[0].pose
        radius_m = math.hypot(*self._size_m) / 2
        distance_m = math.hypot(*pose[:3, 3])
        return bool(pose[2, 3] > 0 and pose[:3, 2] @ pose[:3, 3] > 0.25 * distance_m - radius_m)

    def _compute_layout(self) -> dict[int, tuple[float, float, float, float, float]]:
        """Returns (x, y, width, height, border) in metres by style index, in the grid that maximises the cell size."""
        style_indices = [
            style_index
            for style_index in self._thumbnails.cycled_indices
            if self._thumbnails.styles[style_index].image_path
        ]
        if not style_indices:
            return {}
        width, height = self._size_m
        image_count = len(style_indices)
        row_count = max(
            range(1, image_count + 1),
            key=lambda row_count: min(width / math.ceil(image_count / row_count), height / row_count),
        )
        column_count = math.ceil(image_count / row_count)
        cell_m = min(width / column_count, height / row_count)
        layout = {}
        for cell_index, style_index in enumerate(style_indices):
            row, column = divmod(cell_index, column_count)
            aspect = self._thumbnails.get_thumbnail(style_index).aspect
            row_length = min(column_count, image_count - row * column_count)
            x = (column - (row_length - 1) / 2) * cell_m
            y = ((row_count - 1) / 2 - row) * cell_m
            layout[style_index] = (
                x,
                y,
                _IMAGE_FRACTION * cell_m * min(aspect, 1),
                _IMAGE_FRACTION * cell_m * min(1 / aspect, 1),
                _BORDER_FRACTION * cell_m,
            )
        return layout
