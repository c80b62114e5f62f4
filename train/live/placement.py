"""Chooses where live training runs, from the share of the GPU that the viewer grants. The caller supplies the time."""

from enum import Enum, auto

from viewer.live_training.gpu_share import FULL_GPU_SHARE

SWITCH_DELAY_S = 5.0  # a switch recomputes the style's statistics, so a brief pause is cheaper


class Placement(Enum):
    CPU = auto()
    SHARED_GPU = auto()
    FULL_GPU = auto()


class PlacementPolicy:
    def __init__(self) -> None:
        self._placement: Placement | None = None
        self._mismatch_since_s: float | None = None

    def choose_placement(self, time_s: float, gpu_share: float) -> Placement:
        """A GPU placement with a `gpu_share` of 0 means that training must pause."""
        requested = Placement.SHARED_GPU if gpu_share else Placement.CPU
        if gpu_share >= FULL_GPU_SHARE:
            requested = Placement.FULL_GPU
        if self._mismatch_since_s is None:
            self._mismatch_since_s = time_s
        is_delayed = requested is not Placement.FULL_GPU and Placement.CPU in (requested, self._placement)
        if self._placement in (None, requested) or not is_delayed or time_s - self._mismatch_since_s >= SWITCH_DELAY_S:
            self._placement = requested
            self._mismatch_since_s = None
        assert self._placement
        return self._placement
