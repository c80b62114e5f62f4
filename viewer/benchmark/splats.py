"""Compares frames of a splat scan with drawing its sorted splats straight into both eyes, in one run."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from OpenGL import GL

from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import create_head_script
from viewer.benchmark.report import Row
from viewer.benchmark.speed import WARM_UP_FRAME_COUNT
from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.gl.timers import BlockingTimer
from viewer.render.splat_pass import SplatTarget
from viewer.render.splat_sorter import pack_sort_columns, sort_splats
from viewer.render.splat_source import SplatSource
from viewer.scene.splats.data import SplatScan

_DIRECT = "sorted splats in both eyes"


class _CpuTimer(BlockingTimer):
    """Also sums the process's CPU time in the eye pass, which other programs' load does not affect."""

    eye_pass_ms = 0.0
    _stage_start_s = 0.0

    def end_stage(self, stage: str) -> None:
        super().end_stage(stage)
        if stage == "eyes":
            self.eye_pass_ms += 1000 * (time.process_time() - self._stage_start_s)
        self._stage_start_s = time.process_time()

    def begin_frame(self) -> None:
        super().begin_frame()
        self._stage_start_s = time.process_time()


def measure_splats(settings: Settings, optics: Optics, eye_size: Size | None, frame_count: int) -> list[Row]:
    """Needs a current GL context."""
    assets = load_assets(settings)
    assets = assets.select_single_style(assets.styles[0])
    if not (scan := assets.scene.splat_scan):
        raise UserError(f"{settings.scene} has no Gaussian splats. Pass a scan to --scene.")
    rows = []
    for method, is_disabled in (("styled", False), ("unstyled", True)):
        display = OffscreenDisplay(
            optics, eye_size, create_head_script("look-about", WARM_UP_FRAME_COUNT + frame_count)
        )
        frames = list(display.iter_frames())
        with Viewer(replace(settings, start_disabled=is_disabled), assets, timer := _CpuTimer()) as viewer:
            for frame in frames[: WARM_UP_FRAME_COUNT - 1]:
                viewer.advance_frame(frame, display)
            viewer.draw_frame(frames[WARM_UP_FRAME_COUNT - 1], display)
            timer.eye_pass_ms = 0.0
            times = _time_calls([partial(viewer.draw_frame, frame, display) for frame in frames[WARM_UP_FRAME_COUNT:]])
            rows.append({"method": method, **times, "eye pass CPU ms": timer.eye_pass_ms / frame_count})
            if is_disabled:
                rows.append({"method": _DIRECT, **_time_direct_frames(viewer, scan, frames[-1].eye_size)})
    direct = rows[-1]
    return [
        row | {"speed-up": direct["frame ms"] / row["frame ms"], "CPU speed-up": direct["CPU ms"] / row["CPU ms"]}
        for row in rows
    ]


def _time_calls(calls: list[Callable[[], None]]) -> Row:
    """Returns their mean wall-clock and CPU time."""
    GL.glFinish()
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    for call in calls:
        call()
        GL.glFinish()
    return {
        "frame ms": 1000 * (time.perf_counter() - start_s) / len(calls),
        "CPU ms": 1000 * (time.process_time() - start_cpu_s) / len(calls),
    }


def _time_direct_frames(viewer: Viewer, scan: SplatScan, eye_size: Size) -> Row:
    """Times only the projection and blending: no sort, sky, depth or presentation."""
    source = viewer.world.source
    assert isinstance(source, SplatSource)
    eyes = viewer.snapshot.eyes
    order = sort_splats(pack_sort_columns(scan.splats), np.mean([eye.pose[:3, 3] for eye in eyes], axis=0).tolist())
    with SplatTarget(eye_size, len(scan.splats)) as target:

        def draw_eyes() -> None:
            for eye in eyes:
                target.begin_view(eye, order, math.inf)
                source.splat_pass.draw_slice(target, 0.0, 1.0)

        return _time_calls([draw_eyes] * 2)
