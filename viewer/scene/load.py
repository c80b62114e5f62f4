"""Loads a shipped scene or a user's file. Uses no GL and no shared state, so any thread may call it."""

import logging
import math
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewer.core.errors import UnreadableMediaError, UserError
from viewer.core.geometry import Axis
from viewer.io.outputs import get_file_version
from viewer.scene.baked_lighting import make_unlit, separate_skies
from viewer.scene.clusters import split_large_meshes
from viewer.scene.correction import SCALE_RANGE, Correction
from viewer.scene.data import BUILT_IN_OBJECTS, Scene, SceneObject
from viewer.scene.files import EQUIRECT_SUFFIXES, extract_scene, find_scenes, get_scene_title, list_shipped_scenes
from viewer.scene.formats.gltf import read_gltf
from viewer.scene.formats.meshes import MAX_COORDINATE, InvalidSceneFile, recentre_objects
from viewer.scene.formats.model import Model, Point
from viewer.scene.formats.obj import read_obj
from viewer.scene.formats.ply import read_ply
from viewer.scene.formats.sog import SOG_INDEX_NAMES, read_sog
from viewer.scene.formats.source import Source, are_files_unchanged
from viewer.scene.formats.spherical import read_equirect_media
from viewer.scene.formats.splat_records import read_splat_records
from viewer.scene.formats.spz import read_spz
from viewer.scene.formats.stl import read_stl
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.lighting import choose_lighting
from viewer.scene.placement import Placement, apply_placement, choose_corrected_placement, choose_placement
from viewer.scene.splats.scene import PlacementOptions, build_splat_scene

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[Source, TextureLoader], Model]] = {
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".json": read_sog,
    ".obj": read_obj,
    ".ply": read_ply,
    ".sog": read_sog,
    ".splat": read_splat_records,
    ".spz": read_spz,
    ".stl": read_stl,
    ".vrm": read_gltf,
}
# Exceptions that a parser raises for a malformed file.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, AssertionError, ArithmeticError, RecursionError)


def load_scene(
    name_or_path: str,
    *,
    scale: float | None = None,
    start: Point | None = None,
    up: Axis | None = None,
    heading_deg: float | None = None,
    unlit: bool = False,
    animation: str | None = None,
    projection: str | None = None,
    correction: Correction | None = None,
    previous: Scene | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> Scene:
    """`scale` is in metres per unit. `start` is the user's floor position, in the file's coordinates.

    A `correction` replaces `scale` and `up`.

    A reload passes the `previous` scene and keeps its placement, so that an edit does not move the user. If no source
    file has changed, `previous` itself is returned.
    """
    if previous and are_files_unchanged(previous.files, previous.file_searches):
        return previous
    if scale is not None and not SCALE_RANGE[0] <= scale <= SCALE_RANGE[1]:
        raise UserError(f"--scene-scale is {scale:g}. It must lie between {SCALE_RANGE[0]:g} and {SCALE_RANGE[1]:g}.")
    if start is not None and not math.hypot(*start) < MAX_COORDINATE:
        raise UserError(
            f"--start is {','.join(f'{value:g}' for value in start)}. It must be three finite numbers, "
            f"less than {MAX_COORDINATE:g} units from the origin, such as 0,0,2.5."
        )
    name = find_scenes(name_or_path)[0]
    path = list_shipped_scenes().get(name, Path(name))
    files = {path: get_file_version(path)}
    try:
        if path.suffix.lower() in EQUIRECT_SUFFIXES:
            media, note = read_equirect_media(path, projection, heading_deg or 0.0, use_embedded_eye=True)
            if note:
                log.info("%s: %s", path.name, note)
            return Scene(path.stem, BUILT_IN_OBJECTS, files=files, equirect=media)
        # Invalid floating-point values are reported by validation, not as numpy warnings.
        with extract_scene(path) as model_path, np.errstate(all="ignore"):
            report_progress(0.1)
            model = _read_model(source := Source(model_path, animation), report_progress)
            options = PlacementOptions(scale, start, up, heading_deg, correction, previous)
            if model.splats:
                scene = build_splat_scene(source, model.splats, options, report_progress)
            else:
                scene = _build_mesh_scene(source, model, options, unlit, report_progress)
    except UnreadableMediaError:
        raise
    except UserError as error:
        raise UserError(f"Cannot load {path}: {error}") from error
    except MemoryError:
        raise UserError(f"Cannot load {path}: there is not enough memory. Simplify it.") from None
    if source.ignored_features:
        source.log_info(f"ignored: {', '.join(sorted(source.ignored_features, key=str.casefold))}.")
    # The files extracted from an archive no longer exist. The archive's version covers them.
    is_archive = model_path is not path
    files |= {file: version for file, version in source.file_versions.items() if not is_archive or file.exists()}
    return replace(
        scene,
        name=get_scene_title(path) if path.name in SOG_INDEX_NAMES else path.stem,
        files=files,
        is_shipped=name in list_shipped_scenes(),
        file_searches=() if is_archive else tuple(source.file_searches),
        load_messages=tuple(source.messages),
        correction=previous.correction if previous else correction,
    )


def _build_mesh_scene(
    source: Source, model: Model, options: PlacementOptions, unlit: bool, report_progress: Callable[[float], None]
) -> Scene:
    """The caller adds the scene's name and files."""
    objects, sky_names = (model.objects, []) if model.is_always_object else separate_skies(model.objects)
    model = replace(model, objects=make_unlit(objects) if unlit else objects)
    scale, start, up, heading_deg, correction, previous = options
    if previous:
        ground = previous.objects[-1] if previous.has_generated_ground else None
        placement = Placement(previous.rest_from_file, ground=ground)
    elif correction:
        placement = choose_corrected_placement(model, correction, start, heading_deg)
    else:
        placement = choose_placement(model, scale, start, up, heading_deg)
    report_progress(0.8)
    model = apply_placement(model, placement.rest_from_file)
    lighting = model.lighting or choose_lighting(model.objects, model.lights)
    model = replace(model, objects=split_large_meshes(model.objects))
    if sky_names:
        source.log_info(f"treated as sky: {', '.join(sky_names)}.")
    if placement.note:
        source.log_info(placement.note)
    generated_objects = [placement.ground] if placement.ground else []
    file_objects = _make_names_unique(
        [*model.objects, *model.galleries], reserved=[*BUILT_IN_OBJECTS, *generated_objects]
    )
    return Scene(
        "",
        (*BUILT_IN_OBJECTS, *file_objects, *generated_objects),
        tuple(model.spins),
        lighting,
        placement.rest_from_file,
        rig=model.rig if any(scene_object.skin for scene_object in file_objects) else None,
        has_generated_ground=bool(generated_objects),
    )


def _read_model(source: Source, report_progress: Callable[[float], None]) -> Model:
    textures = TextureLoader(source)
    try:
        if not (header := source.read_header()):
            raise UserError("it is empty. Export it again.")
        if header.startswith(b"version https://git-lfs"):
            raise UserError("it is a Git LFS pointer, not the scene itself. Run `git lfs pull`.")
        model = READERS[source.path.suffix.lower()](source, textures)
    except (*PARSE_ERRORS, struct.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error) or "its data is inconsistent"
        raise InvalidSceneFile(f"{cause:.200}") from error
    except OSError as error:
        raise UserError(f"{error}.") from error
    if model.splats:
        report_progress(0.3)
        return model
    if not all((np.abs(scene_object.rest_from_object) < MAX_COORDINATE).all() for scene_object in model.objects):
        raise InvalidSceneFile("an instance has an impossible transform")
    objects = [
        visible_object
        for scene_object in model.objects
        if scene_object.meshes and (visible_object := _make_transform_invertible(scene_object))
    ]
    if not objects:
        raise UserError("it has no triangles to show. Points and lines must be made into a mesh first.")
    report_progress(0.4)
    textures.decode_all()
    report_progress(0.6)
    return replace(model, objects=recentre_objects(objects))


def _make_transform_invertible(scene_object: SceneObject) -> SceneObject | None:
    """Normals need the inverse matrix. Gives a flattened object a small depth; returns None if the rank is below 2."""
    left_rotation, singular_values, right_rotation = np.linalg.svd(scene_object.rest_from_object[:3, :3])
    if singular_values[1] < 1e-10:
        return None
    if singular_values[2] > 1e-6 * singular_values[1]:
        return scene_object
    singular_values[2] = 1e-6 * singular_values[1] * np.sign(np.linalg.det(left_rotation @ right_rotation))
    matrix = scene_object.rest_from_object.copy()
    matrix[:3, :3] = left_rotation * singular_values @ right_rotation
    return replace(scene_object, rest_from_object=matrix)


def _make_names_unique(objects: list[SceneObject], reserved: list[SceneObject]) -> list[SceneObject]:
    """Renames a second `chair` to `chair (2)`, with `chair` as its nearest ancestor so that --mark still matches."""
    used_names = {scene_object.name for scene_object in objects}
    name_counts = Counter(scene_object.name for scene_object in reserved)
    renamed_objects = []
    for scene_object in objects:
        name_counts[scene_object.name] += 1
        if name_counts[scene_object.name] > 1:
            while (name := f"{scene_object.name} ({name_counts[scene_object.name]})") in used_names:
                name_counts[scene_object.name] += 1
            scene_object = replace(scene_object, name=name, ancestors=(*scene_object.ancestors, scene_object.name))
        renamed_objects.append(scene_object)
    return renamed_objects
