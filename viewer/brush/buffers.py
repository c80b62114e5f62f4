"""The GPU objects through which shaders find each surface's style. They are allocated with the scene."""

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.brush.strokes import MAX_DABS, MAX_STYLES, Strokes
from viewer.core.frame import LEFT, SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Buffer, BufferTexture, Texture
from viewer.gl.readback import Readback

_INITIAL_LINK_CAPACITY = 1 << 21  # about 200,000 dabs
_MAX_HEAD_UPDATES = 256  # beyond this, the whole table is uploaded at once
_VISIBILITY_SIZE = Size(64, MAX_STYLES // 64)  # as shaders/style_mask.comp indexes it
_VISIBILITY_INTERVAL_S = 0.04


class _ArrayTexture(ResourceScope):
    """A buffer texture that mirrors the rows of a growing array. It is reallocated only beyond `row_capacity`."""

    def __init__(self, array: NDArray, row_capacity: int, texel_format: int) -> None:
        self._scope = self.own(ResourceScope())
        self._texel_format = texel_format
        self._allocate(row_capacity * array.strides[0])

    def upload(self, array: NDArray, changed_rows: list[slice]) -> None:
        for rows in changed_rows:
            required_bytes = rows.stop * array.strides[0]
            if required_bytes > self._buffer.nbytes:
                self._allocate(2 * required_bytes)
                self._buffer.write_data(array[: rows.stop])
            else:
                self._buffer.write_data(array[rows], rows.start * array.strides[0])

    def _allocate(self, byte_count: int) -> None:
        self._scope.close()
        self._buffer: Buffer = self._scope.own(Buffer(byte_count))
        self.texture: BufferTexture = self._scope.own(BufferTexture(self._buffer, self._texel_format))


class StyleBuffers(ResourceScope):
    """One scene's inputs to style_mask.comp and style_weights.glsl, and the readback of visible stroke styles."""

    def __init__(self, strokes: Strokes) -> None:
        self._strokes = strokes
        grid = strokes.grid
        self.object_history_indices = self.own(Buffer(strokes.skin_groups.nbytes))
        self._skin_groups = self.own(Buffer(strokes.skin_groups))
        self._style_history_indices = self.own(Buffer(4 * MAX_STYLES))
        self._uploaded_indices: list[int] = []
        self._heads = self.own(Buffer(grid.heads))
        self._links = self.own(_ArrayTexture(grid.links, _INITIAL_LINK_CAPACITY, GL.GL_RG32I))
        self._dabs = self.own(_ArrayTexture(grid.dabs, MAX_DABS, GL.GL_RGBA32F))
        self._upload_grid()
        self.visibility = self.own(Texture(_VISIBILITY_SIZE, GL.GL_R32F))
        self._clear_visibility()
        self._readback = self.own(Readback(4 * MAX_STYLES))
        self._readback_view: tuple[int, NDArray] | None = None  # the strokes' revision and the view's matrices
        self._next_readback_s = 0.0

    def upload_strokes(self, history_indices: list[int]) -> None:
        """`history_indices` has the index of the stereo history for each of the strokes' styles."""
        if history_indices != self._uploaded_indices:
            self._uploaded_indices = history_indices
            self._style_history_indices.write_data(np.array(history_indices, np.int32))
        self._upload_grid()

    def get_stroke_reads(self) -> Resources:
        return {
            "SkinGroups": self._skin_groups,
            "StyleHistories": self._style_history_indices,
            "Heads": self._heads,
            "links": self._links.texture,
            "dabs": self._dabs.texture,
        }

    def update_coverage(self, snapshot: SceneSnapshot, wait: bool) -> None:
        """Reports the visible stroke styles to the strokes. Call after the style mask pass has run for `snapshot`."""
        strokes = self._strokes
        if not self._readback_view and snapshot.time_s >= self._next_readback_s and strokes.has_overlaps:
            self._readback.start_copy(self.visibility, _VISIBILITY_SIZE)
            self._clear_visibility()
            self._readback_view = strokes.revision, snapshot.eyes[LEFT].image_from_space @ snapshot.group_transforms
            self._next_readback_s = snapshot.time_s + _VISIBILITY_INTERVAL_S
        if self._readback_view and self._readback.is_complete(wait):
            revision, image_from_rest = self._readback_view
            self._readback_view = None
            if revision == strokes.revision:
                strokes.update_coverage(self._readback.pixels.ravel() > 0, image_from_rest)

    def _clear_visibility(self) -> None:
        GL.glClearTexImage(self.visibility.name, 0, GL.GL_RED, GL.GL_FLOAT, None)

    def _upload_grid(self) -> None:
        grid = self._strokes.grid
        buckets, changed_links, changed_dabs = grid.take_changes()
        if len(buckets) > _MAX_HEAD_UPDATES:
            self._heads.write_data(grid.heads)
        else:
            for bucket in buckets.tolist():
                self._heads.write_data(grid.heads[bucket : bucket + 1], bucket * grid.heads.itemsize)
        self._links.upload(grid.links, changed_links)
        self._dabs.upload(grid.dabs, changed_dabs)
