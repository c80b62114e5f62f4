"""Limits training to a share of the GPU's time.

A GPU alternates between processes, so a whole step, which can take longer than a frame, would make that frame late
however rarely it ran. A step is therefore replayed as short segments with sleeps between them, and every frame loses
about the same share.
"""

import math
import time
from collections.abc import Callable

import torch

from train.cuda_graphs import OperatorIntervalHook, capture_graph_segments
from viewer.live_training.gpu_share import MIN_GPU_SHARE

OPERATORS_PER_SEGMENT = 32  # the largest segment then has about a fifth of a step's multiply-adds
# The style's statistics are computed once, from larger batches than a step's.
_OPERATORS_PER_SETUP_BURST = 4
_SETUP_SLEEP_S = 0.002


class GpuThrottle:
    def __init__(self, get_share: Callable[[], float]) -> None:
        """A step that has begun finishes with at least MIN_GPU_SHARE, whatever `get_share` returns."""
        self._get_share = get_share

    def throttle_setup(self) -> OperatorIntervalHook:
        """Returns a context manager in which the GPU is left idle after every few operators."""

        def wait_after_burst() -> None:
            torch.cuda.synchronize()
            time.sleep(_SETUP_SLEEP_S)

        return OperatorIntervalHook(_OPERATORS_PER_SETUP_BURST, wait_after_burst)

    def capture_step(self, run_step: Callable[[], None]) -> Callable[[], None]:
        """A `GraphCapture` whose replay keeps to the share."""
        segments = capture_graph_segments(run_step, OPERATORS_PER_SEGMENT)
        # A measurement includes any time slice that another process got, so each segment's minimum is its own cost.
        durations_s = [math.inf] * len(segments)
        start_event = torch.cuda.Event(enable_timing=True)
        end_event = torch.cuda.Event(enable_timing=True, blocking=True)  # the wait does not occupy a core

        def replay_segments() -> None:
            for index, segment in enumerate(segments):
                launch_time_s = time.perf_counter()
                start_event.record()
                segment.replay()
                end_event.record()
                end_event.synchronize()
                durations_s[index] = min(durations_s[index], start_event.elapsed_time(end_event) / 1000)
                next_launch_s = launch_time_s + durations_s[index] / max(self._get_share(), MIN_GPU_SHARE)
                time.sleep(max(next_launch_s - time.perf_counter(), 0.0))

        return replay_segments
