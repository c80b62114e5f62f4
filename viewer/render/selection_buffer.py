"""The GPU copy of which objects are marked or touched, from which the scene shaders compute style coverage."""

from collections.abc import Sequence

import numpy as np

from viewer.gl.task_queue import GlTaskQueue
from viewer.scene.data import NO_STYLE, SceneObject
from viewer.scene.mesh_instances import MeshInstances
from viewer.scene.selection import TOUCH_TRANSITION_S, Selection

# The `Coverage` struct of shaders/scene.vert.
_COVERAGE_DTYPE = np.dtype(
    [
        ("touch_point", "f4", 3),
        ("touch_time", "f4"),  # in units of TOUCH_TRANSITION_S
        ("radius_m", "f4"),  # from the touch point to the object's farthest corner
        ("is_marked", "f4"),
        ("is_touched", "f4"),
        ("style_override", "f4"),  # 1 with a style of its own, -1 if never styled, else 0
    ]
)


class SelectionBuffer:
    """`gl_tasks` owns the buffer."""

    def __init__(self, objects: Sequence[SceneObject], instances: MeshInstances, gl_tasks: GlTaskQueue) -> None:
        self._instances = instances
        self._unselected = np.zeros(len(objects), _COVERAGE_DTYPE)
        self._unselected["style_override"] = [-1 if item.style == NO_STYLE else bool(item.style) for item in objects]
        self.buffer = gl_tasks.upload_buffer(self._unselected)
        self._uploaded: tuple[Selection | None, int] = (None, 0)

    def upload_selection(self, selection: Selection | None) -> None:
        """Does nothing if `selection` is unchanged. With None, nothing is marked or touched."""
        version = (selection, selection.version if selection else 0)
        if version == self._uploaded:
            return
        self._uploaded = version
        rows = self._unselected.copy()
        if selection:
            rows["touch_point"] = selection.touched_points
            rows["touch_time"] = selection.touched_at_s / TOUCH_TRANSITION_S
            rows["is_marked"] = selection.marked
            rows["is_touched"] = selection.touched
            touched = np.flatnonzero(selection.touched[self._instances.object_id])
            object_ids = self._instances.object_id[touched]
            extents = np.abs(self._instances.boxes[touched] - rows["touch_point"][object_ids, None]).max(1)
            np.maximum.at(rows["radius_m"], object_ids, np.linalg.norm(extents, axis=1))
        self.buffer.write_data(rows)
