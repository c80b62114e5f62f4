"""Default lighting for a scene without lighting metadata: its punctual lights, and ambient occlusion volumes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import STATIC_TRANSFORM, Lighting, OcclusionVolume, PunctualLight, SceneObject
from viewer.scene.mesh_instances import MIN_SOLID_ALPHA, get_alpha_range
from viewer.scene.surfaces import Surfaces, sample_triangle_points

MAX_LIGHTS = 16
LIGHT_RADIUS_M = 0.5  # attenuation is clamped within this distance
# Each volume's cell size, maximum half-width and maximum half-height, in metres around the start position.
_VOLUME_SIZES = ((0.045, 6.5, 1.9), (0.11, 16.0, 4.5), (0.27, 40.0, 11.0))
_VOLUME_CENTRE = np.array([0, 1.5, 0])
_SAMPLES_PER_CELL = 10
_MAX_SAMPLE_COUNT = 2_000_000
_BORDER_CELLS = 4
_AMBIENT_WITH_LIGHTS = 0.4
_TARGET_IRRADIANCE = 0.7


def choose_lighting(objects: list[SceneObject], lights: list[PunctualLight]) -> Lighting:
    """`objects` and `lights` are in world space."""
    static_objects = [
        scene_object
        for scene_object in objects
        if scene_object.transform_index == STATIC_TRANSFORM and not scene_object.is_backdrop
    ]
    is_solid = {
        mesh: get_alpha_range(mesh)[0] >= MIN_SOLID_ALPHA
        for scene_object in static_objects
        for mesh in scene_object.meshes
    }
    solid_objects = [
        replace(scene_object, meshes=meshes)
        for scene_object in static_objects
        if (meshes := tuple(filter(is_solid.get, scene_object.meshes)))
    ]
    surfaces = Surfaces(solid_objects, np.eye(4)) if solid_objects else None
    lighting = Lighting(auto_exposure=True)
    if surfaces and not all(mesh.material.unlit for scene_object in objects for mesh in scene_object.meshes):
        lighting = replace(
            lighting,
            occlusion_volumes=tuple(_build_occlusion_volume(surfaces, *volume_size) for volume_size in _VOLUME_SIZES),
        )
    if suns := [light for light in lights if light.position is None]:
        sun = max(suns, key=lambda light: sum(light.colour))
        towards_sun = np.negative(sun.direction)
        colour = np.divide(sun.colour, max(sun.colour))
        lighting = replace(lighting, towards_sun=tuple(towards_sun.tolist()), sun_colour=tuple(colour.tolist()))
    if lights := [light for light in lights if light.position is not None]:
        lighting = replace(lighting, lights=_normalise_lights(lights, surfaces), ambient=_AMBIENT_WITH_LIGHTS)
    return lighting


def _normalise_lights(lights: list[PunctualLight], surfaces: Surfaces | None) -> tuple[PunctualLight, ...]:
    """Returns the MAX_LIGHTS strongest lights, normalised.

    Exporters' intensity units differ by factors of hundreds, so only the ratios are kept.
    """
    points = _VOLUME_CENTRE[None]
    if surfaces:
        proximity = 1 / (16 + np.square(np.maximum(surfaces.min_corners, -surfaces.max_corners).clip(0)).sum(0))
        points = np.vstack([points, surfaces.sample_points(np.minimum(surfaces.areas, 100) * proximity, 300)[0]])
    offsets = points[:, None] - [light.position for light in lights]
    squared_distances = np.square(offsets).sum(2) + LIGHT_RADIUS_M**2
    cosines = (offsets * [light.direction for light in lights]).sum(2) / np.sqrt(squared_distances)
    is_lit = (cosines > [light.cone_cosines[0] for light in lights]) & (
        squared_distances < np.square([light.range for light in lights])
    )
    irradiance = np.array([max(light.colour) for light in lights]) / squared_distances
    kept_indices = np.argsort(-irradiance.sum(0), kind="stable")[:MAX_LIGHTS]
    if is_lit[:, kept_indices].any():
        irradiance = np.where(is_lit, irradiance, 0)
    totals = irradiance[:, kept_indices].sum(1)
    gain = _TARGET_IRRADIANCE / np.percentile(totals[totals > 0], 75)
    return tuple(
        replace(lights[index], colour=tuple((gain * np.array(lights[index].colour)).tolist())) for index in kept_indices
    )


def _build_occlusion_volume(
    surfaces: Surfaces, cell_m: float, half_width_m: float, half_height_m: float
) -> OcclusionVolume:
    half_extent = np.array([half_width_m, half_height_m, half_width_m])
    centre = np.clip(
        _VOLUME_CENTRE, np.minimum(surfaces.min_corner + half_extent, _VOLUME_CENTRE + 0.7 * half_extent), None
    )
    centre = np.clip(centre, None, np.maximum(surfaces.max_corner - half_extent, _VOLUME_CENTRE - 0.7 * half_extent))
    low = np.maximum(surfaces.min_corner, centre - half_extent) - _BORDER_CELLS * cell_m
    high = np.maximum(np.minimum(surfaces.max_corner, centre + half_extent) + _BORDER_CELLS * cell_m, low + cell_m)
    shape = 4 * np.ceil((high - low) / cell_m / 4).astype(int)  # OpenGL aligns rows to 4 bytes
    cells = np.zeros(shape[::-1], np.uint16)
    triangles, areas = _select_triangles_in_box(surfaces, low, high)
    if (area := float(areas.sum(dtype=float)) / cell_m**2) > 0:
        count = int(min(_SAMPLES_PER_CELL * area + 1, _MAX_SAMPLE_COUNT))
        x, y, z = (
            (
                (sample_triangle_points(triangles, areas, count, is_low_discrepancy=True)[0] - low.astype("f4"))
                / np.float32(cell_m)
            )
            .astype(np.int32)
            .T
        )
        is_inside = (np.minimum(np.minimum(x, y), z) > 0) & (x < shape[0]) & (y < shape[1]) & (z < shape[2])
        cell_indices, counts = np.unique(((z * shape[1] + y) * shape[0] + x)[is_inside], return_counts=True)
        # Density is clamped: two faces of a board, or a rug on a floor, occlude no more than one surface.
        cells.ravel()[cell_indices] = (
            np.minimum(counts * area / count, 1.4) * OcclusionVolume.PLANE_DENSITY * 16 / 6 * 1.15
        )
    is_clipped = (low > surfaces.min_corner)[::-1], (high < surfaces.max_corner)[::-1]
    for axis in range(3):
        cells = _fade_edges(_blur_cells(cells.swapaxes(0, axis)), is_clipped[0][axis], is_clipped[1][axis]).swapaxes(
            0, axis
        )
    return OcclusionVolume(np.minimum(cells, 255).astype(np.uint8, order="C"), tuple(low.tolist()), cell_m)


def _select_triangles_in_box(surfaces: Surfaces, low: NDArray, high: NDArray) -> tuple[NDArray, NDArray]:
    """Returns the triangles that overlap the box, and their areas.

    Triangles much larger than the box are subdivided, or few samples would fall inside it.
    """
    overlaps = ((surfaces.min_corners < high[:, None]) & (surfaces.max_corners > low[:, None])).all(0)
    is_large = (surfaces.max_corners - surfaces.min_corners).max(0) > (max_extent := (high - low).max() / 2)
    batches = [(surfaces.triangles.compress(overlaps & ~is_large, 0), surfaces.areas[overlaps & ~is_large])]
    triangles = surfaces.triangles[overlaps & is_large]
    areas = surfaces.areas[overlaps & is_large]
    while 0 < len(triangles) < 50_000:
        points = np.concatenate([triangles, (triangles + np.roll(triangles, -1, 1)) / 2], 1)
        triangles = points[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]].reshape(-1, 3, 3)
        areas = areas.repeat(4) / 4
        overlaps = ((triangles.min(1) < high) & (triangles.max(1) > low)).all(1)
        is_large = np.ptp(triangles, axis=1).max(1) > max_extent
        batches.append((triangles[overlaps & ~is_large], areas[overlaps & ~is_large]))
        triangles = triangles[overlaps & is_large]
        areas = areas[overlaps & is_large]
    all_triangles, all_areas = zip(*batches, (triangles, areas), strict=True)
    return np.concatenate(all_triangles), np.concatenate(all_areas)


def _blur_cells(cells: NDArray) -> NDArray:
    """Applies the kernel (1, 4, 6, 4, 1) / 16 along the first axis."""
    total = 6 * cells + 8
    for step, weight in ((1, 4), (2, 1)):
        total[step:] += weight * cells[:-step]
        total[:-step] += weight * cells[step:]
    return total >> 4


def _fade_edges(cells: NDArray[np.uint16], fade_start: bool, fade_end: bool) -> NDArray[np.uint16]:
    """Fades `cells` to zero at each end of the first axis where the scene continues, to hide the boundary."""
    length = max(len(cells) // 8, 1)
    ramp = np.linspace(0, 1, length, dtype=np.float32)[:, None, None]
    for view, is_faded in ((cells, fade_start), (cells[::-1], fade_end)):
        if is_faded:
            view[:length] = view[:length] * ramp
    return cells
