"""Turns a file's splats into a scene: places them, keeps them within the budget, and adds their proxy mesh."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from viewer.core.geometry import Axis, Matrix, create_look_pose
from viewer.io.outputs import compute_digest
from viewer.scene.correction import CORRECTED_NOTE, Correction
from viewer.scene.data import BUILT_IN_OBJECTS, Lighting, Scene
from viewer.scene.equirect import VIEWPOINT
from viewer.scene.formats import limits
from viewer.scene.formats.model import Point
from viewer.scene.formats.source import Source
from viewer.scene.placement import UPRIGHT_FROM_FILE
from viewer.scene.splats.data import Splats, SplatScan
from viewer.scene.splats.placement import ScanPlacement, choose_scan_placement
from viewer.scene.splats.proxy import build_proxy
from viewer.scene.splats.sampling import compute_lengths

_LIGHTING = Lighting(sun_intensity=0.0, ambient=1.0)  # for the hands
_DIGEST_SAMPLE_COUNT = 4096
_MAX_DISTANCE_M = 1e6


class PlacementOptions(NamedTuple):
    """The arguments of `load_scene` with these names."""

    scale: float | None
    start: Point | None
    up: Axis | None
    heading_deg: float | None
    correction: Correction | None
    previous: Scene | None


def compute_splat_digest(splats: Splats) -> str:
    """Identifies a file's splats. Coarse rounding hides the last bit of `exp`, which differs between machines."""
    positions = splats.positions[:: 1 + len(splats) // _DIGEST_SAMPLE_COUNT]
    offsets = positions - positions[0]
    fractions = offsets / max(np.abs(offsets).max(), 1e-30)
    return compute_digest(str(len(splats)).encode() + (fractions * 255).round().astype("<i2").tobytes())


def select_most_visible(splats: Splats, count: int) -> Splats:
    """Keeps the `count` splats that cover the largest solid angle from near the start."""
    squared_distances = np.square(compute_lengths(splats.positions - VIEWPOINT)) + 4
    return splats.select_rows(
        np.sort(np.argpartition(-splats.compute_coverage_areas() / squared_distances, count)[:count])
    )


def build_splat_scene(
    source: Source, splats: Splats, options: PlacementOptions, report_progress: Callable[[float], None]
) -> Scene:
    """The caller adds the scene's name and files."""
    digest = compute_splat_digest(splats)
    rest_from_file, scale_reason = _choose_placement(splats, options)
    report_progress(0.5)
    splats = splats.transform_by(rest_from_file)
    splats = replace(splats, positions=splats.positions.clip(-_MAX_DISTANCE_M, _MAX_DISTANCE_M).astype(np.float32))
    if len(splats) > limits.MAX_SPLATS:
        source.log_warning(f"showing the most visible {limits.MAX_SPLATS:,} of its {len(splats):,} splats.")
        splats = select_most_visible(splats, limits.MAX_SPLATS)
    report_progress(0.6)
    proxy = build_proxy(splats)
    report_progress(0.85)
    # The fitted ground is more accurate than the floor plane.
    is_height_known = options.start or options.previous or (options.correction and options.correction.lift_m)
    rise_m = 0.0 if is_height_known else -float(proxy.ground.sample_heights(np.zeros((1, 3)))[0])
    splats.positions[:, 1] += rise_m
    rise = create_look_pose((0, rise_m, 0))
    rest_from_file = rise @ rest_from_file
    if not options.previous:
        source.log_info(CORRECTED_NOTE if options.correction else _describe_placement(rest_from_file, scale_reason))
    return Scene(
        "",
        (*BUILT_IN_OBJECTS, *(replace(scene_object, rest_from_object=rise) for scene_object in proxy.objects)),
        lighting=_LIGHTING,
        rest_from_file=rest_from_file,
        has_generated_ground=True,
        splat_scan=SplatScan(splats, digest, proxy.ground.colour, proxy.enclosure_colour),
    )


def _choose_placement(splats: Splats, options: PlacementOptions) -> ScanPlacement:
    if options.previous:
        return ScanPlacement(options.previous.rest_from_file, "")
    if correction := options.correction:
        placement = choose_scan_placement(
            splats,
            correction.scale,
            options.start,
            np.array(correction.up),
            options.heading_deg,
            correction.is_up_exact,
        )
        return placement._replace(rest_from_file=create_look_pose((0, correction.lift_m, 0)) @ placement.rest_from_file)
    up = UPRIGHT_FROM_FILE[options.up][1, :3] if options.up else None
    return choose_scan_placement(splats, options.scale, options.start, up, options.heading_deg)


def _describe_placement(rest_from_file: Matrix, scale_reason: str) -> str:
    scale = np.linalg.norm(rest_from_file[:3, 0])
    up, start = (
        ",".join(f"{value:.12g}" for value in vector.round(2) + 0.0)
        for vector in (rest_from_file[1, :3] / scale, np.linalg.inv(rest_from_file)[:3, 3])
    )
    return (
        f"up is {up}, and a unit is {scale:.3g} m, {scale_reason}. You stand at {start}. "
        "The menu's Adjust page changes that."
    )
