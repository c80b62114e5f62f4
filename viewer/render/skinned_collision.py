"""Finds contacts between the hands and animated meshes, whose vertices exist only on the GPU."""

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program
from viewer.gl.readback import Readback
from viewer.render.skinning import SkinningPass, compute_texture_size
from viewer.scene.collision import Contact
from viewer.scene.hand import TOUCH_CENTRES, TOUCH_SPHERES


class SkinnedCollisionQuery(ResourceScope):
    def __init__(self, skinning: SkinningPass, object_count: int) -> None:
        self._skinning = skinning
        self._program = self.own(Program("skinned_collision.comp"))
        self._hands = np.zeros((1 + 2 * len(TOUCH_SPHERES), 4), np.float32)  # the shader's `Hands` block
        self._ignored_buffer = self.own(Buffer(4 * object_count))
        self._hands_buffer = self.own(Buffer(self._hands))
        self._contact_texture = self.own(Texture(Size(2, 1), GL.GL_RGBA32F))
        self._readback = self.own(Readback(32))
        self._is_pending = False

    def find_contacts(self, snapshot: SceneSnapshot, ignored: NDArray[np.bool_], wait: bool) -> list[Contact]:
        """`ignored` is a mask by object id. Without `wait`, the contacts are those of an earlier frame."""
        contacts = self._collect_contacts(wait=False)
        if not self._is_pending and any(grip is not None for grip in snapshot.grips):
            self._start_query(snapshot, ignored)
        return contacts + self._collect_contacts(wait) if wait else contacts

    def _start_query(self, snapshot: SceneSnapshot, ignored: NDArray[np.bool_]) -> None:
        motion = self._skinning.evaluate_motion(snapshot)
        for spheres, centres, grip in zip(np.split(self._hands[1:], 2), TOUCH_CENTRES, snapshot.grips, strict=True):
            if grip is None:
                spheres[:] = 0, 0, 0, -1  # a negative radius touches nothing
            else:
                spheres[:, :3] = centres @ grip[:3].T
                spheres[:, 3] = TOUCH_SPHERES[:, 3]
        self._ignored_buffer.write_data(ignored.astype(np.int32))
        self._hands_buffer.write_data(self._hands)
        GL.glClearTexImage(self._contact_texture.name, 0, GL.GL_RGBA, GL.GL_FLOAT, None)
        triangle_count = self._skinning.triangle_count
        for is_ranking in (True, False):
            self._program.dispatch(
                compute_texture_size(triangle_count),
                reads={"Ignored": self._ignored_buffer, **motion.skinning_reads},
                writes={"Hands": self._hands_buffer, "contacts": self._contact_texture},
                triangle_count=triangle_count,
                slot=motion.current_slot,
                is_ranking=is_ranking,
            )
        self._readback.start_copy(self._contact_texture, self._contact_texture.size)
        self._is_pending = True

    def _collect_contacts(self, wait: bool) -> list[Contact]:
        if not (self._is_pending and self._readback.is_complete(wait)):
            return []
        self._is_pending = False
        return [
            Contact(hand, int(row[3]), row[:3].copy()) for hand, row in enumerate(self._readback.pixels[0]) if row[3]
        ]
