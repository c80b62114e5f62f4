"""The governor on a simulated clock, under a runtime that halves its rate while frames are late."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewer.stylize.governor import Governor, QualityLevel, RefreshRateEstimator, build_quality_levels
from viewer.stylize.scheduler import DEFAULT_FRAMES_PER_JOB

PERIOD_MS = 1000 / 90
STEP_COUNT = 8  # per job


def simulate_frames(
    get_load_ms,
    duration_s,
    has_fixed_cadence=False,
    has_fixed_size=False,
    starts_halved=False,
    initial_frames_per_job=1,
    untimed_ms=0,
):
    """Returns (time_s, level, is_halved) for each frame.

    `get_load_ms(time_s, level)` returns the duration of a whole job at full size, and of the frame's other work. No
    timer measures the `untimed_ms` that are added to every frame.
    """
    governor = Governor(
        build_quality_levels(STEP_COUNT, has_fixed_cadence, has_fixed_size), QualityLevel(initial_frames_per_job)
    )
    estimator = RefreshRateEstimator()
    time_s = 0.0
    is_halved = starts_halved
    frames = []
    while time_s < duration_s:
        level = governor.level
        reported_s = PERIOD_MS / 1000 * (2 if is_halved else 1)
        net_ms, other_ms = get_load_ms(time_s, level)
        net_ms *= level.cost
        budget_ms = 1000 * estimator.estimate_period_s(reported_s, None)
        governor.observe_load(time_s, net_ms / budget_ms, other_ms / budget_ms, was_late=is_halved)
        frames.append((time_s, level, is_halved))
        time_s += reported_s
        is_halved = net_ms + other_ms + untimed_ms > PERIOD_MS
    return frames


def get_level_changes(frames):
    return [current[1] for previous, current in pairwise(frames) if current[1] != previous[1]]


def test_a_load_within_the_budget_keeps_the_level():
    assert get_level_changes(simulate_frames(lambda *_: (4, 5), 30)) == []


def test_update_rate_is_lowered_before_resolution():
    expected_levels = [
        QualityLevel(2),
        QualityLevel(4),
        QualityLevel(STEP_COUNT),
        QualityLevel(STEP_COUNT, 0.71),
        QualityLevel(STEP_COUNT, 0.5),
    ]
    for count, net_ms in enumerate((10, 20, 40, 80, 400), 1):
        assert get_level_changes(simulate_frames(lambda *_, net_ms=net_ms: (net_ms, 4), 60)) == expected_levels[:count]


def test_load_spikes_keep_the_level():
    random = np.random.default_rng(0)
    assert get_level_changes(simulate_frames(lambda *_: (3, 34 if random.random() < 0.05 else 4), 60)) == []


@pytest.mark.parametrize("starts_halved", [False, True])
def test_full_rate_is_restored_after_the_runtime_halves_it(starts_halved):
    frames = simulate_frames(lambda *_: (18, 4), 10, starts_halved=starts_halved)
    assert any(is_halved for *_, is_halved in frames)
    assert not any(is_halved for time_s, _, is_halved in frames if time_s > 2)


def test_quality_is_restored_when_the_load_falls():
    frames = simulate_frames(lambda time_s, _: (20, 4) if 5 < time_s < 15 else (3, 3), 40)
    assert get_level_changes(frames) == [QualityLevel(2), QualityLevel(4), QualityLevel(2), QualityLevel(1)]


def test_failed_upgrades_back_off_exponentially():
    frames = simulate_frames(lambda _, level: (12 if level.frames_per_job == 1 else 3, 3), 600)
    assert len(get_level_changes(frames)) <= 9
    assert np.mean([is_halved for *_, is_halved in frames]) < 0.01


def test_headroom_raises_the_update_rate():
    assert get_level_changes(simulate_frames(lambda *_: (3, 3), 20, initial_frames_per_job=DEFAULT_FRAMES_PER_JOB)) == [
        QualityLevel(2),
        QualityLevel(1),
    ]


def test_late_frames_override_timers_that_show_headroom():
    frames = simulate_frames(lambda *_: (4, 3), 600, untimed_ms=6.5)
    assert get_level_changes(frames)[:2] == [QualityLevel(2), QualityLevel(4)]
    assert np.mean([is_halved for *_, is_halved in frames]) < 0.01


def test_frames_that_are_late_at_every_level_lower_quality_only_temporarily():
    frames = simulate_frames(lambda *_: (4, 3), 120, untimed_ms=20)
    assert {level for time_s, level, _ in frames if time_s > 40} == {QualityLevel(1)}


def test_discarded_samples_do_not_affect_the_level():
    governor = Governor(build_quality_levels(STEP_COUNT, False, False), QualityLevel())
    for frame in range(900):
        if frame % 30 == 0:
            governor.discard_samples()
        assert not governor.observe_load(frame / 90, 2.0, 0.3, was_late=True)


def test_an_overload_from_the_scene_alone_keeps_the_level_and_warns_once(caplog):
    assert get_level_changes(simulate_frames(lambda *_: (0.5, 15), 10)) == []
    assert caplog.text.count("--eye-size") == 1


@given(st.floats(0, 200), st.floats(0, 12), st.booleans(), st.booleans())
def test_a_steady_load_only_lowers_the_level_and_keeps_explicit_options(
    net_ms, other_ms, has_fixed_cadence, has_fixed_size
):
    levels = get_level_changes(simulate_frames(lambda *_: (net_ms, other_ms), 15, has_fixed_cadence, has_fixed_size))
    assert len(set(levels)) == len(levels)
    assert not has_fixed_cadence or all(level.frames_per_job == DEFAULT_FRAMES_PER_JOB for level in levels)
    assert not has_fixed_size or all(level.size_step == 1 for level in levels)


def test_an_outlier_period_does_not_change_the_estimated_refresh_rate():
    estimator = RefreshRateEstimator()
    periods = [
        estimator.estimate_period_s(reported_s, None) for reported_s in [1 / 72] * 20 + [0.019, 0.005, 0, 1e9, 1 / 36]
    ]
    assert set(periods[-10:]) == {1 / 72}
