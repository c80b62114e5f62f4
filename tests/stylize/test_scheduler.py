"""The scheduler and the pose predictor, on a simulated clock and without GL."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viewer.core.frame import LEFT, RIGHT, SceneSnapshot
from viewer.core.geometry import create_look_pose
from viewer.display.optics import HEADSETS
from viewer.scene.data import FIRST_SPIN_TRANSFORM
from viewer.stylize.scheduler import BOOST_DEG_PER_S, DEFAULT_FRAMES_PER_JOB, HeadMotionTracker, JobRequest, Scheduler


class StartedJob(NamedTuple):
    frame: int
    request: JobRequest


def create_motion(deg_per_s=0.0, m_per_s=0.0, spin_deg_per_s=0.0, until_s=np.inf, headset="quest3"):
    """Returns a function from time to the snapshot of a head that rotates and strafes, and of a spinning object."""

    def get_snapshot(time_s):
        elapsed_s = min(time_s, until_s)
        group_transforms = np.tile(np.eye(4), (FIRST_SPIN_TRANSFORM + 1, 1, 1))
        group_transforms[FIRST_SPIN_TRANSFORM] = create_look_pose((0, 0, 0), spin_deg_per_s * elapsed_s)
        head = create_look_pose((m_per_s * elapsed_s, 1.6, 0), deg_per_s * elapsed_s)
        return SceneSnapshot(time_s, HEADSETS[headset].compute_eyes(head), group_transforms)

    return get_snapshot


def simulate_frames(
    get_snapshot, frame_count, hz=90, frames=DEFAULT_FRAMES_PER_JOB, cadence=None, use_script_clock=False
):
    """Drives a scheduler as the pipeline does. Returns the started jobs, and each frame's work fraction."""
    tracker = HeadMotionTracker()
    scheduler = Scheduler(tracker)
    remaining_fraction = 0.0
    jobs = []
    work_fractions = []
    for frame in range(frame_count):
        assert not tracker.observe_frame(get_snapshot(frame / hz), has_jumped=False)
        work_fraction = scheduler.plan_frame(frames, cadence, use_script_clock)
        work_fractions.append(0.0)
        for _ in range(2 if work_fraction >= 2 else 1):
            if remaining_fraction < 1e-6 and (
                request := scheduler.request_job(is_stabilised=True, is_immediate=False, latency_s=None)
            ):
                jobs.append(StartedJob(frame, request))
                remaining_fraction = 1.0
            work_fractions[-1] += min(remaining_fraction, work_fraction)
            remaining_fraction -= min(remaining_fraction, work_fraction)
    return jobs, np.array(work_fractions)


def get_start_frames(jobs, eye):
    """Returns the frames in which a job for `eye` started whose result is displayed."""
    return [job.frame for job in jobs if job.request.key.eye == eye and job.request.display_duration_s]


def test_a_static_view_needs_one_job_for_each_eye():
    jobs, _ = simulate_frames(create_motion(), 300)
    assert [job.request.key.eye for job in jobs] == [LEFT, RIGHT]


def test_tracking_noise_starts_no_job():
    random = np.random.default_rng(0)

    def get_noisy_snapshot(time_s):
        head = create_look_pose(random.normal((0, 1.6, 0), 0.0002), *random.normal(0, 0.01, 2))
        return SceneSnapshot(time_s, HEADSETS["quest3"].compute_eyes(head), np.eye(4)[None])

    assert len(simulate_frames(get_noisy_snapshot, 300)[0]) == 2


@pytest.mark.parametrize("motion", [{"deg_per_s": 40}, {"m_per_s": 1}, {"spin_deg_per_s": 30}], ids=str)
def test_after_motion_stops_each_eye_is_updated_from_its_final_pose_and_jobs_stop(motion):
    get_snapshot = create_motion(**motion, until_s=1)
    jobs, work_fractions = simulate_frames(get_snapshot, 270)
    assert not work_fractions[90 + 36 :].any()
    for eye in (LEFT, RIGHT):
        last = [job for job in jobs if job.request.key.eye == eye][-1]
        assert last.frame >= 89 and np.allclose(last.request.view.pose, get_snapshot(3).eyes[eye].pose, atol=0.008)


def test_a_stationary_head_reuses_its_view_while_an_object_moves():
    jobs, _ = simulate_frames(create_motion(spin_deg_per_s=30), 90)
    assert len(jobs) > 20 and len({id(job.request.view) for job in jobs}) == 2


@given(
    st.sampled_from([("deg_per_s", 5, 400), ("m_per_s", 0.12, 4), ("spin_deg_per_s", 10, 400)]),
    st.floats(0, 1),
    st.sampled_from([(72, 1), (72, 2), (80, 4), (90, 1), (90, 2), (90, 4), (120, 2), (120, 4), (144, 4)]),
)
def test_during_motion_each_eye_is_updated_within_100_ms(motion, speed_fraction, rate):
    name, min_speed, max_speed = motion
    hz, frames = rate
    get_snapshot = create_motion(**{name: min_speed * (max_speed / min_speed) ** speed_fraction})
    jobs, work_fractions = simulate_frames(get_snapshot, hz, hz, frames)
    for eye in (LEFT, RIGHT):
        assert np.diff([0, *get_start_frames(jobs, eye), hz - 1]).max() / hz <= 0.1
    assert work_fractions.max() <= 2 / frames
    assert all(job.request.time_offset_s >= 0 and np.isfinite(job.request.view.pose).all() for job in jobs)


@pytest.mark.parametrize("hz", [10, 20, 30, 45, 60, 72, 90, 120])
def test_offscreen_update_interval_is_independent_of_the_script_rate(hz):
    jobs, _ = simulate_frames(create_motion(25), 2 * hz, hz, use_script_clock=True)
    for eye in (LEFT, RIGHT):
        gaps_s = np.diff([frame for frame in get_start_frames(jobs, eye) if frame > hz / 2]) / hz
        assert 0.085 <= gaps_s.min() <= gaps_s.max() <= 0.1


@pytest.mark.parametrize("frames", [4, 8])
def test_every_frame_runs_the_same_work_fraction_and_the_eyes_alternate(frames):
    jobs, work_fractions = simulate_frames(create_motion(25, 0.2), 180, frames=frames)
    assert set(work_fractions[frames:]) == {1 / frames}
    assert all(first.request.key.eye != second.request.key.eye for first, second in itertools.pairwise(jobs))


def test_a_fast_rotation_doubles_the_work_fraction():
    _, work_fractions = simulate_frames(create_motion(1.5 * BOOST_DEG_PER_S), 90)
    assert set(work_fractions) == {2 / DEFAULT_FRAMES_PER_JOB}


def test_a_cadence_ends_a_boost():
    tracker = HeadMotionTracker()
    scheduler = Scheduler(tracker)
    tracker.observe_frame(create_motion()(0.0), has_jumped=False)
    scheduler.plan_frame(DEFAULT_FRAMES_PER_JOB, None, use_script_clock=False)
    assert scheduler.is_boosted
    scheduler.plan_frame(DEFAULT_FRAMES_PER_JOB, 8, use_script_clock=False)
    assert not scheduler.is_boosted  # a boost suspends the governor


@pytest.mark.parametrize("cadence", [1, 2, 3, 4, 8, 20])
@pytest.mark.parametrize("deg_per_s", [0, 200])
def test_a_cadence_fixes_the_frames_between_jobs_regardless_of_motion(cadence, deg_per_s):
    jobs, _ = simulate_frames(create_motion(deg_per_s), 12 * cadence, cadence=cadence)
    for eye in (LEFT, RIGHT):
        frames = [job.frame for job in jobs if job.request.key.eye == eye and job.frame >= 4 * cadence]
        assert frames == list(range(4 * cadence + eye * (cadence // 2), 12 * cadence, cadence))


@pytest.mark.parametrize(
    ("head", "expected_jump"),
    [
        (create_look_pose((0, 0, 0), 6), False),
        (create_look_pose((0, 0, 0), 30), True),
        (create_look_pose((1, 0, 0)), True),
    ],
    ids=["fast turn", "snap turn", "teleport"],
)
def test_an_unreported_jump_is_detected(head, expected_jump):
    tracker = HeadMotionTracker()
    optics = HEADSETS["quest3"]
    assert not tracker.observe_frame(
        SceneSnapshot(0.0, optics.compute_eyes(np.eye(4)), np.eye(4)[None]), has_jumped=False
    )
    assert (
        tracker.observe_frame(SceneSnapshot(1 / 90, optics.compute_eyes(head), np.eye(4)[None]), has_jumped=False)
        == expected_jump
    )


@pytest.mark.parametrize("headset", ["quest3", "index"])
@pytest.mark.parametrize("deg_per_s", [25, -60, 110, -200])
def test_in_a_steady_rotation_the_displayed_views_cover_both_frusta(headset, deg_per_s):
    get_snapshot = create_motion(deg_per_s, headset=headset)
    jobs, work_fractions = simulate_frames(get_snapshot, 90)
    end_frames = np.flatnonzero(np.diff(np.floor(np.cumsum([0, *work_fractions]))))
    # The centre of each side, and as far towards the corners as a lens shows.
    border = [(side, offset) for side in (0, 1) for offset in (0.3, 0.5, 0.7)]
    points = np.array([(*uv, 1, 1 / 2.0) for u, v in border for uv in ((u, v), (v, u))]).T
    for frame in range(30, 90):
        displayed_views = {
            job.request.key.eye: job.request.view for job, end in zip(jobs, end_frames, strict=False) if end <= frame
        }
        for eye in get_snapshot(frame / 90).eyes:
            is_covered = np.zeros(points.shape[1], bool)
            for view in displayed_views.values():
                u, v, w, _ = np.linalg.inv(view.get_space_from_image()) @ eye.get_space_from_image() @ points
                is_covered |= (w > 0) & (np.abs([u / w - 0.5, v / w - 0.5]).max(0) <= 0.5 + 1e-6)
            assert is_covered.all(), (frame, points[:2, ~is_covered].T)
