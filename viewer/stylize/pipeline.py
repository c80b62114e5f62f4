"""The style pipeline: keeps a history for each visible style, and gives the job queue each frame's work."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from viewer.core.frame import LEFT, MAX_STEREO_HISTORIES, Frame, SceneSnapshot, State
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.gl.objects import Texture
from viewer.gl.program import finish_all_programs
from viewer.gl.timers import StageTimes, Timer
from viewer.inference.backends.base import Backend
from viewer.inference.backends.registry import BACKENDS
from viewer.inference.session import NetSession
from viewer.inference.session_cache import SessionCache
from viewer.inference.style_files import Style
from viewer.render.view_source import SCENE_AND_SKINNED_KEYS, SCENE_KEYS, HistoryKey, LayerKind, ViewSource
from viewer.stylize.compositor import CompositeInputs, Compositor
from viewer.stylize.governor import SIZE_STEPS, QualityLevel
from viewer.stylize.history import HistoryBuffer, StereoHistory
from viewer.stylize.job import JobContext, StylizeJob
from viewer.stylize.job_queue import JobQueue, WorkBudget
from viewer.stylize.lens_warp import LENS_WARP, compute_warped_size
from viewer.stylize.motif_cache import MotifCache
from viewer.stylize.motif_pass import MotifPass, Motifs
from viewer.stylize.pacing import DeterministicPacing, FrameLoad, FramePlan, Pacing, WorkDemand
from viewer.stylize.scale_pass import ScalePassOptions, compute_default_style_scale
from viewer.stylize.scheduler import CONVERGENCE_RESULT_COUNT, HeadMotionTracker, Scheduler
from viewer.stylize.stabiliser import Stabiliser
from viewer.stylize.style_assignment import StyleAssignment
from viewer.stylize.stylizer import Stylizer
from viewer.stylize.targets import StyleResult, StyleTargetPool, StyleTargets

_MAX_FADE_S = 0.25


@dataclass(eq=False)
class StyleState:
    """A style that is being displayed."""

    scheduler: Scheduler
    history: StereoHistory = field(default_factory=StereoHistory)
    cache_key: object = None  # everything that its history depends on
    motif_key: object = None  # the motifs of its latest job
    last_job_index: int = 0


@dataclass(eq=False)
class ViewRequest:
    """An auxiliary view to stylize between the eyes' jobs, such as one view of a 360° export."""

    source: ViewSource
    style_path: Path
    snapshot: SceneSnapshot  # with that view as its single eye
    get_targets: Callable[[Size, float], StyleTargets]  # for a net resolution and a lens warp
    reproject_history: Callable[[StyleResult, SceneSnapshot], Texture | None]
    history: StereoHistory | None = None  # the result, once the job is complete


class StylePipeline(ResourceScope):
    def __init__(self, settings: Settings, timer: Timer, backends: Mapping[str, type[Backend]] = BACKENDS) -> None:
        self._settings = settings
        self._timer = timer
        self.session_cache = self.own(SessionCache(settings.backend, backends))
        self._stylizer = self.own(Stylizer(self.session_cache))
        self._stabiliser = self.own(Stabiliser())
        self.compositor = self.own(Compositor())
        self._target_pool = self.own(StyleTargetPool())
        self.motif_cache = self.own(MotifCache())
        self._motif_strength = settings.motifs
        self._queue = JobQueue(JobContext(self._stylizer, self._stabiliser, self.own(MotifPass()), timer))
        self._head_tracker = HeadMotionTracker()
        self._pacing: Pacing = DeterministicPacing()
        self.styles: Sequence[Style] = ()
        self.unstyled_reason = ""  # why nothing is stylized, if that is so
        self._style_states: dict[Path, StyleState] = {}
        self._fallback_style: Path | None = None  # displayed until the selected style has a history
        self._selected_index = 0
        self._stroke_size = 0
        self._job_count = 0
        self._ready_style_count = 0
        self._job_latency_s = 0.0
        self._is_gpu_busy = False

    @property
    def history_buffers(self) -> list[HistoryBuffer]:
        return [
            buffer for style_state in self._style_states.values() for buffer in style_state.history.displayed.values()
        ]

    @property
    def has_history(self) -> bool:
        return any(style_state.history.displayed for style_state in self._style_states.values())

    @property
    def level(self) -> QualityLevel:
        return self._pacing.level

    def resize(self, frame: Frame, styles: Sequence[Style], pacing: Pacing) -> None:
        """Adapts to the display of `frame`, and starts warming `styles`. The old history is displayed meanwhile."""
        fov = frame.eyes[0].fov
        scale = self._settings.style_scale or compute_default_style_scale(fov, frame.eye_size)
        # A monitor has no lens, and at a scale of 1 the net's pixels are the eye's.
        is_lens_matched = self._settings.stabilise and scale < 1 and not frame.capabilities.is_desktop
        self._target_pool.lens_warp = LENS_WARP if is_lens_matched else 0.0
        self.net_size = compute_warped_size(fov, frame.eye_size.scale_by(scale), self._target_pool.lens_warp)
        self._pacing = pacing
        self.styles = styles
        self.compositor.resize(frame.eye_size, fov.compute_focal_px(frame.eye_size))
        for style_state in self._style_states.values():
            self._restart_style(style_state)
        self._request_sessions()
        finish_all_programs()  # otherwise the first frame that uses a program would block on it

    def reload_styles(self, styles: Sequence[Style], selected_index: int) -> None:
        self.styles = styles
        self._selected_index = selected_index
        if self.motif_cache.retain_styles(styles) and (job := self._queue.active_job):  # it may use freed textures
            self._queue.abort_active_job()
            if isinstance(job.owner, StyleState):
                self._restart_style(job.owner)
        self._request_sessions(retry_failed=True)

    def update_weights(self, styles: Sequence[Style]) -> None:
        """`styles` are the same as before, but some have newer weights. Their history continues."""
        self.styles = styles
        self._request_sessions()

    def clear_history(self) -> None:
        self._queue.cancel_all_jobs()
        self._style_states = {}
        self._fallback_style = None

    def poll_sessions(self) -> None:
        """Installs the inference sessions that have become ready, and allocates their targets."""
        self._is_gpu_busy = self._stylizer.prepare_sessions(wait=self._pacing.is_blocking)
        self._allocate_targets()
        if not self._pacing.is_blocking:  # a blocking run prepares only the motifs that it displays
            for session in self.session_cache.sessions.values():
                self._request_motifs(session)
        self.motif_cache.run_uploads()

    def run_frame(
        self, source: ViewSource, snapshot: SceneSnapshot, state: State, assignment: StyleAssignment, has_jumped: bool
    ) -> CompositeInputs | None:
        """Runs this frame's portion of the jobs. Returns the inputs that the eye pass composites, or None."""
        has_jumped = self._head_tracker.observe_frame(snapshot, has_jumped)
        self._apply_state(state, snapshot)
        visible = assignment.find_visible_styles(snapshot, state, bypass_cache=has_jumped)
        self.unstyled_reason = _get_unstyled_reason(state, assignment)
        indices = visible.styles[:MAX_STEREO_HISTORIES] if state.enabled and state.strength else []
        if len(indices) == MAX_STEREO_HISTORIES < len(visible.styles):
            self.unstyled_reason = f"Only {MAX_STEREO_HISTORIES} styles can show at once"
        paths = [self.styles[index].path for index in indices]
        self._update_style_states(paths, state)
        self._run_jobs(source, paths, snapshot, state.stabilised, has_jumped)
        self._update_style_states(paths, state)
        if not self.has_history:
            self.unstyled_reason = self.unstyled_reason or "The style is warming up"
            return None
        index_by_path = {style.path: index for index, style in enumerate(self.styles)}
        removed_index = len(self.styles)  # for a style that a reload has removed
        histories = {
            index_by_path.get(path, removed_index): style_state.history
            for path, style_state in self._style_states.items()
            if style_state.history.displayed
        }
        for history in histories.values():
            self._stabiliser.advance_fades(history, snapshot.time_s)
        self._timer.end_stage("fade")
        displayed_index = (
            index_by_path.get(self._fallback_style, removed_index) if self._fallback_style else state.style_index
        )
        return CompositeInputs(self.compositor, histories, displayed_index, visible, state, assignment)

    def submit_view(self, request: ViewRequest) -> None:
        """Queues a job that sets `request.history`. With blocking pacing it is complete on return."""
        self._queue.submit_job(request, partial(self._create_auxiliary_job, request))
        if self._pacing.is_blocking:
            if (job := self._queue.active_job) and isinstance(job.owner, StyleState):
                self._restart_style(job.owner)
            self._queue.run_jobs(WorkBudget(1.0, 1, wait=True), request.snapshot)

    def cancel_view(self, request: ViewRequest) -> None:
        self._queue.cancel_jobs(request)

    def update_quality_level(self, frame: Frame, stage_times: Sequence[StageTimes], is_exporting: bool = False) -> None:
        is_boosted = any(style_state.scheduler.is_boosted for style_state in self._style_states.values())
        is_steady = self.has_history and self.session_cache.is_warmed_up and not (is_boosted or is_exporting)
        has_active_job = self._queue.active_job is not None
        load = FrameLoad(
            stage_times, self._head_tracker.frame_interval_s, self._stylizer.inference_time_s, has_active_job, is_steady
        )
        size_step = self.level.size_step
        self._pacing.observe_load(frame, load, self.session_cache.backend)
        if self.level.size_step != size_step:
            self._request_sessions()

    def _apply_state(self, state: State, snapshot: SceneSnapshot) -> None:
        if state.style_index != self._selected_index:
            self._selected_index = state.style_index
            self.session_cache.prioritise_style(self.styles[state.style_index])
        self._motif_strength = state.motif_strength
        if state.stroke_size != self._stroke_size:
            self._stroke_size = state.stroke_size
            self._request_sessions()
            if self._pacing.is_blocking:
                self.poll_sessions()
        buffers_per_style = len(SCENE_AND_SKINNED_KEYS if snapshot.has_skinned_meshes else SCENE_KEYS)
        if buffers_per_style != self._target_pool.buffers_per_style:
            self._target_pool.buffers_per_style = buffers_per_style
            self._allocate_targets()

    def _update_style_states(self, paths: list[Path], state: State) -> None:
        """Keeps a state for each of `paths` and for the fallback style, and drops the others."""
        selected_path = self.styles[state.style_index].path
        states = self._style_states
        if selected_path in states and states[selected_path].history.displayed:
            self._fallback_style = selected_path
        if selected_path not in paths or (self._fallback_style not in paths and len(paths) == MAX_STEREO_HISTORIES):
            self._fallback_style = None
        retained_paths = [*paths, self._fallback_style] if self._fallback_style else paths
        self._style_states = {
            path: states.get(path) or StyleState(Scheduler(self._head_tracker)) for path in retained_paths
        }
        for path in states.keys() - paths:
            if (job := self._queue.active_job) and job.owner is states[path]:
                self._restart_style(states[path])

    def _get_ready_session(self, path: Path) -> NetSession | None:
        session = self.session_cache.sessions.get(path)
        if not (session and self._stylizer.is_ready(session)):
            return None
        # Without a history to keep, a style waits for its motifs, so that its first frames have them.
        style_state = self._style_states.get(path)
        return session if self._request_motifs(session) or (style_state and style_state.history.displayed) else None

    def _get_current_style(self, session: NetSession) -> Style:
        """A reload keeps a session whose net is unchanged, so `session.net.style` may have outdated motif settings."""
        return next((style for style in self.styles if style.path == session.net.style.path), session.net.style)

    def _get_motif_strength(self, style: Style) -> float:
        return style.motif_strength if self._motif_strength is None else self._motif_strength

    def _request_motifs(self, session: NetSession) -> bool:
        """Returns whether the style of `session` has its motifs ready, or needs none."""
        style = self._get_current_style(session)
        if not self._get_motif_strength(style):
            return True
        return self.motif_cache.request_motifs(session.net, style.image_path, wait=self._pacing.is_blocking)

    def _get_motifs(self, session: NetSession, is_stabilised: bool) -> Motifs | None:
        """Without the stabiliser there are none, unless the run began that way and --motifs was given."""
        if not is_stabilised and (self._settings.stabilise or self._settings.motifs is None):
            return None
        style = self._get_current_style(session)
        return self.motif_cache.get_motifs(style.path, self._get_motif_strength(style))

    def _run_jobs(
        self, source: ViewSource, paths: list[Path], snapshot: SceneSnapshot, is_stabilised: bool, has_jumped: bool
    ) -> None:
        sessions = {self._style_states[path]: session for path in paths if (session := self._get_ready_session(path))}
        for style_state in self._style_states.values():
            if style_state not in sessions:
                style_state.scheduler.is_boosted = False
                if style_state.history.pending:  # its array layer is needed
                    self._restart_style(style_state)
        job = self._queue.active_job
        if (
            job
            and isinstance(job.owner, ViewRequest)
            and job.session is not self._get_ready_session(job.owner.style_path)
        ):
            self._queue.abort_active_job()
        keys = SCENE_AND_SKINNED_KEYS if snapshot.has_skinned_meshes and is_stabilised else SCENE_KEYS
        work_fraction = self._update_schedulers(sessions, is_stabilised, has_jumped, keys)
        if self._queue.has_submitted_jobs:
            work_fraction = max(work_fraction, 1 / self.level.frames_per_job)
        elif not sessions:
            self._stylizer.finish_inference(wait=False)
            return
        demand = WorkDemand(
            work_fraction,
            buffers_per_style=len(keys),
            style_count=len(sessions),
            starting_style_count=sum(style_state.scheduler.is_starting for style_state in sessions),
            has_active_job=self._queue.active_job is not None,
            is_gpu_busy=self._is_gpu_busy,
            frame_interval_s=self._head_tracker.frame_interval_s,
        )
        plan = self._pacing.plan_frame(demand, self.session_cache.backend)
        self._ready_style_count = len(sessions)
        self._queue.run_jobs(
            plan.budget, snapshot, partial(self._create_eye_job, source, sessions, is_stabilised, plan)
        )

    def _update_schedulers(
        self, sessions: dict[StyleState, NetSession], is_stabilised: bool, has_jumped: bool, keys: Sequence[HistoryKey]
    ) -> float:
        """Restarts each style whose history is invalid. Returns the fraction of a job to do in this frame."""
        options = _get_scale_options(self._settings, is_stabilised)
        work_fraction = 0.0
        for style_state, session in sessions.items():
            scheduler = style_state.scheduler
            # A weak reference, since a replaced session must not be freed on the render thread.
            cache_key = weakref.ref(session), options, is_stabilised, self._target_pool.style_capacity
            is_continuable = cache_key == style_state.cache_key
            if has_jumped and is_continuable and style_state.history.pending is None and keys == scheduler.keys:
                self._refresh_history(style_state)
            elif has_jumped or not is_continuable:
                self._restart_style(style_state)
                scheduler.restart_updates(keys)
                style_state.cache_key = cache_key
                stage_count = max(session.stage_count for session in sessions.values())
                self._pacing.configure_governor(self.session_cache.backend, stage_count)
            motifs = self._get_motifs(session, is_stabilised)
            motif_key = motifs and (motifs.strength, id(motifs.grade))
            if session.pending_weights or motif_key != style_state.motif_key:
                scheduler.invalidate_convergence()
                style_state.motif_key = motif_key
            cadence = self._settings.cadence or (None if is_stabilised else self._pacing.unstabilised_cadence)
            fraction = scheduler.plan_frame(self.level.frames_per_job, cadence, self._pacing.is_blocking, len(sessions))
            work_fraction = max(work_fraction, fraction)
        return work_fraction

    def _create_eye_job(
        self, source: ViewSource, sessions: dict[StyleState, NetSession], is_stabilised: bool, plan: FramePlan
    ) -> StylizeJob | None:
        """Styles are served round-robin, but one that is starting first gets both of its eyes."""
        now = self._head_tracker.snapshot
        latency_s = None if plan.budget.wait else self._job_latency_s
        for style_state in sorted(sessions, key=_get_priority):
            session = sessions[style_state]
            uses_history = is_stabilised and session.net.is_recurrent
            convergence_count = CONVERGENCE_RESULT_COUNT if uses_history else 0
            request = style_state.scheduler.request_job(is_stabilised, plan.is_immediate, latency_s, convergence_count)
            if not request:
                continue
            if session.pending_weights:
                session.weights = session.pending_weights.pop(0)
            # A stabilised view omits the hands, so that nothing behind them is missing and they leave no trail.
            grips = (None, None) if is_stabilised else now.grips
            snapshot = source.get_snapshot(now.time_s + request.time_offset_s, (request.view,), grips)
            if is_stabilised and request.key.kind is LayerKind.SCENE:
                snapshot = replace(snapshot, has_skinned_meshes=False)
            targets, slot = self._target_pool.find_free_slot(session.size, self._get_results_in_use())
            if is_stabilised:
                snapshot = replace(snapshot, lens_warp=targets.lens_warp)
            self._job_count += 1
            style_state.last_job_index = self._job_count
            return StylizeJob(
                owner=style_state,
                source=source,
                result=StyleResult(
                    targets,
                    slot,
                    request.key,
                    snapshot,
                    is_stabilised,
                    session.palette,
                    uses_history,
                    style_state.cache_key,
                ),
                session=session,
                options=_get_scale_options(self._settings, is_stabilised),
                start_time_s=now.time_s,
                display_duration_s=request.display_duration_s,
                reproject_history=partial(self._stabiliser.reproject_history, style_state.history, source),
                on_complete=partial(self._complete_eye_job, style_state),
                motifs=self._get_motifs(session, is_stabilised),
            )
        return None

    def _complete_eye_job(self, style_state: StyleState, job: StylizeJob, output: Texture) -> None:
        now = self._head_tracker.snapshot
        self._job_latency_s = now.time_s - job.start_time_s
        if not job.display_duration_s:
            return
        keys = style_state.scheduler.keys
        # With more styles and layers each fade is shorter, so that their total cost per frame stays constant.
        fade_duration_s = min(2 * job.display_duration_s / len(keys) / self._ready_style_count, _MAX_FADE_S)
        fade = now.time_s - self._head_tracker.frame_interval_s, fade_duration_s
        self._stabiliser.accumulate_result(style_state.history, job.source, job.result, output, now, fade, keys)
        self._stabiliser.advance_fades(style_state.history, now.time_s)
        self._timer.end_stage("merge")

    def _create_auxiliary_job(self, request: ViewRequest) -> StylizeJob | None:
        session = self._get_ready_session(request.style_path)
        if not session:
            return None
        targets = request.get_targets(session.size, self._target_pool.lens_warp)
        snapshot = replace(request.snapshot, lens_warp=targets.lens_warp)
        return StylizeJob(
            owner=request,
            source=request.source,
            result=StyleResult(
                targets, 0, HistoryKey(LEFT), snapshot, True, session.palette, session.net.is_recurrent, request
            ),
            session=session,
            options=_get_scale_options(self._settings, is_stabilised=True),
            start_time_s=request.snapshot.time_s,
            display_duration_s=1.0,
            reproject_history=request.reproject_history,
            on_complete=partial(self._complete_auxiliary_job, request),
            motifs=self._get_motifs(session, is_stabilised=True),
        )

    def _complete_auxiliary_job(self, request: ViewRequest, job: StylizeJob, output: Texture) -> None:
        history = StereoHistory()
        key = job.result.key
        self._stabiliser.accumulate_result(history, job.source, job.result, output, request.snapshot, (0.0, 0.0), [key])
        self._stabiliser.advance_fades(history, request.snapshot.time_s)
        request.history = StereoHistory(dict.fromkeys(SCENE_KEYS, history.displayed[key]))

    def _refresh_history(self, style_state: StyleState) -> None:
        """After a jump, each buffer is displayed as soon as its job is complete. Both eyes sample the leading eye's."""
        if not style_state.history.outdated_keys:  # otherwise a jump in every frame would let no job complete
            self._queue.cancel_jobs(style_state)
        scheduler = style_state.scheduler
        scheduler.restart_updates(scheduler.keys, self._head_tracker.leading_eye)
        style_state.history.outdated_keys = set(scheduler.keys)

    def _restart_style(self, style_state: StyleState) -> None:
        """The displayed history remains until both eyes have a new one."""
        self._queue.cancel_jobs(style_state)
        style_state.cache_key = None
        style_state.last_job_index = 0
        style_state.scheduler.restart_updates(style_state.scheduler.keys)
        style_state.history.restart_accumulation()

    def _get_results_in_use(self) -> list[StyleResult]:
        """The results whose array layers must not be reused."""
        results = [
            buffer.result for style_state in self._style_states.values() for buffer in style_state.history.buffers
        ]
        return [*results, self._queue.active_job.result] if self._queue.active_job else results

    def _allocate_targets(self) -> None:
        """Reserves history for every style at once, so that neither the brush nor a third style allocates later."""
        self._target_pool.style_capacity = max(
            self._target_pool.style_capacity, min(len(self.styles) + 1, MAX_STEREO_HISTORIES)
        )
        sizes = {session.size for session in self.session_cache.sessions.values()}
        self._target_pool.allocate_targets(sizes, {result.targets for result in self._get_results_in_use()})

    def _request_sessions(self, retry_failed: bool = False) -> None:
        """Requests each style's session, the selected one first, at the largest resolution that fits in memory."""
        steps = [step * SIZE_STEPS[self._stroke_size] for step in SIZE_STEPS if step <= self.level.size_step]
        if self._settings.style_scale:
            steps = steps[:1]
        styles = [*self.styles[self._selected_index :], *self.styles[: self._selected_index]]
        self.session_cache.load_styles(styles, [self.net_size.scale_by(step) for step in steps], retry_failed)


def _get_priority(style_state: StyleState) -> tuple[bool, bool, int]:
    """A sort key; the lowest gets the next job."""
    return not style_state.history.pending, not style_state.scheduler.is_starting, style_state.last_job_index


def _get_scale_options(settings: Settings, is_stabilised: bool) -> ScalePassOptions:
    """Switching the stabiliser off also removes the grain and the shape cues, unless the run began with it off."""
    if not is_stabilised and settings.stabilise:
        return ScalePassOptions()
    return ScalePassOptions(settings.grain, settings.get_shape_cue_strength(is_stabilised))


def _get_unstyled_reason(state: State, assignment: StyleAssignment) -> str:
    if not state.enabled:
        return "The style is off"
    if state.strength == 0:
        return "The strength is 0"
    if assignment.selection.is_empty(state.target):
        return "Nothing is marked" if state.target == "marked" else "Touch something to paint it"
    return ""
