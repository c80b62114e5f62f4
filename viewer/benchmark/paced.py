"""Runs the real-time frame loop at a display's rate, with the governor on, and reports late frames and stage times."""

import cProfile
import itertools
import pstats
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from OpenGL import GL

from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import HEAD_PATHS
from viewer.benchmark.report import Row
from viewer.core.frame import DESKTOP, ScriptFrame
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.gl.timers import StageTimes

_WARM_UP_PHASE = "warming up"
_PROFILE_FRACTION = 0.2  # of the measured duration
_PROFILE_ROW_COUNT = 20


@dataclass(frozen=True)
class _FrameTiming:
    phase: str  # _WARM_UP_PHASE, or the governor's quality level
    host_ms: float  # until `Viewer.draw_frame` returned
    total_ms: float  # until the GPU had finished
    stages: list[StageTimes]


def measure_paced_frames(
    settings: Settings, optics: Optics, eye_size: Size | None, refresh_hz: float, duration_s: float, with_profile: bool
) -> dict[str, list[Row]]:
    """Draws until every style is warm, and then for `duration_s`. Needs a current GL context."""
    with Viewer(settings, load_assets(settings)) as viewer:
        frames = _draw_frames(viewer, optics, eye_size, refresh_hz)
        next(frames)  # the first frame allocates the render targets, and no display is waiting for it yet
        timings = list(itertools.takewhile(lambda timing: timing.phase == _WARM_UP_PHASE, frames))
        timings += _take_frames(frames, duration_s)
        tables = _summarise_timings(timings, period_ms=1000 / refresh_hz)
        if with_profile:
            with cProfile.Profile() as profile:
                frame_count = len(_take_frames(frames, _PROFILE_FRACTION * duration_s))
            tables["profile"] = _summarise_profile(profile, frame_count)
    return tables


def _draw_frames(viewer: Viewer, optics: Optics, eye_size: Size | None, refresh_hz: float) -> Iterator[_FrameTiming]:
    period_s = 1 / refresh_hz
    times_s = (index * period_s for index in itertools.count())
    display = OffscreenDisplay(
        optics, eye_size, (ScriptFrame(time_s, HEAD_PATHS["look-about"](time_s)) for time_s in times_s)
    )
    for frame in display.iter_frames():
        start_s = time.perf_counter()
        viewer.draw_frame(replace(frame, capabilities=DESKTOP, period_s=period_s, refresh_hz=refresh_hz), display)
        host_ms = 1000 * (time.perf_counter() - start_s)
        GL.glFinish()
        total_ms = 1000 * (time.perf_counter() - start_s)
        level = viewer.pipeline.level
        phase = f"{level.frames_per_job} frames a job, net at {level.size_step:.0%}"
        if not (viewer.pipeline.has_history and viewer.pipeline.session_cache.is_warmed_up):
            phase = _WARM_UP_PHASE
        time.sleep(max(0.0, start_s + period_s - time.perf_counter()))
        yield _FrameTiming(phase, host_ms, total_ms, viewer.stage_times)


def _take_frames(frames: Iterator[_FrameTiming], duration_s: float) -> list[_FrameTiming]:
    deadline_s = time.perf_counter() + duration_s
    return [next(frames), *itertools.takewhile(lambda _: time.perf_counter() < deadline_s, frames)]


def _summarise_timings(timings: Sequence[_FrameTiming], period_ms: float) -> dict[str, list[Row]]:
    frame_rows = []
    stage_rows = []
    for phase in dict.fromkeys(timing.phase for timing in timings):
        selected = [timing for timing in timings if timing.phase == phase]
        totals_ms = np.array([timing.total_ms for timing in selected])
        frame_rows.append(
            {
                "phase": phase,
                "frames": len(selected),
                "late": int(np.count_nonzero(totals_ms > period_ms)),
                "median ms": np.median(totals_ms),
                "99% ms": np.percentile(totals_ms, 99),
                "worst ms": totals_ms.max(),
                "median host ms": np.median([timing.host_ms for timing in selected]),
            }
        )
        stages = [stage_times for timing in selected for stage_times in timing.stages]
        names = dict.fromkeys(name for stage_times in stages for name in stage_times)
        means_ms = {f"{name} ms": np.mean([stage_times.get(name, 0.0) for stage_times in stages]) for name in names}
        stage_rows.append({"phase": phase} | means_ms)
    return {"frames": frame_rows, "stages": stage_rows}


def _summarise_profile(profile: cProfile.Profile, frame_count: int) -> list[Row]:
    functions = pstats.Stats(profile).get_stats_profile().func_profiles
    costliest = sorted(functions.items(), key=lambda item: -item[1].tottime)[:_PROFILE_ROW_COUNT]
    return [
        {"function": name, "file": Path(entry.file_name).name, "ms a frame": 1000 * entry.tottime / frame_count}
        for name, entry in costliest
    ]
