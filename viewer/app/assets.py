"""Loads the scene and styles of a run: at start-up, and again on a worker thread when the user requests it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from viewer.app.style_overrides import (
    StyleOverrides,
    add_referenced_styles,
    add_stroke_styles,
    apply_style_overrides,
    resolve_override_styles,
)
from viewer.brush.canvas_file import read_with_recovery
from viewer.brush.canvas_lookup import SceneBinding, find_canvas_path, report_rescued_canvas
from viewer.brush.canvas_space import is_valid_row
from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.core.settings import Settings
from viewer.inference.model import load_net
from viewer.inference.style_files import Style, find_styles, get_unique_names, remove_duplicate_styles
from viewer.live_training.library import find_recent_styles, prepare_image_styles
from viewer.live_training.supervisor import train_styles_blocking
from viewer.scene.cache import load_cached_scene
from viewer.scene.correction import PlacementEdit, apply_edit
from viewer.scene.correction_store import CorrectionStore
from viewer.scene.data import Scene
from viewer.scene.files import find_dropped_scenes, find_scenes, get_scene_title, list_shipped_scenes
from viewer.scene.identity import get_fingerprint
from viewer.scene.load import load_scene
from viewer.scene.selection import Selection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedAssets:
    scene: Scene
    selection: Selection
    styles: list[Style]
    added_style_path: Path | None = None  # a style that the user has just added, which becomes the selected one
    scene_names: tuple[str, ...] = ()  # the scenes listed in the menu
    scene_index: int = 0
    canvas_path: Path | None = None  # where the scene's strokes are saved

    def select_single_style(self, style: Style) -> "LoadedAssets":
        """Returns assets whose style cycle is only `style`. Styles assigned to objects stay loaded."""
        object_style_names = {scene_object.style for scene_object in self.scene.objects}
        object_styles = [
            replace(other, is_in_cycle=False)
            for other, name in zip(self.styles, get_unique_names(self.styles), strict=True)
            if name in object_style_names and other is not style
        ]
        return replace(self, styles=[style, *object_styles])


def _create_correction_store(settings: Settings) -> CorrectionStore:
    """Only an interactive run, which is one that uses the default canvas, may depend on the user's data."""
    return CorrectionStore(get_data_directory() / "placements" if settings.use_default_canvas else None)


def _read_scene(
    settings: Settings,
    corrections: CorrectionStore,
    name: str,
    is_first: bool,
    previous: Scene | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> Scene:
    """Loads the scene `name`. The placement options and a named animation apply only if `is_first`."""
    animation = settings.animation if is_first or settings.animation in ("all", "none") else None
    options: dict[str, Any] = {"animation": animation, "projection": settings.projection}
    if is_first:
        options |= {"scale": settings.scene_scale, "start": settings.start, "up": settings.up}
        options |= {"heading_deg": settings.heading_deg, "unlit": settings.unlit}
    load = partial(load_scene, previous=previous) if previous else load_cached_scene
    scene = load(name, report_progress=report_progress, **options)
    if previous and previous.correction and scene is not previous:  # an edited file keeps its placement
        corrections.set_correction(scene, previous.correction)
    correction = corrections.find_correction(scene, use_saved=not (options.get("scale") or options.get("up")))
    if correction == scene.correction:
        return scene
    if correction:
        options["correction"] = correction
    return load_cached_scene(name, report_progress=report_progress, **options)


def _read_first_valid_scene(settings: Settings, names: list[str]) -> Scene:
    """Returns the first of `names` that loads, and removes those before it from `names`."""
    corrections = _create_correction_store(settings)
    while len(names) > 1:
        try:
            return _read_scene(settings, corrections, names[0], is_first=True)
        except UserError as error:
            log.warning("Skipping a scene. %s", error)
            del names[0]
    return _read_scene(settings, corrections, names[0], is_first=True)


def _add_referenced_styles(assets: LoadedAssets) -> LoadedAssets:
    """Adds the styles that the scene's objects and strokes use."""
    scene = assets.scene
    object_style_names = [scene_object.style for scene_object in scene.objects if scene_object.style]
    styles = add_referenced_styles(assets.styles, object_style_names)
    if assets.canvas_path:
        get_fingerprint(scene)  # cached, so that the first stroke does not compute it in a frame
        data = read_with_recovery(assets.canvas_path, scene, "strokes")
        styles = add_stroke_styles(styles, filter(is_valid_row, SceneBinding(scene, data).select_dabs(data)))
    return replace(assets, styles=styles)


def _find_cycle(settings: Settings, dropped_paths: Sequence[str] = (), previous: Sequence[Style] = ()) -> list[Style]:
    """Returns the requested or default styles, followed by those at `dropped_paths`.

    The default includes recent learnt styles only in an interactive run, which is one that uses the default canvas. An
    offscreen or scripted run must not depend on the user's data.
    """
    styles = find_styles(settings.styles, previous)
    if settings.use_default_canvas and not settings.styles:
        styles += find_recent_styles(previous)
    if dropped_paths:
        styles += find_styles(dropped_paths, previous)
    return remove_duplicate_styles(styles)


def load_assets(settings: Settings) -> LoadedAssets:
    primary_names = find_scenes(settings.scene)
    extra_names = [name for argument in settings.extra_scenes for name in find_scenes(argument)]
    styles, overrides = resolve_override_styles(_find_cycle(settings), settings.style_overrides)
    scene = _read_first_valid_scene(settings, primary_names)
    scene = apply_style_overrides(scene, overrides, strict=len(primary_names + extra_names) == 1)
    scene_names = tuple(dict.fromkeys([*primary_names, *extra_names, *list_shipped_scenes()]))
    if settings.use_default_canvas and not settings.canvas:
        report_rescued_canvas(scene)
    selection = Selection(scene, settings.mark_patterns)
    styles = prepare_image_styles(styles, settings.style_steps)
    canvas_path = find_canvas_path(settings, scene)
    assets = LoadedAssets(scene, selection, styles, scene_names=scene_names, canvas_path=canvas_path)
    return _add_referenced_styles(assets)


def train_pending_styles(assets: LoadedAssets, settings: Settings) -> LoadedAssets:
    """Trains the styles that were given as images, and blocks until done. For runs that are not real-time."""
    return replace(assets, styles=train_styles_blocking(assets.styles, settings.style_steps, raise_on_failure=False))


class AssetLoader:
    """Reloads the assets. It runs on the worker thread of `SceneLoader`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.progress: tuple[str, float] | None = None  # a scene's title, and the fraction of it that is read
        self.has_scene_error = False  # the last reload could not open another scene
        self._dropped_style_paths: list[str] = []
        self._corrections = _create_correction_store(settings)

    def reload_assets(
        self,
        previous: LoadedAssets,
        scene_index: int,
        dropped_paths: list[str],
        placement_edits: Sequence[PlacementEdit] = (),
    ) -> LoadedAssets:
        """Returns the current version of the files. Whatever cannot be read stays as in `previous`.

        The scene is the first one in `dropped_paths`, or else the one at `scene_index`.
        `placement_edits` apply to the scene of `previous`.
        """
        self.has_scene_error = False
        for edit in placement_edits:
            self._edit_placement(previous.scene, edit)
        dropped_scenes, other_paths = _partition_dropped_paths(dropped_paths)
        scene_names = tuple(dict.fromkeys([*previous.scene_names, *dropped_scenes]))
        if dropped_scenes:
            scene_index = scene_names.index(dropped_scenes[0])
        dropped_style_path = self._register_dropped_styles(other_paths)
        styles, overrides = self._reload_styles(previous.styles)
        added_style_path = next((style.path for style in styles if style.path.resolve() == dropped_style_path), None)
        assets = replace(previous, styles=styles, added_style_path=added_style_path)
        try:
            return _add_referenced_styles(self._reload_scene(assets, scene_names, scene_index, overrides))
        except (UserError, OSError) as error:
            log.warning("Keeping the previous scene. %s", error)
        self.has_scene_error = scene_index != previous.scene_index
        if self.has_scene_error:
            assets = _remove_scene_from_menu(assets, scene_index)
        return _restore_referenced_styles(assets, previous.styles)

    def _edit_placement(self, scene: Scene, edit: PlacementEdit) -> None:
        self._set_progress(scene.name, 0.0)
        correction = self._corrections.find_correction(scene, use_saved=scene.correction is not None)
        self._corrections.set_correction(scene, apply_edit(correction, edit, scene.rest_from_file))

    def _register_dropped_styles(self, paths: list[str]) -> Path | None:
        """Adds the valid styles at `paths` to this and every later reload. Returns the first one's resolved path."""
        self._dropped_style_paths = [path for path in self._dropped_style_paths if Path(path).exists()]
        first_style_path = None
        for path in paths:
            try:
                style = find_styles([path])[0]
                load_net(style)
            except (UserError, OSError) as error:
                log.warning("The dropped path is not a style. %s", error)
            else:
                self._dropped_style_paths.append(path)
                first_style_path = first_style_path or style.path.resolve()
        return first_style_path

    def _reload_styles(self, previous_styles: list[Style]) -> tuple[list[Style], StyleOverrides]:
        """Returns the styles, or `previous_styles` on an error, and the overrides that refer to them."""
        overrides: StyleOverrides = self._settings.style_overrides
        try:
            cycle = _find_cycle(self._settings, self._dropped_style_paths, previous_styles)
            styles, overrides = resolve_override_styles(cycle, overrides)
            styles = prepare_image_styles(styles, self._settings.style_steps)
            styles = [replace(style, is_required=False) for style in styles]
            if not {style.path for style in cycle} & {style.path for style in previous_styles}:
                load_net(styles[0])  # validate it now, since no session will remain as a fallback
        except (UserError, OSError) as error:
            log.warning("Keeping the previous styles. %s", error)
            return previous_styles, overrides
        return styles, overrides

    def _reload_scene(
        self, assets: LoadedAssets, scene_names: tuple[str, ...], scene_index: int, overrides: StyleOverrides
    ) -> LoadedAssets:
        """Returns `assets` with the scene `scene_names[scene_index]`. If its files are unchanged, it is reused."""
        name = scene_names[scene_index]
        is_first = scene_index == 0
        previous = assets.scene if scene_index == assets.scene_index else None
        report_progress = partial(self._set_progress, get_scene_title(Path(name)))
        if not previous:
            report_progress(0.0)
        scene = _read_scene(self._settings, self._corrections, name, is_first, previous, report_progress)
        if scene is not assets.scene:
            scene = apply_style_overrides(scene, overrides, strict=False)
            assets = replace(assets, scene=scene, canvas_path=find_canvas_path(self._settings, scene))
        return replace(assets, scene_names=scene_names, scene_index=scene_index)

    def _set_progress(self, title: str, fraction: float) -> None:
        self.progress = title, fraction


def _partition_dropped_paths(paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the names of the scenes at `paths`, and the paths that contain no scene."""
    scene_names: list[str] = []
    other_paths = []
    for path in paths:
        if names := find_dropped_scenes(Path(path)):
            scene_names += names
        else:
            other_paths.append(path)
    return scene_names, other_paths


def _remove_scene_from_menu(assets: LoadedAssets, scene_index: int) -> LoadedAssets:
    """The first scene always stays listed: the placement options apply to index 0."""
    if not 0 < scene_index < len(assets.scene_names):
        return assets
    names = assets.scene_names[:scene_index] + assets.scene_names[scene_index + 1 :]
    return replace(assets, scene_names=names, scene_index=names.index(assets.scene_names[assets.scene_index]))


def _restore_referenced_styles(assets: LoadedAssets, previous_styles: list[Style]) -> LoadedAssets:
    """Adds the `previous_styles` outside the cycle, which the retained scene's objects and strokes still use."""
    loaded_paths = {style.path for style in assets.styles}
    referenced = [style for style in previous_styles if not style.is_in_cycle and style.path not in loaded_paths]
    return replace(assets, styles=[*assets.styles, *referenced])
