"""Decides which eye is stylized next, from which view, and how much of a job each frame runs. It makes no GL calls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewer.core.frame import LEFT, RIGHT, SCRIPT_HZ, SceneSnapshot
from viewer.core.geometry import Eye, compute_rotation_deg, compute_translation_m
from viewer.render.view_source import SCENE_KEYS, HistoryKey, LayerKind
from viewer.stylize.pose_predictor import (
    PosePredictor,
    estimate_object_motion_m,
)

# During motion, each eye is updated at this interval; sooner, if the GPU has time, after this rotation or translation.
UPDATE_INTERVAL_S = 0.085
UPDATE_ROTATION_DEG = 8.0
UPDATE_TRANSLATION_M = 0.08
DEFAULT_FRAMES_PER_JOB = 4  # as on a GTX 1660 Ti
BOOST_DEG_PER_S = 120.0  # above this speed a job takes half as many frames, even if that exceeds its budget
# Within these tolerances the previous source view is reused, so the net produces identical strokes.
STATIONARY_DEG = 0.3
STATIONARY_M = 0.008
STATIONARY_OBJECT_M = 0.001
CONVERGENCE_RESULT_COUNT = 24  # extra results from a stationary view, in which a recurrent net removes motion artefacts
# Faster than any head or thumbstick motion, so a script has teleported the head.
_JUMP_DEG_PER_S = 720.0
_JUMP_M_PER_S = 9.0
_MIN_TURN_SINE = 0.1  # after a jump with less rotation the left eye leads, since shaders prefer its history


class JobRequest(NamedTuple):
    key: HistoryKey
    view: Eye
    time_offset_s: float  # the scene time of the source view, relative to now
    display_duration_s: float  # how long the result is expected to be displayed; 0 if it is too early and is discarded


class _LastJob(NamedTuple):
    time_s: float
    view: Eye
    snapshot: SceneSnapshot
    stationary_count: int  # results from this view, counted from the first that fully replaces those of other views


class HeadMotionTracker:
    """Tracks the head's motion for the schedulers of all styles."""

    def __init__(self) -> None:
        self.predictor = PosePredictor()
        self.snapshot = SceneSnapshot(0.0, (), np.eye(4))
        self.frame_interval_s = 0.0
        self.leading_eye = LEFT  # on the side towards which the last jump turned, so it sees most of what is new

    def observe_frame(self, snapshot: SceneSnapshot, has_jumped: bool) -> bool:
        """Call once per frame. Returns True if `has_jumped` is set or the pose is discontinuous."""
        previous = self.snapshot if self.snapshot.eyes else snapshot
        self.snapshot = snapshot
        self.frame_interval_s = snapshot.time_s - previous.time_s
        poses = previous.eyes[LEFT].pose, snapshot.eyes[LEFT].pose
        interval_s = min(self.frame_interval_s, UPDATE_INTERVAL_S)
        has_jumped |= (
            compute_rotation_deg(*poses) > _JUMP_DEG_PER_S * interval_s + 0.01
            or compute_translation_m(*poses) > _JUMP_M_PER_S * interval_s + 1e-6
        )
        if has_jumped:
            right_axis = poses[0][:3, 0]
            forward_axis = -poses[1][:3, 2]
            self.leading_eye = RIGHT if right_axis @ forward_axis > _MIN_TURN_SINE else LEFT
        self.predictor.observe_frame(snapshot, has_jumped)
        return has_jumped


class Scheduler:
    """Schedules one style's jobs."""

    def __init__(self, head_tracker: HeadMotionTracker) -> None:
        self._head_tracker = head_tracker
        self._predictor = head_tracker.predictor
        self.is_boosted = False
        self.restart_updates()

    def restart_updates(self, keys: Sequence[HistoryKey] = SCENE_KEYS, first_eye: int = LEFT) -> None:
        """Makes every history buffer of `keys` due at once, those of `first_eye` first."""
        self._last_jobs: dict[HistoryKey, _LastJob] = {}
        self.keys = keys
        self._due_keys = sorted(keys, key=lambda key: (key.eye != first_eye, key.kind))
        self._frame_index = 0

    def invalidate_convergence(self) -> None:
        """Call when the weights change: a stationary view converges again, as if the head had just stopped."""
        self._last_jobs = {key: last_job._replace(stationary_count=0) for key, last_job in self._last_jobs.items()}

    @property
    def is_starting(self) -> bool:
        return len(self._last_jobs) < len(self.keys)

    def plan_frame(
        self, frames_per_job: float, cadence: int | None, use_script_clock: bool, style_count: int = 1
    ) -> float:
        """Returns the fraction of a job to run in this frame; 2 completes a job for each eye.

        With a `cadence`, each eye's job starts every `cadence` frames. With `use_script_clock`, `frames_per_job` counts
        90 Hz frames of script time. `style_count` styles are served round-robin.
        """
        self._cadence = cadence
        self._stereo_pair_count = style_count * len(self.keys) // 2
        self.is_boosted = False
        if cadence:
            self._due_keys += [
                key
                for key in self.keys
                if self._frame_index % cadence == key.eye * (cadence // 2) and key not in self._due_keys
            ]
            self._frame_index += 1
            self._work_fraction = 1 / min(cadence // 2 or 0.5, DEFAULT_FRAMES_PER_JOB)
        else:
            self.is_boosted = frames_per_job > 1 and (self._predictor.deg_per_s > BOOST_DEG_PER_S or self.is_starting)
            if use_script_clock:  # rounded down to whole frames, or a slower script would get an older history
                script_frame_count = max(self._head_tracker.frame_interval_s * SCRIPT_HZ, 1)
                frames_per_job = math.floor(frames_per_job / script_frame_count + 1e-3) or 0.5
            self._work_fraction = (2 if self.is_boosted else 1) / frames_per_job
        return self._work_fraction

    def request_job(
        self, is_stabilised: bool, is_immediate: bool, latency_s: float | None, convergence_count: int = 0
    ) -> JobRequest | None:
        """Returns the next job, or None if none is due.

        `latency_s` is the duration of a job, or None if frames block on inference. A stationary view gets
        `convergence_count` extra results.
        """
        snapshot = self._head_tracker.snapshot
        predictor = self._predictor
        frame_interval_s = self._head_tracker.frame_interval_s
        job_frame_count = math.ceil(1 / self._work_fraction)
        update_interval_s = min(
            UPDATE_INTERVAL_S,
            UPDATE_ROTATION_DEG / (predictor.deg_per_s + 1e-9),
            UPDATE_TRANSLATION_M / (predictor.m_per_s + 1e-9),
        )
        if self._due_keys:
            key = self._due_keys.pop(0)
        elif self._cadence:
            return None
        else:
            stale_keys = [
                key
                for key, last_job in self._last_jobs.items()
                if snapshot.time_s - last_job.time_s >= update_interval_s
                and (last_job.stationary_count <= convergence_count or self._has_changed(key))
            ]
            if not stale_keys:
                return None
            key = min(stale_keys, key=lambda key: self._last_jobs[key].time_s)
        last_job = self._last_jobs.get(key)
        if not is_stabilised:
            self._last_jobs[key] = _LastJob(snapshot.time_s, snapshot.eyes[key.eye], snapshot, 1)
            return JobRequest(key, snapshot.eyes[key.eye], 0.0, UPDATE_INTERVAL_S)
        if last_job and snapshot.time_s - last_job.time_s < update_interval_s:  # more frequent updates would flicker
            return JobRequest(key, last_job.view, 0.0, 0.0)

        start_interval_s = frame_interval_s * (self._cadence or 1) or 1 / SCRIPT_HZ
        if is_immediate:
            display_start_s = 0.0
        elif latency_s is None:
            display_start_s = (job_frame_count - 1) * frame_interval_s
        else:
            display_start_s = latency_s
        stereo_duration_s = (
            2 * latency_s if latency_s else frame_interval_s * (2 * job_frame_count if self._work_fraction < 2 else 1)
        )
        round_robin_s = stereo_duration_s * (self._stereo_pair_count - 1 if self._cadence else self._stereo_pair_count)
        display_duration_s = max(
            math.ceil(update_interval_s / start_interval_s - 1e-6) * start_interval_s, round_robin_s
        )
        display_end_s = display_start_s + max(display_duration_s - frame_interval_s, 0.0)
        reuses_view = last_job and self._is_stationary(key)
        view = (
            last_job.view
            if last_job and reuses_view
            else predictor.predict_view(key.eye, display_start_s, display_end_s)
        )
        stationary_count = (last_job.stationary_count + 1 if reuses_view else 0) if last_job else 1
        # The first results are followed immediately by others, since their eyes were not staggered.
        self._last_jobs[key] = _LastJob(
            snapshot.time_s if last_job or self._cadence else -math.inf, view, snapshot, stationary_count
        )
        # A later pose of a skinned mesh would occlude parts of it that are displayed, and their strokes would jump.
        time_offset_s = display_start_s if key.kind is LayerKind.SKINNED else (display_start_s + display_end_s) / 2
        return JobRequest(key, view, time_offset_s, display_duration_s)

    def _is_stationary(self, key: HistoryKey) -> bool:
        """Whether the eye is at its previous view, and is predicted to stay there for one update interval."""
        poses = self._last_jobs[key].view.pose, self._head_tracker.snapshot.eyes[key.eye].pose
        rotation_deg = compute_rotation_deg(*poses) + self._predictor.deg_per_s * UPDATE_INTERVAL_S
        translation_m = compute_translation_m(*poses) + self._predictor.m_per_s * UPDATE_INTERVAL_S
        return rotation_deg < STATIONARY_DEG and translation_m < STATIONARY_M

    def _has_changed(self, key: HistoryKey) -> bool:
        previous = self._last_jobs[key].snapshot
        current = self._head_tracker.snapshot
        has_scene_changed = (
            estimate_object_motion_m(previous.group_transforms, current.group_transforms) > STATIONARY_OBJECT_M
            or previous.video_frame_index != current.video_frame_index
        )
        return key.kind is LayerKind.SKINNED or has_scene_changed or not self._is_stationary(key)
