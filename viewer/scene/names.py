"""Finds a scene's objects by name or glob pattern."""

import difflib
from fnmatch import fnmatchcase

from viewer.scene.data import Scene


def _collect_names(scene: Scene) -> set[str]:
    return {
        name
        for scene_object in scene.objects
        if scene_object.meshes
        for name in (scene_object.name, *scene_object.ancestors)
    }


def find_matching_objects(scene: Scene, pattern: str) -> list[int]:
    """Returns the matching object ids. A name also matches literally, so `Chair [2]` needs no escaping."""
    names = {name for name in _collect_names(scene) if name == pattern or fnmatchcase(name, pattern)}
    return [
        object_id
        for object_id, scene_object in enumerate(scene.objects)
        if scene_object.meshes and not names.isdisjoint((scene_object.name, *scene_object.ancestors))
    ]


def format_no_match_message(scene: Scene, pattern: str, option: str = "--mark") -> str:
    query = pattern.strip("*?").casefold()

    def score_similarity(name: str) -> tuple[bool, float]:
        return query in name.casefold(), difflib.SequenceMatcher(None, query, name.casefold()).ratio()

    suggestions = ", ".join(map(repr, sorted(sorted(_collect_names(scene)), key=score_similarity, reverse=True)[:5]))
    return f"{option} {pattern!r} matches no object in {scene.name}.\nThe nearest names are: {suggestions or 'none'}."
