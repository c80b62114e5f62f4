"""Lowers the update rate, then the net resolution, to keep the display's refresh rate. The caller supplies the time."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from viewer.stylize.scheduler import DEFAULT_FRAMES_PER_JOB

log = logging.getLogger(__name__)

# Factors on the net's width and height. Each step halves its pixel count.
SIZE_STEPS = (1.0, 0.71, 0.5)

# Loads are fractions of the frame period. The runtime's compositor needs the remainder.
MAX_LOAD = 0.88
MAX_UPGRADE_LOAD = 0.7
WINDOW_S = 0.5
MIN_SAMPLES = 3
# A load counts only if this fraction of a window's frames reach it, so that isolated spikes are ignored.
LATE_FRAME_FRACTION = 0.15
INITIAL_BACKOFF_S = 4.0
BACKOFF_FACTOR = 4.0
# No headset is slower than the minimum, so a runtime that reports less has halved the rate.
MIN_REFRESH_HZ = 55
MAX_REFRESH_HZ = 250
MIN_REPORT_COUNT = 10  # runtimes occasionally report an outlier period


@dataclass(frozen=True)
class QualityLevel:
    frames_per_job: int = DEFAULT_FRAMES_PER_JOB  # the frames over which one eye's job is spread
    size_step: float = 1.0

    @property
    def cost(self) -> float:
        """The relative styling time per frame."""
        return self.size_step**2 / self.frames_per_job

    def __str__(self) -> str:
        unit = "frames" if self.frames_per_job > 1 else "frame"
        return f"{self.frames_per_job} {unit} for each eye, {self.size_step:.0%} of the net resolution"


def build_quality_levels(step_count: int, has_fixed_cadence: bool, has_fixed_size: bool) -> list[QualityLevel]:
    """Returns the levels for a job of `step_count` steps, best first. A fixed cadence or size is not varied."""
    frame_counts = [DEFAULT_FRAMES_PER_JOB] if has_fixed_cadence else [1, 2, DEFAULT_FRAMES_PER_JOB]
    if not has_fixed_cadence and step_count > DEFAULT_FRAMES_PER_JOB:
        frame_counts.append(step_count)
    levels = [QualityLevel(frame_count) for frame_count in frame_counts]
    if not has_fixed_size:
        levels += [QualityLevel(frame_counts[-1], size_step) for size_step in SIZE_STEPS[1:]]
    return levels


class RefreshRateEstimator:
    """Estimates the display's true period. A runtime reports a multiple of it while frames are late."""

    def __init__(self) -> None:
        self._report_counts: Counter[int] = Counter()
        self._max_hz = 0

    def estimate_period_s(self, reported_s: float, refresh_hz: float | None) -> float:
        if refresh_hz:
            return 1 / refresh_hz
        if 1 / MAX_REFRESH_HZ < reported_s < 1:
            hz = round(1 / reported_s)
            self._report_counts[hz] += 1
            if self._report_counts[hz] == MIN_REPORT_COUNT:
                self._max_hz = max(self._max_hz, hz)
        hz = self._max_hz or MIN_REFRESH_HZ
        return 1 / (hz * math.ceil(MIN_REFRESH_HZ / hz))


class Governor:
    def __init__(self, levels: Sequence[QualityLevel], initial_level: QualityLevel) -> None:
        """Starts at the one of `levels` that is closest to `initial_level`."""
        self._levels = levels
        self._index = min(range(len(levels)), key=lambda index: _compute_level_distance(levels[index], initial_level))
        self._samples: list[tuple[float, float, bool]] = []
        self._window_start_s = -math.inf
        self._headroom_since_s = -math.inf
        self._last_upgrade_s = -math.inf
        self._backoff_s = INITIAL_BACKOFF_S
        self._has_warned = False
        self._trusts_late_reports = True

    @property
    def level(self) -> QualityLevel:
        return self._levels[self._index]

    def discard_samples(self) -> None:
        """Restarts the window. Call this in a frame whose load is not representative."""
        self._samples.clear()

    def observe_load(self, time_s: float, styling_load: float, other_load: float, was_late: bool = False) -> bool:
        """Records one frame's loads and whether the display reported it late. Returns whether the level changed."""
        if not self._samples:
            self._window_start_s = time_s
            if self._headroom_since_s == -math.inf:
                self._headroom_since_s = time_s
        self._samples.append((styling_load, other_load, was_late))
        if time_s - self._window_start_s < WINDOW_S or len(self._samples) < MIN_SAMPLES:
            return False
        samples = sorted(self._samples, key=lambda sample: sample[0] + sample[1])
        self._samples = []
        styling_load, other_load, _ = samples[int((len(samples) - 1) * (1 - LATE_FRAME_FRACTION))]
        # The timers measure neither the compositor nor video encoding, so late frames override them. Late frames that
        # persist when no lower level can reduce the load have another cause, and are ignored.
        is_missing_frames = sum(is_late for *_, is_late in samples) > LATE_FRAME_FRACTION * len(samples)
        self._trusts_late_reports = not is_missing_frames or (
            self._trusts_late_reports and self._can_reduce_load(styling_load, other_load)
        )
        if styling_load + other_load > MAX_LOAD or (is_missing_frames and self._trusts_late_reports):
            self._headroom_since_s = time_s
            return self._lower_level(time_s, styling_load, other_load)
        return self._raise_level(time_s, styling_load, other_load)

    def _can_reduce_load(self, styling_load: float, other_load: float) -> bool:
        return self._index + 1 < len(self._levels) and styling_load >= 0.1 * other_load

    def _lower_level(self, time_s: float, styling_load: float, other_load: float) -> bool:
        if not self._can_reduce_load(styling_load, other_load):
            if not self._has_warned:
                log.warning("Frames are late, and no lower quality level helps. Lower --eye-size or --style-scale.")
            self._has_warned = True
            return False
        if time_s - self._last_upgrade_s < 2 * self._backoff_s + 10:  # the previous upgrade was not sustainable
            self._backoff_s *= BACKOFF_FACTOR
        self._last_upgrade_s = -math.inf
        self._index += 1
        log.info("Frames were late; lowered the quality level to %s.", self.level)
        return True

    def _raise_level(self, time_s: float, styling_load: float, other_load: float) -> bool:
        if not self._index:
            return False
        if other_load + styling_load * self._levels[self._index - 1].cost / self.level.cost > MAX_UPGRADE_LOAD:
            self._headroom_since_s = time_s
        if time_s - self._headroom_since_s < self._backoff_s:
            return False
        self._index -= 1
        self._last_upgrade_s = time_s
        self._headroom_since_s = time_s
        log.info("The frame budget has headroom; raised the quality level to %s.", self.level)
        return True


def _compute_level_distance(level: QualityLevel, other: QualityLevel) -> tuple[float, int]:
    return abs(level.size_step - other.size_step), abs(level.frames_per_job - other.frames_per_job)
