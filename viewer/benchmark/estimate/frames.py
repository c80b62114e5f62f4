"""Plays a steady view, a snap turn and a fast turn with a headset's pacing on CUDA, and estimates each frame."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from OpenGL import GL

from viewer.app.assets import load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.estimate.cost_model import FRAME_ALLOWANCE_MS, PassWork
from viewer.benchmark.estimate.gl_recorder import GlRecorder
from viewer.benchmark.estimate.net_recorder import create_recording_backend
from viewer.benchmark.paths import HEAD_PATHS
from viewer.benchmark.report import Row
from viewer.core.frame import HEADSET, SCRIPT_HZ, KeyboardMouseInput, ScriptFrame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.display.submit_pass import SubmitPass
from viewer.gl.objects import Texture
from viewer.gl.timers import BlockingTimer, StageTimes
from viewer.render.gbuffer import GBuffer
from viewer.stylize.scheduler import DEFAULT_FRAMES_PER_JOB

STEADY = "steady"
FAST_TURN = "fast turn"
SNAP_TURN = "after a snap turn"
_BACKEND_NAME = "estimate"
_CYCLE_FRAME_COUNT = 2 * DEFAULT_FRAMES_PER_JOB  # one job for each eye
_MIN_REPORTED_MS = 0.02

FrameWork = list[PassWork]


class _StageCollector(BlockingTimer):
    """Prefixes each recorded pass with its stage. It reports no times, so the governor keeps the default level."""

    def __init__(self, recorder: GlRecorder) -> None:
        self._recorder = recorder
        self.frame_work: FrameWork = []

    def begin_frame(self) -> None:
        self.frame_work = []

    def end_stage(self, stage: str) -> None:
        self.frame_work += [replace(work, name=f"{stage}: {work.name}") for work in self._recorder.take_passes()]

    def poll_stage_times(self) -> list[StageTimes]:
        return []


class _SubmittingDisplay(OffscreenDisplay, ResourceScope):
    """Copies each eye into colour and depth images, as for a runtime."""

    def __init__(self, optics: Optics, eye_size: Size, script: list[ScriptFrame]) -> None:
        super().__init__(optics, eye_size, script)
        self._submit_pass = self.own(SubmitPass())
        self._colour = self.own(Texture(eye_size, GL.GL_SRGB8_ALPHA8))
        self._depth = self.own(Texture(eye_size, GL.GL_DEPTH_COMPONENT32F))

    def present_frame(self, images: tuple[GBuffer, GBuffer], on_drawn: Callable[[], None]) -> None:
        for image in images:
            self._submit_pass.copy_image(image, self._colour.name, self._depth.name, self._colour.size)
        on_drawn()


class _Player(ResourceScope):
    def __init__(self, settings: Settings, optics: Optics, eye_size: Size) -> None:
        self._recorder = self.own(GlRecorder())
        self._collector = _StageCollector(self._recorder)
        backends = {_BACKEND_NAME: create_recording_backend(self._recorder.add_pass)}
        settings = replace(settings, backend=_BACKEND_NAME)
        assets = load_assets(settings)
        self.viewer = self.own(
            Viewer(settings, assets.select_single_style(assets.styles[0]), self._collector, backends)
        )
        self._script = [ScriptFrame(0.0)]
        self._display = self.own(_SubmittingDisplay(optics, eye_size, self._script))
        self._frame_indices = itertools.count()

    def warm_up(self, path_name: str) -> None:
        """Always plays the same number of timed frames, so that every run measures the same views."""
        pipeline = self.viewer.pipeline
        self._script[0] = ScriptFrame(0.0, HEAD_PATHS[path_name](0.0))
        while not (pipeline.has_history and pipeline.session_cache.is_warmed_up):
            self._run_frame(is_drawn=False)
            time.sleep(1 / SCRIPT_HZ)
        self.play_frames(path_name, 3 * _CYCLE_FRAME_COUNT, is_recorded=False)

    def play_frames(
        self, path_name: str, frame_count: int, is_recorded: bool = True, begins_with_snap_turn: bool = False
    ) -> list[FrameWork]:
        frames = []
        self._recorder.is_recording = is_recorded
        for index in range(frame_count):
            time_s = next(self._frame_indices) / SCRIPT_HZ
            keys = KeyboardMouseInput(actions=("right",) if begins_with_snap_turn and not index else ())
            self._script[0] = ScriptFrame(time_s, HEAD_PATHS[path_name](time_s), keyboard_mouse=keys)
            self._run_frame(is_drawn=is_recorded)
            frames.append(self._collector.frame_work)
        return frames

    def _run_frame(self, is_drawn: bool) -> None:
        frame = replace(next(self._display.iter_frames()), capabilities=HEADSET._replace(help_page=None))
        (self.viewer.draw_frame if is_drawn else self.viewer.advance_frame)(frame, self._display)


def estimate_frames(settings: Settings, optics: Optics, eye_size: Size | None) -> dict[str, list[Row]]:
    """Returns the result tables by name. Needs a current GL context."""
    eye_size = eye_size or optics.eye_size
    with _Player(settings, optics, eye_size) as player:
        player.warm_up("look-about")
        frames_by_case = {STEADY: player.play_frames("look-about", _CYCLE_FRAME_COUNT)}
        frames_by_case[SNAP_TURN] = player.play_frames("look-about", _CYCLE_FRAME_COUNT, begins_with_snap_turn=True)
        player.play_frames("fast", 3 * _CYCLE_FRAME_COUNT, is_recorded=False)
        frames_by_case[FAST_TURN] = player.play_frames("fast", _CYCLE_FRAME_COUNT // 2)
        viewer = player.viewer
        facts = {
            "result": "an estimate for a GTX 1660 Ti, not a measurement",
            "scene": viewer.assets.scene.name,
            "style": viewer.style.name,
            "eye size": str(eye_size),
            "net size": str(viewer.pipeline.session_cache.sessions[viewer.style.path].size),
        }
    return {
        "facts": [{"fact": key, "value": value} for key, value in facts.items()],
        "passes": _build_pass_rows(frames_by_case[STEADY]),
        "frames": [_build_frame_row(case, frames) for case, frames in frames_by_case.items()],
    }


def _estimate_frame_ms(frame: FrameWork) -> float:
    return FRAME_ALLOWANCE_MS + sum(work.estimate_time_ms() for work in frame)


def _build_frame_row(case: str, frames: list[FrameWork]) -> Row:
    times_ms = [_estimate_frame_ms(frame) for frame in frames]
    return {
        "frame": case,
        "estimated worst ms": max(times_ms),
        "mean ms": sum(times_ms) / len(times_ms),
        "each frame": " ".join(f"{time_ms:.1f}" for time_ms in times_ms),
    }


def _build_pass_rows(frames: list[FrameWork]) -> list[Row]:
    """Counts and `ms` are sums over one of the frames that run the pass, averaged."""
    worst_frame = max(frames, key=_estimate_frame_ms)
    rows: list[Row] = []
    minor_ms = 0.0
    for name in dict.fromkeys(work.name for frame in frames for work in frame):
        runs_by_frame = [runs for frame in frames if (runs := [work for work in frame if work.name == name])]
        first_run, *other_runs = itertools.chain(*runs_by_frame)
        mean = sum(other_runs, first_run).scale_by(1 / len(runs_by_frame))
        time_ms = sum(work.estimate_time_ms() for work in (first_run, *other_runs)) / len(runs_by_frame)
        worst_ms = sum(work.estimate_time_ms() for work in worst_frame if work.name == name)
        if time_ms < _MIN_REPORTED_MS:
            minor_ms += worst_ms
            continue
        row: Row = {"pass": name, "frames": f"{len(runs_by_frame)}/{len(frames)}"}
        row |= {
            "M invocations": mean.invocation_count / 1e6 or "",
            "MB": mean.byte_count / 1e6,
            "M fetches": mean.fetch_count / 1e6 or "",
            "M operations": mean.operation_count / 1e6,
        }
        rows.append(row | {"estimated ms": time_ms, "in the worst frame": worst_ms or ""})
    return [*rows, {"pass": "smaller passes, and the allowance", "in the worst frame": minor_ms + FRAME_ALLOWANCE_MS}]
