"""Decides what share of the GPU's time training may take beside a headset's frames. The caller supplies the time."""

import math
from collections import deque

FULL_GPU_SHARE = 1.0  # no throttling
MAX_GPU_SHARE = 0.5  # beside a headset
MIN_GPU_SHARE = 0.1  # with less, training pauses, and then moves to the CPU
TARGET_LOAD = 0.8  # of the frame period, including training's share; below the load at which the governor acts
WINDOW_S = 0.5
_SHARE_INCREMENT = 0.05  # per window
_PEAK_QUANTILE = 0.95
_PEAK_WINDOW_COUNT = 8  # the net is idle while the head is still, so recent peaks predict the load better than the last
_PAUSE_LATE_FRACTION = 0.1
_INITIAL_BACKOFF_S = 1.0
_BACKOFF_FACTOR = 4.0


class GpuShareController:
    """Raises the share additively while frames have headroom, and halves it when they have none."""

    def __init__(self) -> None:
        self.share = 0.0
        self._samples: list[tuple[float, bool]] = []
        self._peak_loads = deque[float](maxlen=_PEAK_WINDOW_COUNT)
        self._window_start_s = 0.0
        self._pause_start_s = -math.inf
        self._resume_time_s = -math.inf
        self._backoff_s = _INITIAL_BACKOFF_S

    def is_granting(self, time_s: float) -> bool:
        """Whether training has a share, or lost it so recently that its last step may still be running."""
        return self.share > 0 or time_s - self._pause_start_s < WINDOW_S

    def observe_load(self, time_s: float, load: float, was_late: bool, is_training_on_gpu: bool) -> None:
        """Records one frame. `load` is its GPU time over the frame period, and includes training's time slices."""
        if not self._samples:
            self._window_start_s = time_s
        self._samples.append((load, was_late))
        if time_s - self._window_start_s < WINDOW_S:
            return
        loads = sorted(load for load, _ in self._samples)
        late_fraction = sum(is_late for _, is_late in self._samples) / len(loads)
        self._samples = []
        peak_load = loads[int(_PEAK_QUANTILE * (len(loads) - 1))]
        self._peak_loads.append(peak_load)
        if is_training_on_gpu and self.share:
            self._adjust_share(time_s, peak_load, late_fraction)
            return
        headroom = min(TARGET_LOAD - max(self._peak_loads), MAX_GPU_SHARE)
        can_grant = headroom >= MIN_GPU_SHARE and not late_fraction and time_s >= self._resume_time_s
        self.share = headroom if can_grant else 0.0

    def _adjust_share(self, time_s: float, peak_load: float, late_fraction: float) -> None:
        if not late_fraction and peak_load <= TARGET_LOAD:
            raised_share = min(self.share + _SHARE_INCREMENT, MAX_GPU_SHARE)
            if max(self._peak_loads) * (1 - self.share) / (1 - raised_share) <= TARGET_LOAD:
                self.share = raised_share
            return
        self.share /= 2
        if self.share < MIN_GPU_SHARE or late_fraction > _PAUSE_LATE_FRACTION:
            self.share = 0.0
            self._peak_loads.clear()  # they include training's share
            self._pause_start_s = time_s
            self._resume_time_s = time_s + self._backoff_s
            self._backoff_s *= _BACKOFF_FACTOR
