"""Long-term degradation: compares one view in the first second with the same view after each phase of head motion."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from tqdm import tqdm

from viewer.app.assets import LoadedAssets, load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.metrics import RgbImage
from viewer.benchmark.paths import EYE_HEIGHT_M, GAZE_DEG
from viewer.benchmark.report import Row
from viewer.core.frame import ScriptFrame
from viewer.core.geometry import Fov, Matrix, Size, create_look_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics

# The end of each phase, as a fraction of the duration. All phases end in the same pose.
PHASE_ENDS = {
    "first second": 1 / 60,
    "swaying": 0.45,
    "to the wall and back": 0.6,
    "swaying again": 0.9,
    "standing": 1.0,
}
_FRAME_RATE_HZ = 30
_HALF_FOV_TANGENT = 0.55
_WALL_CLEARANCE_M = 0.4
_MAX_WALK_M = 4.0


def measure_wear(settings: Settings, optics: Optics, eye_size: Size | None, duration_s: float) -> list[Row]:
    """Measures the centre of the view, which stays visible while swaying, at the headset's pixels per degree."""
    side_px = round(
        2 * _HALF_FOV_TANGENT * optics.resize_eyes(eye_size).left_fov.compute_focal_px(eye_size or optics.eye_size)
    )
    optics = Optics(
        Size(side_px, side_px),
        Fov(-_HALF_FOV_TANGENT, _HALF_FOV_TANGENT, -_HALF_FOV_TANGENT, _HALF_FOV_TANGENT),
        optics.ipd_m,
    )
    assets = load_assets(settings)
    rows = []
    phase_by_end_frame = {
        round(fraction * duration_s * _FRAME_RATE_HZ): phase for phase, fraction in PHASE_ENDS.items()
    }
    end_frames = [
        ScriptFrame(frame_index / _FRAME_RATE_HZ, _compute_head_pose(0, 0, 0)) for frame_index in phase_by_end_frame
    ]
    unstyled_results = list(
        _play_script(replace(settings, start_disabled=True), assets, optics, end_frames, range(len(end_frames)))
    )
    is_animated = np.ptp([unstyled for unstyled, _ in unstyled_results], axis=0).max(2) > 8
    static_mask = ~ndimage.maximum_filter(is_animated, side_px // 16 + 1)
    walk_m = np.clip(unstyled_results[0][1] - _WALL_CLEARANCE_M, 0, _MAX_WALK_M)
    script = [
        ScriptFrame(index / _FRAME_RATE_HZ, _compute_head_pose(index / max(phase_by_end_frame), duration_s, walk_m))
        for index in range(max(phase_by_end_frame) + 1)
    ]
    for style in tqdm(assets.styles, unit="style"):
        images = [
            image
            for image, _ in _play_script(settings, replace(assets, styles=[style]), optics, script, phase_by_end_frame)
        ]
        rows += [
            {"style": style.name, "after": phase, **measure_degradation(image, images[0], unstyled, static_mask)}
            for phase, image, (unstyled, _) in zip(phase_by_end_frame.values(), images, unstyled_results, strict=True)
        ]
    return rows


def measure_degradation(
    image: RgbImage, first_image: RgbImage, unstyled: RgbImage, static_mask: NDArray[np.bool_]
) -> Row:
    """`image` and `first_image` show the same view, and `unstyled` is that view without a style."""
    high_pass = _filter_band(image, 0, 12)
    band_passes = [_filter_band(source, 2, 6)[static_mask].ravel() for source in (image, unstyled)]
    gradient = np.hypot(*np.gradient(high_pass, axis=(0, 1)))
    low_pass_change = _filter_band(image.astype(np.float32) - first_image, 16, math.inf)[static_mask]
    return {
        "stroke size px": float(2 * math.pi * high_pass.std() / np.sqrt(np.mean(gradient**2))),
        "contrast": float(high_pass.std()),
        "small forms %": float(100 * np.corrcoef(band_passes[0], band_passes[1])[0, 1]),
        "ghost": float(np.percentile(np.abs(low_pass_change), 99)),
    }


def _filter_band(image: NDArray, fine_px: float, coarse_px: float) -> NDArray[np.float32]:
    """Returns a difference of Gaussians. An infinite `coarse_px` gives a low-pass filter."""
    values = image.astype(np.float32)
    fine, coarse = (ndimage.gaussian_filter(values, (px, px, 0)) if px < math.inf else 0 for px in (fine_px, coarse_px))
    return np.subtract(fine, coarse)


def _compute_head_pose(fraction: float, duration_s: float, walk_m: float) -> Matrix:
    bounds = [0, *PHASE_ENDS.values()]
    phase = int(np.searchsorted(bounds[1:], fraction))
    phase_fraction = (fraction - bounds[phase]) / (bounds[phase + 1] - bounds[phase])
    span_s = duration_s * (bounds[phase + 1] - bounds[phase])
    sway = nod = ahead_m = 0.0
    if phase in (1, 3):
        sway, nod = (
            math.sin(math.pi * phase_fraction * math.ceil(span_s / half_period_s)) for half_period_s in (1.6, 2.3)
        )
    elif phase == 2:
        ahead_m = walk_m * math.sin(math.pi * phase_fraction) ** 2
    return create_look_pose((0.1 * sway, EYE_HEIGHT_M + 0.02 * nod, -ahead_m), 6 * nod, GAZE_DEG + 2 * sway)


def _play_script(
    settings: Settings,
    assets: LoadedAssets,
    optics: Optics,
    script: list[ScriptFrame],
    output_indices: range | dict[int, str],
) -> Iterator[tuple[RgbImage, float]]:
    """Yields the left eye's image and the distance ahead in metres, for each frame in `output_indices`."""
    display = OffscreenDisplay(optics, None, script)
    side_px = optics.eye_size.width
    with Viewer(settings, assets) as viewer:
        for frame_index, frame in enumerate(display.iter_frames()):
            if frame_index not in output_indices:
                viewer.advance_frame(frame, display)
            else:
                viewer.draw_frame(frame, display)
                centre_depths = viewer.images[0].read_depth_and_object_ids()[0][
                    side_px // 4 : 2 * side_px // 5, side_px // 3 : -side_px // 3
                ]
                yield viewer.images[0].read_colour(), float(np.percentile(centre_depths.clip(0, 1e3), 10))
