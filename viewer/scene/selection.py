"""Tracks which objects are stylized: those marked by name or by the file, and those that a hand has touched."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike, NDArray

from viewer.core.errors import UserError
from viewer.core.frame import Target
from viewer.core.geometry import Matrix
from viewer.scene.collision import CollisionIndex, Contact
from viewer.scene.data import SKY, Scene
from viewer.scene.hand import TOUCH_CENTRES, TOUCH_SPHERES
from viewer.scene.names import find_matching_objects, format_no_match_message

log = logging.getLogger(__name__)

TOUCH_TRANSITION_S = 0.5  # time for the style to cover a touched object


class Selection:
    """The arrays are indexed by object id. `version` is incremented whenever they change."""

    def __init__(self, scene: Scene, patterns: Sequence[str] = ()) -> None:
        self.scene = scene
        self._patterns = tuple(patterns)
        self.marked = np.array([scene_object.marked and bool(scene_object.meshes) for scene_object in scene.objects])
        for pattern in patterns:
            if not (object_ids := find_matching_objects(scene, pattern)):
                raise UserError(format_no_match_message(scene, pattern))
            self.marked[object_ids] = True
        self.touched = np.zeros(len(scene.objects), bool)
        self.touched_points = np.zeros((len(scene.objects), 3))  # in rest space
        self.touched_at_s = np.zeros(len(scene.objects))
        self._untouchable_mask = np.array(
            [
                bool(scene_object.style) or scene_object.is_backdrop or not scene_object.meshes
                for scene_object in scene.objects
            ]
        )
        self._untouchable_mask[SKY] = False  # the collision index uses id 0 for a node with several objects
        self.version = 0
        worker = ThreadPoolExecutor(1, "touch index")
        self._index = worker.submit(CollisionIndex, scene)
        worker.shutdown(wait=False)

    def get_collision_index(self, wait: bool) -> CollisionIndex | None:
        return self._index.result() if wait or self._index.done() else None

    def wait_for_collision_index(self) -> None:
        """Blocks until the collision index is built. Until then, `touch_with_hands` finds no contacts."""
        self._index.result()

    def touch_with_hands(
        self, time_s: float, world_from_grips: tuple[Matrix | None, Matrix | None], group_transforms: Matrix
    ) -> tuple[bool, bool]:
        """Touches the objects that the hands collide with. Returns whether each hand touched a new object."""
        tracked = [(hand, grip) for hand, grip in enumerate(world_from_grips) if grip is not None]
        if not tracked or not self._index.done():
            return False, False
        centres = np.array([TOUCH_CENTRES[hand] @ grip[:3].T for hand, grip in tracked])
        hands = self.apply_contacts(
            self._index.result().find_contacts(centres, TOUCH_SPHERES[:, 3], group_transforms, self.ignored_mask),
            time_s,
        )
        touching_hands = {tracked[hand][0] for hand in hands}
        return 0 in touching_hands, 1 in touching_hands

    @property
    def ignored_mask(self) -> NDArray[np.bool_]:
        """True for each object that is already touched or cannot be touched."""
        return self.touched | self._untouchable_mask

    def apply_contacts(self, contacts: Sequence[Contact], time_s: float) -> set[int]:
        """Touches the object of each contact that is not ignored. Returns the hand indices of those contacts."""
        new_contacts = [
            contact for contact in contacts if contact.object_id != SKY and not self.ignored_mask[contact.object_id]
        ]
        for contact in new_contacts:
            self._set_touched(contact.object_id, contact.rest_point, time_s)
        return {contact.hand for contact in new_contacts}

    def touch_object(self, object_id: int, world_point: ArrayLike, time_s: float, group_transforms: Matrix) -> bool:
        """Touches an object at `world_point`, as a click does. Returns True if the object is newly touched."""
        transform = group_transforms[self.scene.objects[object_id].transform_index]
        rest_point = (np.asarray(world_point)[:3] - transform[:3, 3]) @ transform[:3, :3]
        return bool(self.apply_contacts([Contact(0, object_id, rest_point)], time_s))

    def clear_touched(self) -> None:
        self.touched[:] = False
        self.version += 1

    def is_empty(self, target: Target) -> bool:
        return target in ("marked", "touched") and not (self.marked if target == "marked" else self.touched).any()

    def transfer_to_scene(self, reloaded_scene: Scene) -> "Selection":
        """Returns the same selection for `reloaded_scene`. Objects are matched by name and ancestors."""
        matching_patterns = [pattern for pattern in self._patterns if find_matching_objects(reloaded_scene, pattern)]
        for pattern in sorted(set(self._patterns) - set(matching_patterns)):
            log.info("%s", format_no_match_message(reloaded_scene, pattern))
        transferred = Selection(reloaded_scene, matching_patterns)
        transferred._patterns = self._patterns  # a later reload may restore the object
        new_ids = _map_paths_to_ids(reloaded_scene)
        for path, old_id in _map_paths_to_ids(self.scene).items():
            if self.touched[old_id] and path in new_ids:
                transferred._set_touched(new_ids[path], self.touched_points[old_id], self.touched_at_s[old_id])
        return transferred

    def _set_touched(self, object_id: int, rest_point: ArrayLike, time_s: float) -> None:
        self.touched[object_id] = True
        self.touched_points[object_id] = rest_point
        self.touched_at_s[object_id] = time_s
        self.version += 1


def _map_paths_to_ids(scene: Scene) -> dict[tuple[tuple[str, ...], int], int]:
    """Maps (node path, occurrence index) to object id."""
    path_counts: Counter[tuple[str, ...]] = Counter()
    ids = {}
    for object_id, scene_object in enumerate(scene.objects):
        if scene_object.meshes:
            path = (*scene_object.ancestors, scene_object.name)
            ids[path, path_counts[path]] = object_id
            path_counts[path] += 1
    return ids
