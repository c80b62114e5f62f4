"""Times frames with several styles and with many strokes. Cases are interleaved, so all see the same system load."""

import itertools
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from OpenGL import GL

from viewer.app.assets import LoadedAssets, load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.benchmark.report import Row
from viewer.brush.strokes import StyleReference
from viewer.core.errors import UserError
from viewer.core.frame import LEFT, Frame
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.gl.context import is_software_renderer
from viewer.gl.timers import BlockingTimer, GpuTimer
from viewer.inference.style_files import get_unique_names
from viewer.scene.selection import Selection

STYLE_COUNT = 4
STROKE_COUNT = 5000
DABS_PER_STROKE = 10
_UNTIMED_FRAME_COUNT = 8
_RADIUS_RANGE_DEG = (2.0, 10.0)


def measure_painting(settings: Settings, optics: Optics, eye_size: Size | None, frame_count: int) -> list[Row]:
    assets = load_assets(settings)
    if len(assets.styles) < STYLE_COUNT:
        raise UserError(
            f"The painting benchmark needs {STYLE_COUNT} styles, but has {len(assets.styles)}. "
            "Add --style options, or omit them all."
        )
    assets = replace(assets, styles=assets.styles[:STYLE_COUNT])
    style_names = get_unique_names(assets.styles)
    brush_settings = replace(settings, target="brush")
    display = OffscreenDisplay(optics, eye_size, create_head_script("look-about", _UNTIMED_FRAME_COUNT + frame_count))
    script = list(display.iter_frames())
    cases = {
        "one style": (settings, assets),
        f"{STYLE_COUNT} styles": (settings, _distribute_styles(assets, style_names)),
        "brush, no strokes": (brush_settings, assets),
        f"brush, {STROKE_COUNT:,} strokes": (brush_settings, assets),
        f"brush, {STROKE_COUNT:,} strokes in {STYLE_COUNT} styles": (brush_settings, assets),
    }
    with ExitStack() as stack:
        timer_type = BlockingTimer if is_software_renderer() else GpuTimer
        viewers = {name: stack.enter_context(Viewer(*case, timer_type())) for name, case in cases.items()}
        *_, single_style_viewer, multi_style_viewer = viewers.values()
        for viewer in viewers.values():
            viewer.draw_frame(script[0], display)
        _add_random_strokes(single_style_viewer, style_names[:1])
        _add_random_strokes(multi_style_viewer, style_names)
        for frame, viewer in itertools.product(script[1 : _UNTIMED_FRAME_COUNT - 1], viewers.values()):
            viewer.advance_frame(frame, display)
        for viewer in viewers.values():  # a driver compiles a shader when it first draws
            viewer.draw_frame(script[_UNTIMED_FRAME_COUNT - 1], display)
        times_ms = [
            [_time_frame(viewer, frame, display) for viewer in viewers.values()]
            for frame in script[_UNTIMED_FRAME_COUNT:]
        ]
    means_ms = np.mean(times_ms, 0)
    return [
        {
            "case": name,
            "frame ms": frame_ms,
            "eyes ms": eyes_ms,
            "/ one style": frame_ms / means_ms[0, 0],
            "/ no strokes": frame_ms / means_ms[2, 0],
        }
        for name, (frame_ms, eyes_ms) in zip(cases, means_ms, strict=True)
    ]


def _time_frame(viewer: Viewer, frame: Frame, display: OffscreenDisplay) -> tuple[float, float]:
    """Returns the milliseconds of the whole frame and of its eye pass."""
    GL.glFinish()
    start_s = time.perf_counter()
    viewer.draw_frame(frame, display)
    GL.glFinish()
    return 1000 * (time.perf_counter() - start_s), (viewer.stage_times or viewer.timer.poll_stage_times())[-1]["eyes"]


def _distribute_styles(assets: LoadedAssets, style_names: list[str]) -> LoadedAssets:
    """Assigns styles to objects round-robin, which puts a style boundary at most silhouettes."""
    objects = [
        replace(scene_object, style=style_names[index % STYLE_COUNT] if scene_object.meshes else None)
        for index, scene_object in enumerate(assets.scene.objects)
    ]
    scene = replace(assets.scene, objects=tuple(objects))
    return replace(assets, scene=scene, selection=Selection(scene))


def _add_random_strokes(viewer: Viewer, style_names: list[str]) -> None:
    """Adds strokes of random size, each from a point visible to the left eye and perpendicular to its view ray."""
    rng = np.random.default_rng(0)
    strokes = viewer.world.strokes
    eye = viewer.snapshot.eyes[LEFT]
    depths = viewer.images[LEFT].read_depth_and_object_ids()[0][::-1]
    object_ids = viewer.images[LEFT].read_depth_and_object_ids(viewer.assets.scene)[1][::-1]
    rows, columns = np.nonzero(np.isfinite(depths))
    for stroke_index, pixel_index in enumerate(rng.integers(len(rows), size=STROKE_COUNT)):
        row = rows[pixel_index]
        column = columns[pixel_index]
        point = eye.get_space_from_image() @ (
            column / depths.shape[1],
            row / depths.shape[0],
            1,
            1 / depths[row, column],
        )
        view_ray = (start := point[:3] / point[3]) - eye.pose[:3, 3]
        radius_m = float(np.linalg.norm(view_ray) * np.tan(np.radians(rng.uniform(*_RADIUS_RANGE_DEG))))
        step = 0.5 * radius_m * (tangent := np.cross(view_ray, rng.normal(size=3))) / np.linalg.norm(tangent)
        style = StyleReference(style_names[stroke_index % len(style_names)])
        normal = -view_ray / np.linalg.norm(view_ray)
        for dab_index in range(DABS_PER_STROKE):
            dab_start = start + dab_index * step
            strokes.add_segment(style, object_ids[row, column], dab_start, dab_start + step, radius_m, normal)
        strokes.end_stroke()
