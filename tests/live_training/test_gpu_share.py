"""Training's share of the GPU, on a simulated clock and a simulated GPU that alternates between two processes."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from train.live.placement import SWITCH_DELAY_S, Placement, PlacementPolicy
from viewer.core.frame import DESKTOP, HEADSET, ScriptFrame
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import HEADSETS
from viewer.live_training.gpu_share import FULL_GPU_SHARE, MAX_GPU_SHARE, MIN_GPU_SHARE
from viewer.stylize.governor import QualityLevel
from viewer.stylize.pacing import FrameLoad, create_pacing

PERIOD_S = 1 / 90
CUDA_BACKEND = SimpleNamespace(name="CUDA", uses_gpu=True, is_synchronous=True)


class SimulatedFrame(NamedTuple):
    time_s: float
    share: float
    placement: Placement
    level: QualityLevel
    is_late: bool


@pytest.fixture
def simulate_frames(monkeypatch):
    """A function that runs the real pacing and placement policy. `get_load(time_s)` is the viewer's load alone."""
    monkeypatch.setattr("viewer.gl.video_memory.get_free_video_memory_bytes", lambda: 4 << 30)

    def simulate(get_load, duration_s, capabilities=HEADSET, makes_frames_late=False):
        pacing = create_pacing(capabilities, Settings())
        pacing.configure_governor(CUDA_BACKEND, stage_count=3)
        policy = PlacementPolicy()
        template = next(OffscreenDisplay(HEADSETS["quest3"], Size(16, 16), [ScriptFrame(0)]).iter_frames())
        placement = Placement.CPU
        frames = []
        for time_s in (index * PERIOD_S for index in range(int(duration_s / PERIOD_S))):
            share = pacing.grant_training_share(placement is not Placement.CPU)
            if time_s > 2:  # the training process has started
                placement = policy.choose_placement(time_s, share)
            used_share = 0 if placement is Placement.CPU else min(share, 0.7)
            load = get_load(time_s) / (1 - used_share)
            is_late = load > 1 or (makes_frames_late and used_share > 0)
            half_ms = 500 * load * PERIOD_S
            frame = replace(template, time_s=time_s, capabilities=capabilities, period_s=PERIOD_S, refresh_hz=90)
            interval_s = 2 * PERIOD_S if is_late else PERIOD_S
            frame_load = FrameLoad([{"net": half_ms, "eyes": half_ms}], interval_s, 0.0, True, is_steady=True)
            pacing.observe_load(frame, frame_load, CUDA_BACKEND)
            frames.append(SimulatedFrame(time_s, share, placement, pacing.level, is_late))
        return frames

    return simulate


@pytest.mark.parametrize(("load", "min_share"), [(0.2, MAX_GPU_SHARE), (0.5, 0.3), (0.65, MIN_GPU_SHARE)])
def test_training_takes_the_headroom_and_makes_no_frame_late(simulate_frames, load, min_share):
    frames = simulate_frames(lambda _: load, 12)
    assert frames[-1].placement is Placement.SHARED_GPU
    assert min_share <= frames[-1].share <= MAX_GPU_SHARE
    assert not any(frame.is_late for frame in frames)


def test_without_headroom_training_never_starts_on_the_gpu(simulate_frames):
    assert {frame.placement for frame in simulate_frames(lambda _: 0.75, 10)} == {Placement.CPU}


def test_a_rising_load_pauses_training_then_moves_it_to_the_cpu_and_keeps_the_quality(simulate_frames):
    frames = simulate_frames(lambda time_s: 0.85 if 5 < time_s < 15 else 0.5, 30)
    placements = [
        current.placement for previous, current in pairwise(frames) if current.placement != previous.placement
    ]
    assert placements == [Placement.SHARED_GPU, Placement.CPU, Placement.SHARED_GPU]
    assert not any(frame.is_late for frame in frames if frame.time_s > 6)
    assert {frame.level for frame in frames} == {QualityLevel()}


def test_the_governor_lowers_the_quality_only_after_training_has_paused(simulate_frames):
    frames = simulate_frames(lambda time_s: 0.95 if time_s > 5 else 0.5, 10)
    assert next(frame for frame in frames if frame.level.cost < QualityLevel().cost).share == 0


def test_training_that_makes_frames_late_despite_the_timers_backs_off(simulate_frames):
    frames = simulate_frames(lambda _: 0.5, 80, makes_frames_late=True)
    assert sum(frame.is_late for frame in frames) < 0.03 * len(frames)
    assert frames[-1].placement is Placement.CPU


def test_without_a_headset_training_runs_at_full_speed_and_keeps_the_quality(simulate_frames):
    frames = simulate_frames(lambda _: 0.6, 6, DESKTOP)
    assert frames[-1][1:4] == (FULL_GPU_SHARE, Placement.FULL_GPU, QualityLevel())


def test_low_video_memory_withdraws_the_share(simulate_frames, monkeypatch):
    monkeypatch.setattr("viewer.gl.video_memory.get_free_video_memory_bytes", lambda: 100 << 20)
    assert simulate_frames(lambda _: 0.2, 3, DESKTOP)[-1].placement is Placement.CPU


def test_a_brief_pause_stays_on_the_gpu_and_a_new_headset_is_throttled_at_once():
    policy = PlacementPolicy()
    shares_by_time_s = {0: FULL_GPU_SHARE, 1: 0, SWITCH_DELAY_S: 0, SWITCH_DELAY_S + 0.5: 0.2}
    placements = [policy.choose_placement(*item) for item in shares_by_time_s.items()]
    assert placements == [Placement.FULL_GPU] * 3 + [Placement.SHARED_GPU]
