"""Keeps a warmed-up session for every style. Sessions are built on a worker, so no frame waits."""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.inference.autotune import OutOfDeviceMemory, build_session
from viewer.inference.backends.base import Backend
from viewer.inference.backends.interop import BackendUnusable
from viewer.inference.backends.registry import BACKENDS
from viewer.inference.crash_marker import CrashMarker, describe_previous_crash
from viewer.inference.model import Net, load_net, summarise_error
from viewer.inference.self_test import BackendSelfTest, Pixels, prepare_self_test
from viewer.inference.session import NetSession
from viewer.inference.style_files import Style
from viewer.inference.weights import Weights, interpolate_weights

log = logging.getLogger(__name__)

_WEIGHT_BLEND_STEP_COUNT = 16  # about 0.7 s


class WeightUpdate(NamedTuple):
    """A newer version of a net in training, for the session that it already has."""

    session: NetSession
    net: Net
    steps: list[Weights]


class SessionCache(ResourceScope):
    def __init__(self, backend: str, backends: Mapping[str, type[Backend]] = BACKENDS) -> None:
        self._remaining_backend_names = list(backends) if backend == "auto" else [backend]
        self._backends = backends
        self._is_explicit_backend = backend != "auto"
        self.self_test_result: str | None = None  # the self-test's summary; no style is built until it is set
        self.sessions: dict[Path, NetSession] = {}
        self.failed_paths: set[Path] = set()
        self._jobs: deque[tuple[Style | None, Future]] = deque()
        self._weight_update_jobs: WeakSet[Future] = WeakSet()  # these build no session
        self._styles: Sequence[Style] = ()
        self._sizes: Sequence[Size] = ()
        self._rejected_cache_keys: set[object] = set()  # versions that failed while an older one was in use
        self._last_logged_size: Size | None = None
        self._worker = ThreadPoolExecutor(1, "stylevr-styles")
        self._crash_marker_scope = self.own(ResourceScope())
        self._open_next_backend()

    def close(self) -> None:
        self.backend.shutdown_requested.set()
        self._worker.shutdown(cancel_futures=True)
        self._jobs.clear()
        self.sessions.clear()  # they use the backend's stream
        super().close()

    @property
    def is_busy(self) -> bool:
        """Weight updates are excluded: they do not use the GPU, and would block the governor indefinitely."""
        return any(job not in self._weight_update_jobs for _, job in self._jobs)

    @property
    def is_warmed_up(self) -> bool:
        """Whether all warm-up has finished, including graph capture."""
        return not self.is_busy and not any(session.needs_graph_capture for session in self.sessions.values())

    def clear_crash_marker_if_warm(self) -> None:
        """Once the first warm-up has finished, a crash is no longer attributed to the backend."""
        if self.is_warmed_up:
            self._crash_marker_scope.close()

    def load_styles(self, styles: Sequence[Style], sizes: Sequence[Size], retry_failed: bool = False) -> None:
        """Queues `styles` in order, each at the first of `sizes` that fits. Old sessions stay in use meanwhile.

        A session that already matches is kept. `retry_failed` also queues the styles that failed earlier.
        """
        self._styles = styles
        self._sizes = sizes
        for style, job in self._jobs:
            if style:
                job.cancel()
        if retry_failed:
            self.failed_paths.clear()
            self._rejected_cache_keys.clear()
        for path in self.sessions.keys() - {style.path for style in styles}:
            self._release_session(path)
        for style in styles:
            if self.self_test_result is not None and style.path not in self.failed_paths:
                self._submit_style(style)

    def is_building(self, style: Style) -> bool:
        return self.self_test_result is None or any(
            queued_style and queued_style.path == style.path and not job.cancelled() for queued_style, job in self._jobs
        )

    def _is_resizing(self, style: Style) -> bool:
        style_jobs = (job for queued_style, job in self._jobs if queued_style and queued_style.path == style.path)
        return any(not job.cancelled() and job not in self._weight_update_jobs for job in style_jobs)

    def prioritise_style(self, style: Style) -> None:
        """Moves a style to the front of the queue."""
        self._styles = sorted(self._styles, key=lambda other: other is not style)
        if not self.is_building(style):
            return
        for other, job in list(self._jobs):
            if other and other is not style and not job.cancelled() and job.cancel():
                self._submit_style(other)

    def _submit_style(self, style: Style) -> None:
        session = self.sessions.get(style.path)
        net = None
        if session and (session.net.style.cache_key == style.cache_key or style.cache_key in self._rejected_cache_keys):
            net = session.net
            if session.size == (net.fixed_size or self._sizes[0]) and not self.is_building(style):
                return
        if session and session.weights and session.size == self._sizes[0] and not self._is_resizing(style):
            self._jobs.append(
                (style, job := self._worker.submit(_prepare_weight_update, session, style, self.backend.is_paced))
            )
            self._weight_update_jobs.add(job)
            return
        self._jobs.append((style, self._worker.submit(_load_session, self.backend, style, net, self._sizes)))

    def poll_jobs(self, wait: bool, stylize: Callable[[NetSession, Pixels], Pixels]) -> None:
        """Applies the worker's finished jobs. `stylize` runs a new backend's test pattern through GL."""
        self.backend.is_paced = not wait
        self.backend.frame_started.set()
        while self._jobs and (wait or self._jobs[0][1].done()):
            style, job = self._jobs.popleft()
            if job is self._self_test_job:
                self._finish_self_test(stylize)
            elif style and not job.cancelled():
                try:
                    self._apply_result(style, job.result())
                except (UserError, OSError) as error:
                    self._handle_failure(style, error)

    def _finish_self_test(self, stylize: Callable[[NetSession, Pixels], Pixels]) -> None:
        try:
            self_test = self._self_test_job.result()
            self.self_test_result = self_test.compare_with_reference(stylize) if self_test else ""
        except BackendUnusable as error:
            self._reject_backend(error)
            self._open_next_backend()
        else:
            log.debug("%s", self.self_test_result or "The CPU backend needs no self-test.")
            self.load_styles(self._styles, self._sizes)

    def _open_next_backend(self) -> None:
        while True:
            name = self._remaining_backend_names[0]
            backend_class = self._backends[name]
            try:
                if crash := not self._is_explicit_backend and describe_previous_crash(name):
                    raise BackendUnusable(crash)
                if backend_class.uses_gpu:
                    self._crash_marker_scope.own(CrashMarker(name))
                self.backend: Backend = self.own(backend_class())
                break
            except Exception as error:  # a driver's libraries can fail in any way
                self._reject_backend(error)
        self._self_test_job: Future[BackendSelfTest | None] = self._worker.submit(prepare_self_test, self.backend)
        self._jobs.append((None, self._self_test_job))

    def _reject_backend(self, error: Exception) -> None:
        self._crash_marker_scope.close()
        name = self._remaining_backend_names.pop(0)
        reason = str(error) if isinstance(error, UserError) else summarise_error(error)
        if not self._remaining_backend_names:
            raise UserError(f"The {name} backend is unusable: {reason}") from error
        log.debug("The %s backend failed", name, exc_info=error)
        log.warning("Not using %s: %s", name, reason.replace("\n", " "))

    def _apply_result(self, style: Style, result: NetSession | WeightUpdate) -> None:
        if isinstance(result, WeightUpdate):
            result.session.net = result.net
            result.session.pending_weights = result.steps
            return
        self._release_session(style.path)
        self.sessions[style.path] = result
        details = self.backend.name, result.size, result.variant, style.name
        level = logging.DEBUG if result.size == self._last_logged_size else logging.INFO
        log.log(level, "Styling on %s, net resolution %s, %s (%s)", *details)
        self._last_logged_size = result.size

    def _release_session(self, path: Path) -> None:
        if path in self.sessions:  # freeing GPU memory blocks, so the worker drops the reference
            self._jobs.append((None, self._worker.submit([self.sessions.pop(path)].clear)))

    def _handle_failure(self, style: Style, error: Exception) -> None:
        if style.path in self.sessions:
            self._rejected_cache_keys.add(style.cache_key)
            log.warning("Keeping the previous version of %s. %s", style.name, error)
            return
        self.failed_paths.add(style.path)
        if (style.is_required and not isinstance(error, OutOfDeviceMemory)) or all(
            other.path in self.failed_paths for other in self._styles
        ):
            raise error
        log.warning("Skipping a style. %s", error)


def _load_session(backend: Backend, style: Style, net: Net | None, sizes: Sequence[Size]) -> NetSession:
    return build_session(backend, net or load_net(style), sizes)


def _prepare_weight_update(session: NetSession, style: Style, is_realtime: bool) -> WeightUpdate:
    net = load_net(style)
    weights = session.pack_weights_for(net)
    step_count = _WEIGHT_BLEND_STEP_COUNT if is_realtime else 1
    return WeightUpdate(session, net, interpolate_weights(session.weights or weights, weights, step_count))
