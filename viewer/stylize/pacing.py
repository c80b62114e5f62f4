"""Decides how much work a frame does: what fits its deadline, or all that a reproducible result needs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from viewer.core.frame import SCRIPT_HZ, DisplayCapabilities, Frame
from viewer.core.settings import Settings
from viewer.gl.timers import StageTimes
from viewer.gl.video_memory import VideoMemoryMonitor
from viewer.inference.backends.base import Backend
from viewer.live_training.gpu_share import FULL_GPU_SHARE, GpuShareController
from viewer.stylize.governor import Governor, QualityLevel, RefreshRateEstimator, build_quality_levels
from viewer.stylize.job_queue import WorkBudget
from viewer.stylize.scheduler import DEFAULT_FRAMES_PER_JOB

STYLING_STAGES = ("canvas", "recall", "scale", "net", "survey", "unscale", "merge")
CPU_JOB_S = 0.125  # on the CPU, inference costs a frame nothing, so the governor limits a job's duration instead
_LATE_FRAME_PERIODS = 1.5
_BOTH_EYES = 2.0  # a work fraction that completes a job for each eye


class WorkDemand(NamedTuple):
    """The work that the styles' schedulers request of one frame."""

    work_fraction: float
    buffers_per_style: int
    style_count: int  # of those with a ready session
    starting_style_count: int  # of those without a complete history
    has_active_job: bool
    is_gpu_busy: bool  # this frame has captured a CUDA graph
    frame_interval_s: float


class FramePlan(NamedTuple):
    budget: WorkBudget
    is_immediate: bool  # the jobs that start in this frame are displayed in it


class FrameLoad(NamedTuple):
    """The cost of the frames that the GPU has completed since the previous report."""

    stage_times: Sequence[StageTimes]
    frame_interval_s: float
    inference_time_s: float  # on the host's clock
    has_active_job: bool
    is_steady: bool  # false during warm-up, a boost or an export


class Pacing(Protocol):
    @property
    def is_blocking(self) -> bool:
        """Whether a frame waits for workers and readbacks, and counts time by the script's clock."""

    @property
    def level(self) -> QualityLevel: ...

    @property
    def unstabilised_cadence(self) -> int:
        """The frames from one of an eye's jobs to the next, with the stabiliser off."""

    def plan_frame(self, demand: WorkDemand, backend: Backend) -> FramePlan: ...

    def configure_governor(self, backend: Backend, stage_count: int) -> None:
        """Call this when the backend or the net may have changed."""

    def observe_load(self, frame: Frame, load: FrameLoad, backend: Backend) -> None:
        """May change `level`."""

    def grant_training_share(self, is_training_on_gpu: bool) -> float:
        """Returns the share of the GPU's time that live training may take. Call once per frame."""


def create_pacing(capabilities: DisplayCapabilities, settings: Settings) -> Pacing:
    return RealTimePacing(settings, capabilities.is_head_mounted) if capabilities.is_realtime else DeterministicPacing()


class DeterministicPacing:
    """For offscreen runs: the same script gives the same images on any machine."""

    is_blocking = True
    level = QualityLevel()
    unstabilised_cadence = 1

    def plan_frame(self, demand: WorkDemand, backend: Backend) -> FramePlan:
        is_immediate = demand.starting_style_count > 0
        work_fraction = _BOTH_EYES if is_immediate else demand.work_fraction
        # A script with long frames gets as many jobs as their duration allows at 90 Hz.
        affordable_job_count = int(demand.frame_interval_s * SCRIPT_HZ / DEFAULT_FRAMES_PER_JOB)
        job_count = max(
            demand.buffers_per_style if work_fraction >= _BOTH_EYES else 1,
            demand.buffers_per_style * demand.starting_style_count,
            min(affordable_job_count, demand.buffers_per_style * demand.style_count),
        )
        if is_immediate and demand.has_active_job:
            job_count += 1
        return FramePlan(WorkBudget(work_fraction, job_count, wait=True), is_immediate)

    def configure_governor(self, backend: Backend, stage_count: int) -> None:
        """The quality level is fixed."""

    def observe_load(self, frame: Frame, load: FrameLoad, backend: Backend) -> None:
        """The quality level is fixed."""

    def grant_training_share(self, is_training_on_gpu: bool) -> float:
        return FULL_GPU_SHARE


class RealTimePacing:
    """For a headset or a window: no frame waits, and the governor trades quality for the refresh rate."""

    is_blocking = False

    def __init__(self, settings: Settings, is_head_mounted: bool) -> None:
        self._settings = settings
        self._is_head_mounted = is_head_mounted
        self._training_share = GpuShareController()
        self._is_training_on_gpu = False
        self._governor = Governor([QualityLevel()], QualityLevel())
        self._governor_key: tuple[str, int] | None = None
        self._refresh_rate = RefreshRateEstimator()
        self._video_memory = VideoMemoryMonitor()

    @property
    def level(self) -> QualityLevel:
        return self._governor.level

    @property
    def unstabilised_cadence(self) -> int:
        return 2 * self.level.frames_per_job

    def plan_frame(self, demand: WorkDemand, backend: Backend) -> FramePlan:
        work_fraction = demand.work_fraction if backend.uses_gpu else _BOTH_EYES
        job_count = demand.buffers_per_style if work_fraction >= _BOTH_EYES else 1
        if demand.is_gpu_busy:
            job_count = 0
        return FramePlan(WorkBudget(work_fraction, job_count, wait=backend.is_synchronous), is_immediate=False)

    def configure_governor(self, backend: Backend, stage_count: int) -> None:
        if (backend.name, stage_count) == self._governor_key:
            return
        self._governor_key = backend.name, stage_count
        has_fixed_pace = bool(self._settings.cadence) or not backend.uses_gpu
        has_fixed_size = self._settings.style_scale is not None
        initial_level = QualityLevel(max(self.level.frames_per_job, DEFAULT_FRAMES_PER_JOB), self.level.size_step)
        self._governor = Governor(build_quality_levels(stage_count + 1, has_fixed_pace, has_fixed_size), initial_level)

    def observe_load(self, frame: Frame, load: FrameLoad, backend: Backend) -> None:
        self._video_memory.check_free_memory(frame.time_s)
        period_s = self._refresh_rate.estimate_period_s(frame.period_s, frame.refresh_hz)
        was_late = self._is_head_mounted and max(frame.period_s, load.frame_interval_s) > _LATE_FRAME_PERIODS * period_s
        gpu_times_s = [_split_gpu_time_s(stage_times) for stage_times in load.stage_times]
        untimed_s = load.inference_time_s if backend.uses_gpu and not backend.is_synchronous else 0.0  # WebGPU's
        for styling_s, other_s in gpu_times_s:
            frame_load = (styling_s + other_s + untimed_s) / period_s
            self._training_share.observe_load(frame.time_s, frame_load, was_late, self._is_training_on_gpu)
        # Training gives up its share before the governor lowers the quality.
        is_sharing_gpu = self._is_training_on_gpu and (
            not self._is_head_mounted or self._training_share.is_granting(frame.time_s)
        )
        if not load.is_steady or (is_sharing_gpu and backend.uses_gpu):
            self._governor.discard_samples()
        elif backend.uses_gpu:
            for styling_s, other_s in gpu_times_s:
                if styling_s or load.has_active_job:  # an idle frame does not measure the cost of styling
                    styling_load = (styling_s + untimed_s) / period_s
                    self._governor.observe_load(frame.time_s, styling_load, other_s / period_s, was_late)
        elif load.has_active_job:
            self._governor.observe_load(frame.time_s, load.inference_time_s / CPU_JOB_S, 0.0, False)

    def grant_training_share(self, is_training_on_gpu: bool) -> float:
        self._is_training_on_gpu = is_training_on_gpu
        if self._video_memory.is_low:
            return 0.0
        return self._training_share.share if self._is_head_mounted else FULL_GPU_SHARE


def _split_gpu_time_s(stage_times: StageTimes) -> tuple[float, float]:
    """Returns the time of the styling stages, and that of the others."""
    styling_s = sum(stage_times.get(stage, 0.0) for stage in STYLING_STAGES) / 1000
    return styling_s, sum(stage_times.values()) / 1000 - styling_s
