"""Assigns the styles that `--paint` names to objects, and finds the styles that a run needs outside its cycle."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from viewer.brush.canvas_format import DabRow
from viewer.brush.strokes import MAX_STYLES
from viewer.core.errors import UserError
from viewer.inference.style_archive import find_style_by_id, get_style_id
from viewer.inference.style_files import Style, find_styles, get_unique_names, list_shipped_names
from viewer.scene.data import NO_STYLE, Scene
from viewer.scene.names import find_matching_objects, format_no_match_message

log = logging.getLogger(__name__)

StyleOverrides = Sequence[tuple[str, str]]  # each is an object name pattern and a style


def resolve_override_styles(cycle: list[Style], overrides: StyleOverrides) -> tuple[list[Style], StyleOverrides]:
    """Returns `cycle` plus the styles in `overrides`, and `overrides` with each style given by its unique name."""
    styles = list(cycle)
    resolved_overrides = []
    for pattern, name in overrides:
        if name not in (NO_STYLE, *get_unique_names(styles)):
            style, *others = find_styles([name])
            if others:
                raise UserError(f"--paint {pattern}={name} names {1 + len(others)} styles. Name one of them.")
            paths = [loaded.path.resolve() for loaded in styles]
            if style.path.resolve() not in paths:
                styles.append(replace(style, is_in_cycle=False))
                paths.append(style.path.resolve())
            name = get_unique_names(styles)[paths.index(style.path.resolve())]
        resolved_overrides.append((pattern, name))
    return styles, resolved_overrides


def apply_style_overrides(scene: Scene, overrides: StyleOverrides, strict: bool) -> Scene:
    """Returns `scene` with `overrides` applied. With `strict`, a pattern that matches no object raises UserError."""
    objects = list(scene.objects)
    for pattern, name in overrides:
        if not (object_ids := find_matching_objects(scene, pattern)):
            if strict:
                raise UserError(format_no_match_message(scene, pattern, "--paint"))
            log.info("%s", format_no_match_message(scene, pattern, "--paint"))
        for object_id in object_ids:
            objects[object_id] = replace(objects[object_id], style=name)
    return replace(scene, objects=tuple(objects)) if overrides else scene


def add_referenced_styles(styles: list[Style], names: Iterable[str]) -> list[Style]:
    """Adds the shipped styles in `names` to `styles`. A scene is untrusted input, so `names` cannot load a file."""
    for name in dict.fromkeys(names):
        if name in (NO_STYLE, *get_unique_names(styles)):
            continue
        if name in list_shipped_names():
            styles = [*styles, replace(find_styles([name])[0], is_in_cycle=False, is_required=False)]
        else:
            log.warning("There is no style %.80r, so the selected style replaces it. Add it with --style.", name)
    return styles


def add_stroke_styles(styles: list[Style], rows: Iterable[DabRow]) -> list[Style]:
    """Adds the styles that `rows` use and `styles` lack. A row without a style id can add only a shipped style."""
    styles = list(styles)
    loaded_ids = {get_style_id(style) for style in styles}
    missing_names = []
    references = dict.fromkeys((row.style, row.style_id) for row in rows if row.style)
    for name, style_id in islice(references, MAX_STYLES):
        if style_id:
            if style_id in loaded_ids:
                continue
            style = find_style_by_id(style_id)
        else:
            if name in get_unique_names(styles):
                continue
            style = find_styles([name])[0] if name in list_shipped_names() else None
        if style:
            styles.append(replace(style, is_in_cycle=False, is_required=False))
            loaded_ids.add(get_style_id(style))
        else:
            missing_names.append(name)
    if missing_names:
        log.warning(
            "The canvas uses styles that are not installed, so the chosen style replaces them: %.200s.\n"
            "Add the .onnx file or the style image of each with --style FILE.",
            ", ".join(map(repr, missing_names)),
        )
    return styles
