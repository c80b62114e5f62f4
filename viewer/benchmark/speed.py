"""Times the viewer's frames and the original method's in one run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np
import psutil
from OpenGL import GL

from viewer import STARTED_S
from viewer.app.assets import LoadedAssets, load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.baseline import BASELINE_BACKENDS
from viewer.benchmark.lower_bounds import estimate_stage_bytes, measure_copy_bandwidth
from viewer.benchmark.paths import create_head_script
from viewer.benchmark.report import Row
from viewer.core.frame import DESKTOP, Hand, ScriptFrame
from viewer.core.geometry import Size, create_look_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.gl.context import describe_gl, is_software_renderer
from viewer.gl.objects import Texture
from viewer.gl.timers import BlockingTimer, GpuTimer, StageTimes
from viewer.gl.video_memory import get_free_video_memory_bytes
from viewer.inference.session import NetSession
from viewer.inference.style_files import find_styles

STYLED = "styled"
UNSTYLED = "unstyled"
BASELINE = "baseline"
WARM_UP_FRAME_COUNT = 12  # until jobs alternate between the eyes


@dataclass
class _Timing:
    """Per-frame times in milliseconds."""

    stages: list[StageTimes] = field(default_factory=list)
    frame_ms: list[float] = field(default_factory=list)  # on the host's clock, until the GPU has finished
    cpu_ms: list[float] = field(default_factory=list)  # the render thread's CPU time

    def get_times_ms(self, *stages: str) -> list[float]:
        """Returns the sum of `stages` in each frame, or the whole frame's time if no stage is given."""
        return [sum(frame.get(stage, 0.0) for stage in stages) for frame in self.stages] if stages else self.frame_ms


class SpeedBenchmark:
    """Needs a current GL context."""

    def __init__(
        self, settings: Settings, optics: Optics, eye_size: Size | None, frame_count: int, path_name: str
    ) -> None:
        self._settings = settings
        self._optics = optics
        self._frame_count = frame_count
        self._path_name = path_name
        self._eye_size = eye_size or optics.eye_size
        self._is_software_renderer = is_software_renderer()

    def measure_all(self, baseline_net: str, switch_count: int) -> dict[str, list[Row]]:
        """Returns the result tables by name."""
        assets = load_assets(self._settings)
        summary: Row = {"renderer": describe_gl(), "scene": assets.scene.name, "eye size": str(self._eye_size)}
        summary |= self._measure_start_up(assets)
        with self._create_viewer(self._settings, assets) as viewer:
            timings = {STYLED: self._time_frames(viewer, WARM_UP_FRAME_COUNT, self._frame_count)}
            session = viewer.pipeline.session_cache.sessions[viewer.style.path]
            summary |= {"backend": viewer.pipeline.session_cache.backend.name, "style": viewer.style.name}
            summary |= {
                "net size": str(session.size),
                "net stages": session.stage_count,
                "variant": str(session.variant),
            }
            jobs_per_frame = np.count_nonzero(timings[STYLED].get_times_ms("unscale")) / self._frame_count
            stage_bytes = estimate_stage_bytes(
                session, self._eye_size, jobs_per_frame * (2 if self._settings.cadence == 1 else 1)
            )
            del session
            if switch_count:
                summary |= self._measure_switching(viewer, switch_count)

        # These methods do the same work in every frame, so fewer frames suffice.
        short_frame_count = max(self._frame_count // 4, 2)
        single_style_assets = assets.select_single_style(assets.styles[0])
        with self._create_viewer(replace(self._settings, start_disabled=True), single_style_assets) as viewer:
            timings[UNSTYLED] = self._time_frames(viewer, 2, short_frame_count)
        original = replace(self._settings, stabilise=False, grain=0.0, shape_cues=0.0, motifs=0.0, cadence=1)
        with Viewer(
            original, replace(assets, styles=find_styles([baseline_net])), self._create_timer(), BASELINE_BACKENDS
        ) as viewer:
            timings[BASELINE] = self._time_frames(viewer, 2, short_frame_count)
            plain_ms = self._measure_plain_run_ms(
                viewer, viewer.pipeline.session_cache.sessions[viewer.style.path], min(short_frame_count, 10)
            )
        summary["copy GB/s"] = (bandwidth := measure_copy_bandwidth(self._create_timer())) / 1e9
        lower_bounds_ms = {stage: 1000 * byte_count / bandwidth for stage, byte_count in stage_bytes.items()}
        return {
            "facts": [{"fact": key, "value": value} for key, value in summary.items()],
            "stages": [
                {"method": method} | row
                for method, timing in timings.items()
                for row in _build_stage_rows(timing, lower_bounds_ms if method == STYLED else {})
            ],
            "totals": [*_build_total_rows(timings), {"method": "plain session.run", "net ms": plain_ms}],
        }

    def measure_stages(self) -> tuple[str, list[Row]]:
        """Returns a description of the configuration, and each stage's time."""
        with self._create_viewer(self._settings, load_assets(self._settings)) as viewer:
            timing = self._time_frames(viewer, WARM_UP_FRAME_COUNT, self._frame_count)
            session_cache = viewer.pipeline.session_cache
            size, variant = attrgetter("size", "variant")(session_cache.sessions[viewer.style.path])
            description = (
                f"{viewer.style.name} on {session_cache.backend.name}, {variant}; eyes {self._eye_size}, net {size}"
            )
        return description, [
            *_build_stage_rows(timing, {}),
            {"stage": "whole frame"} | _summarise_times(timing.get_times_ms()),
        ]

    def _measure_start_up(self, assets: LoadedAssets) -> Row:
        """Measures seconds from process start. As on a real-time display, frames do not wait for styles to load."""
        display = OffscreenDisplay(self._optics, self._eye_size, self._create_script(1))
        frame = replace(next(display.iter_frames()), capabilities=DESKTOP)
        row: Row = {}
        frames_ms = []
        with self._create_viewer(self._settings, assets) as viewer:
            while len(row) < 3:
                start_s = time.perf_counter()
                viewer.draw_frame(frame, display)  # constant time keeps the governor inactive
                GL.glFinish()
                frames_ms.append(1000 * (time.perf_counter() - start_s))
                reached = {"first frame s": True, "first paint s": viewer.pipeline.has_history}
                reached["all styles warm s"] = (
                    viewer.pipeline.has_history and viewer.pipeline.session_cache.is_warmed_up
                )
                row |= {name: time.perf_counter() - STARTED_S for name in reached if reached[name] and name not in row}
                time.sleep(frame.period_s)
        return row | {"worst frame while warming ms": max(frames_ms[1:], default=0.0)}

    def _create_timer(self) -> GpuTimer | BlockingTimer:
        return BlockingTimer() if self._is_software_renderer else GpuTimer()

    def _create_viewer(self, settings: Settings, assets: LoadedAssets) -> Viewer:
        return Viewer(settings, assets, self._create_timer())

    def _create_script(self, frame_count: int, press_interval: int = 0) -> list[ScriptFrame]:
        """Plays two seconds of the path back and forth with the palm in view. Presses the trigger at each interval."""
        head_frames = create_head_script(self._path_name, 180)
        palm_pose = create_look_pose((0.2, 1.3, -0.4), -90)
        script = []
        for index in range(frame_count):
            head = head_frames[179 - abs(index % 358 - 179)].head
            is_pressed = press_interval > 0 and index % press_interval == press_interval - 1
            script.append(ScriptFrame(index / 90, head, (Hand(), Hand(palm_pose, trigger=float(is_pressed)))))
        return script

    def _play_script(self, viewer: Viewer, script: Sequence[ScriptFrame]) -> _Timing:
        offset_s = (viewer.state.time_s or 0.0) + 1 / 90
        display = OffscreenDisplay(
            self._optics,
            self._eye_size,
            [replace(script_frame, time_s=script_frame.time_s + offset_s) for script_frame in script],
        )
        timing = _Timing()
        for frame in display.iter_frames():
            start_s = time.perf_counter()
            start_cpu_s = time.thread_time()
            viewer.draw_frame(frame, display)
            timing.cpu_ms.append(1000 * (time.thread_time() - start_cpu_s))
            GL.glFinish()  # as with a display's pacing, the next frame's commands never queue behind this one's
            timing.frame_ms.append(1000 * (time.perf_counter() - start_s))
            timing.stages += viewer.stage_times or viewer.timer.poll_stage_times()
        return timing

    def _time_frames(self, viewer: Viewer, untimed_count: int, frame_count: int) -> _Timing:
        timing = self._play_script(viewer, self._create_script(untimed_count + frame_count))
        return _Timing(timing.stages[untimed_count:], timing.frame_ms[untimed_count:], timing.cpu_ms[untimed_count:])

    def _measure_switching(self, viewer: Viewer, switch_count: int) -> Row:
        """Switches style on every tenth frame. Memory growth is measured from the end of the first cycle."""
        style_count = len(viewer.assets.styles)
        frames_ms = self._play_script(viewer, self._create_script(10 * style_count, press_interval=10)).get_times_ms()
        initial_memory_mb = _read_memory_mb()
        frames_ms += self._play_script(viewer, self._create_script(10 * switch_count, press_interval=10)).get_times_ms()
        row: Row = {}
        if style_count > 1:
            row["median switch frame / median frame"] = np.median(frames_ms[9::10]) / np.median(frames_ms)
            row["worst switch frame / median frame"] = max(frames_ms[9::10]) / np.median(frames_ms)
        for name, megabytes in _read_memory_mb().items():
            row |= {
                f"{name} MB": megabytes,
                f"{name} MB change in {10 * switch_count} frames": megabytes - initial_memory_mb[name],
            }
        return row

    def _measure_plain_run_ms(self, viewer: Viewer, session: NetSession, frame_count: int) -> float:
        """Times the naive implementation: read each eye back, call `session.run`, and upload the result."""
        model = session.net.model
        size = session.input_format.size
        runner, _ = viewer.pipeline.session_cache.backend.open_session(model.SerializeToString(), session.variant)
        times_ms = []
        with Texture(size, GL.GL_RGBA8) as texture:
            for _ in range(frame_count):
                start_s = time.perf_counter()
                for _ in viewer.images:
                    pixels = texture.read_pixels().copy()
                    feed = {model.graph.input[0].name: pixels[None, ..., :3].transpose(0, 3, 1, 2).astype(np.float32)}
                    pixels[..., :3] = runner.run(None, feed)[0][0].transpose(1, 2, 0).clip(0, 255)
                    texture.write_pixels(pixels)
                GL.glFinish()
                times_ms.append(1000 * (time.perf_counter() - start_s))
        return float(np.median(times_ms))


def _read_memory_mb() -> dict[str, float]:
    memory = {"host memory": psutil.Process().memory_info().rss / 2**20}
    if (free_bytes := get_free_video_memory_bytes()) is not None:
        memory["free video memory"] = free_bytes / 2**20
    return memory


def _summarise_times(times_ms: list[float]) -> Row:
    """Uses the mean, not the median, since a stage need not run in every frame."""
    return {"mean ms": np.mean(times_ms), "99% ms": np.percentile(times_ms, 99)}


def _build_stage_rows(timing: _Timing, lower_bounds_ms: dict[str, float]) -> list[Row]:
    return [
        {"stage": stage}
        | _summarise_times(timing.get_times_ms(stage))
        | ({"floor ms": lower_bounds_ms[stage]} if stage in lower_bounds_ms else {})
        for stage in dict.fromkeys(stage for frame in timing.stages for stage in frame)
    ]


def _build_total_rows(timings: dict[str, _Timing]) -> list[Row]:
    rows: list[Row] = []
    for method, timing in timings.items():
        row: Row = {"method": method}
        for name, stages in {"net": ("net",), "frame": ()}.items():
            if mean_ms := np.mean(timing.get_times_ms(*stages)):
                row |= {
                    f"{name} ms": mean_ms,
                    f"{name} speed-up": np.mean(timings[BASELINE].get_times_ms(*stages)) / mean_ms,
                }
        row["frame / unstyled"] = row["frame ms"] / np.mean(timings[UNSTYLED].get_times_ms())
        row["99% / median"] = np.divide(*np.percentile(timing.get_times_ms(), [99, 50]))
        rows.append(row | {"render thread ms": np.mean(timing.cpu_ms)})
    return rows
