"""Positions a model in the world: an environment around the user, an object in front of them."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.core.geometry import Axis, Matrix, create_look_pose
from viewer.scene.axis_units import UNITS, choose_axis_and_unit
from viewer.scene.correction import CORRECTED_NOTE, Correction, create_upright_rotation
from viewer.scene.data import PunctualLight, SceneObject
from viewer.scene.floor import EYE_HEIGHT_M, KNEE_HEIGHT_M, find_floor_below
from viewer.scene.formats.meshes import MAX_COORDINATE
from viewer.scene.formats.model import Model, Point
from viewer.scene.framing import frame_object
from viewer.scene.rasteriser import NO_TRIANGLE, rasterise_view
from viewer.scene.surfaces import DIRECTION_COUNT, Surfaces

MIN_VIEW_COVERAGE = 0.1  # of the first view of an environment; with less, it is framed as an object
MAX_VIEW_DISTANCE_M = 12.0  # a longer view does not improve a heading's score
OPTIONS_HINT = "(--up, --scene-scale, --start and --heading change that)."
UPRIGHT_FROM_FILE: dict[Axis, Matrix] = {
    "y": np.eye(4),
    "z": np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]]),
    "x": np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]),
}


class Placement(NamedTuple):
    rest_from_file: Matrix
    note: str = ""  # describes the automatic choices, for the log
    ground: SceneObject | None = None  # generated under a framed object, in world space


def choose_placement(
    model: Model, scale: float | None, start: Point | None, up: Axis | None, heading_deg: float | None
) -> Placement:
    """`start` is in the file's coordinates. Each argument that is None is estimated."""
    default_up = up or model.up_axis
    if start := start or model.start_position:
        matrix = _create_recentring_matrix(np.array(start), scale or 1.0)
        return Placement(create_look_pose((0, 0, 0), -(heading_deg or 0)) @ UPRIGHT_FROM_FILE[default_up] @ matrix)

    objects = [scene_object for scene_object in model.objects if not scene_object.is_backdrop] or model.objects
    # The floor search uses float32, whose precision is too low for map coordinates.
    centred_from_file = _create_recentring_matrix(
        np.median([scene_object.rest_from_object[:3, 3] for scene_object in objects], axis=0), 1.0
    )
    get_surfaces = lru_cache(1)(lambda axis: Surfaces(objects, UPRIGHT_FROM_FILE[axis] @ centred_from_file))
    low = get_surfaces(default_up).min_corner
    high = get_surfaces(default_up).max_corner
    if not 1e-12 < (high - low).max() < MAX_COORDINATE:
        raise UserError(
            f"its triangles span {(high - low).max():g} units: no size, or an impossible one. Export it again."
        )
    axis_costs = {default_up: 0.0} if up else _get_axis_costs(model)
    units_m = [scale] if scale else list(UNITS)
    candidate = (
        None
        if model.is_always_object
        else choose_axis_and_unit(get_surfaces, axis_costs, units_m, model.is_up_axis_specified)
    )
    is_up_uncertain = default_up == "y" and not (up or model.is_up_axis_specified)
    if is_up_uncertain and _has_base_on_z(low - centred_from_file[:3, 3], high - centred_from_file[:3, 3]):
        default_up = "z"
    up, unit_m = (candidate.up, candidate.unit_m) if candidate else (default_up, scale or 1.0)
    upright_from_file = UPRIGHT_FROM_FILE[up] @ centred_from_file
    surfaces = candidate.surfaces if candidate else get_surfaces(up)

    if model.spawn_point:
        position = find_floor_below(surfaces, unit_m, (upright_from_file @ (*model.spawn_point, 1))[:3])
    elif candidate:
        position = candidate.floor.position
    else:
        return _place_object(surfaces, up, upright_from_file, scale, heading_deg)
    is_automatic = heading_deg is None and not model.spawn_point
    heading_deg = _choose_heading(surfaces, unit_m, position) if heading_deg is None else heading_deg
    if is_automatic and _measure_view_coverage(surfaces, unit_m, position, heading_deg) < MIN_VIEW_COVERAGE:
        return _place_object(
            get_surfaces(default_up), default_up, UPRIGHT_FROM_FILE[default_up] @ centred_from_file, scale, None
        )
    matrix = create_look_pose((0, 0, 0), -heading_deg) @ _create_recentring_matrix(position, unit_m) @ upright_from_file
    spawn_label = "its spawn point, " if model.spawn_point else ""
    point = ",".join(f"{value:.12g}" for value in np.linalg.inv(matrix)[:3, 3].round(2) + 0.0)
    units = f"a unit is {scale:g} m" if scale else f"its units are {UNITS[unit_m][0]}"
    note = f"{up.upper()} is up and {units}, so it is {(high - low).max() * unit_m:,.0f} m across."
    return Placement(matrix, f"{note} You stand at {spawn_label}{point} with heading {heading_deg:g} {OPTIONS_HINT}")


def choose_corrected_placement(
    model: Model, correction: Correction, start: Point | None, heading_deg: float | None
) -> Placement:
    """Finds the floor and the start as usual, in the model that `correction` turns upright."""
    rotation = create_upright_rotation(np.array(correction.up))
    start, spawn_point = (
        point and tuple((rotation[:3, :3] @ point).tolist())
        for point in (start or model.start_position, model.spawn_point)
    )
    upright_model = replace(apply_placement(model, rotation), spawn_point=spawn_point)
    placement = choose_placement(upright_model, correction.scale, start, "y", heading_deg)
    rest_from_file = create_look_pose((0, correction.lift_m, 0)) @ placement.rest_from_file @ rotation
    return Placement(rest_from_file, CORRECTED_NOTE, placement.ground)


def apply_placement(model: Model, rest_from_file: Matrix) -> Model:
    unscale = np.diag([*[1 / np.linalg.norm(rest_from_file[:3, 0])] * 3, 1.0])  # a pivot must stay rigid
    rig = model.rig
    objects, galleries = (
        [
            replace(scene_object, rest_from_object=rest_from_file @ scene_object.rest_from_object)
            for scene_object in scene_objects
        ]
        for scene_objects in (model.objects, model.galleries)
    )
    return replace(
        model,
        objects=objects,
        galleries=galleries,
        spins=[replace(spin, rest_from_pivot=rest_from_file @ spin.rest_from_pivot @ unscale) for spin in model.spins],
        rig=rig
        and replace(
            rig,
            fixed_transforms=np.where(
                rig.parents[:, None, None] < 0, rest_from_file @ rig.fixed_transforms, rig.fixed_transforms
            ),
        ),
        lights=[_transform_light(light, rest_from_file) for light in model.lights],
    )


def _transform_light(light: PunctualLight, matrix: Matrix) -> PunctualLight:
    direction = matrix[:3, :3] @ light.direction
    return replace(
        light,
        position=light.position and tuple((matrix[:3] @ (*light.position, 1)).tolist()),
        direction=tuple((direction / np.linalg.norm(direction)).tolist()),
        range=light.range * float(np.linalg.norm(matrix[:3, 0])),
    )


def _create_recentring_matrix(point: NDArray, scale: float) -> Matrix:
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[:3, 3] = -scale * point
    return matrix


def _get_axis_costs(model: Model) -> dict[Axis, float]:
    if model.is_up_axis_specified:
        return {"y": 0.0, "z": 1.0}
    return {model.up_axis: 0.0, "z" if model.up_axis == "y" else "y": 0.4, "x": 0.7}


def _has_base_on_z(low: NDArray, high: NDArray) -> bool:
    """Returns True if the model's base is at the origin with Z up. A model thin along Z is more likely a sign."""
    size = high - low
    is_centred = (np.minimum(-low, high) > size / 4)[:2].all()
    return bool(is_centred and abs(low[2]) < 0.02 * size[2] and size[2] > 0.5 * size.max())


def _choose_heading(surfaces: Surfaces, unit_m: float, position: NDArray) -> float:
    """Returns the heading, in degrees, with the longest view that contains geometry."""
    knee_distances_m, eye_distances_m = (
        unit_m * surfaces.cast_horizontal_rays(position + np.array([0, height_m / unit_m, 0]))
        for height_m in (KNEE_HEIGHT_M, EYE_HEIGHT_M)
    )
    ray_scores = np.log(eye_distances_m.clip(0.3, MAX_VIEW_DISTANCE_M)) + np.where(
        np.isfinite(np.minimum(knee_distances_m, eye_distances_m)), 1.5, 0
    )
    headings = (np.arange(DIRECTION_COUNT) * 360 / DIRECTION_COUNT + 180) % 360 - 180
    view_weights = np.cos(np.radians(headings[:, None] - headings)).clip(0) ** 4
    # Among similar scores, prefer a heading along the file's axes, and most of all its forward axis.
    scores = view_weights @ ray_scores / view_weights[0].sum()
    scores[headings % 90 == 0] += 0.1
    scores[headings == 0] += 0.1
    return float(headings[scores.argmax()])


def _measure_view_coverage(surfaces: Surfaces, unit_m: float, position: NDArray, heading_deg: float) -> float:
    """Returns the fraction of the first view that the model covers."""
    triangle_indices, _ = rasterise_view(
        surfaces, create_look_pose(position + np.array([0, EYE_HEIGHT_M / unit_m, 0]), heading_deg)
    )
    return float(np.mean(triangle_indices != NO_TRIANGLE))


def _place_object(
    surfaces: Surfaces, up: Axis, surfaces_from_file: Matrix, scale: float | None, heading_deg: float | None
) -> Placement:
    framing = frame_object(surfaces, scale, heading_deg)
    size_m = np.ptp(surfaces.subject_bounds, axis=0).max() * framing.scale
    note = (
        f"{up.upper()} is up. It stands in front of you, {size_m:.3g} m across, at scale {framing.scale:.3g}, "
        f"seen with heading {framing.heading_deg:g} {OPTIONS_HINT}"
    )
    return Placement(framing.world_from_surfaces @ surfaces_from_file, note, framing.ground)
