"""Keeps image styles training, and polls their model files for new versions, on a background thread."""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from viewer.core.errors import UserError
from viewer.core.frame import TrainingProgress
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import FINE_TUNE_STEP_COUNT
from viewer.inference.style_files import Style, refresh_training_state
from viewer.live_training.gpu_share import FULL_GPU_SHARE
from viewer.live_training.library import prepare_image_styles
from viewer.live_training.process import TrainingProcess
from viewer.live_training.store import read_trained_step_count

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.2
_DECLINED_MESSAGE = "Learning needs torch, and its download was declined."


class _DownloadConsent(Enum):
    UNDECIDED = auto()
    ACCEPTED = auto()
    DECLINED = auto()


class _TrainingState(NamedTuple):
    style: Style  # with its model's latest version
    step_count: int
    failure: str = ""


class TrainingSupervisor(ResourceScope):
    """Starts no thread or process until a queued style needs training. Only `close` blocks."""

    def __init__(self, steps: int | None, is_realtime: bool, may_download: bool = False) -> None:
        """Unless `may_download` is true, a missing torch is installed only after `answer_download_request`."""
        self._consent = _DownloadConsent.ACCEPTED if may_download else _DownloadConsent.UNDECIDED
        self.target_step_count = min(FINE_TUNE_STEP_COUNT if steps is None else steps, FINE_TUNE_STEP_COUNT)
        self._is_realtime = is_realtime
        self.gpu_share = 0.0 if is_realtime else FULL_GPU_SHARE  # of the GPU's time; a real-time viewer updates it
        self._has_gpu_failed = False
        self._states: dict[Path, _TrainingState] = {}  # the thread replaces the dict, and never mutates it
        self._reported_states = self._states
        self._queue: Sequence[Style] = ()
        self._process: TrainingProcess | None = None
        self._shutdown_requested = threading.Event()
        self._retry_requested = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_using_gpu(self) -> bool:
        process = self._process
        return process is not None and process.uses_gpu

    def set_queue(self, styles: Sequence[Style]) -> None:
        """`styles` are in descending priority."""
        self._queue = [style for style in styles if style.is_training]
        if self._queue and not self._thread:
            self._thread = threading.Thread(target=self._run_poll_loop, name="stylevr-training-supervisor", daemon=True)
            self._thread.start()
            self.on_close(self._thread.join)
            self.on_close(self._shutdown_requested.set)

    def retry_failed(self) -> None:
        """Clears all failures, and makes `poll_updates` report every version again."""
        self._reported_states = {}
        self._retry_requested.set()

    def get_requested_download_size(self) -> str | None:
        """Returns the size, as text, of a download that awaits the user's answer; otherwise None."""
        process = self._process
        if process and self._consent is _DownloadConsent.UNDECIDED:
            return process.requested_download_size
        return None

    def answer_download_request(self, is_accepted: bool) -> None:
        self._consent = _DownloadConsent.ACCEPTED if is_accepted else _DownloadConsent.DECLINED

    def clear_declined_download(self) -> None:
        """Lets the next `retry` request the download again."""
        if self._consent is _DownloadConsent.DECLINED:
            self._consent = _DownloadConsent.UNDECIDED

    def poll_updates(self, styles: list[Style]) -> list[Style] | None:
        """Returns `styles` with their latest model versions, or None if none has changed."""
        states = self._states
        if states is self._reported_states:
            return None
        self._reported_states = states
        latest = list(styles)
        for index, style in enumerate(styles):
            if style.is_training and (state := states.get(style.path)):
                latest[index] = replace(style, version=state.style.version, is_training=state.style.is_training)
        return latest if latest != styles else None

    def get_progress(self, style: Style) -> TrainingProgress | None:
        """Returns None for a style that has finished training, or is not an image style."""
        if not style.is_training:
            return None
        state = self._states.get(style.path, _TrainingState(style, 0))
        process = self._process
        if not self._needs_training(state) and style.path in self._states:
            return TrainingProgress(
                state.step_count, FINE_TUNE_STEP_COUNT, is_running=False, status_message=state.failure
            )
        return TrainingProgress(
            state.step_count, FINE_TUNE_STEP_COUNT, status_message=process.status_text if process else ""
        )

    def _needs_training(self, state: _TrainingState) -> bool:
        has_reached_target = (
            self.target_step_count < FINE_TUNE_STEP_COUNT and state.step_count >= self.target_step_count
        )
        return state.style.is_training and not state.failure and not has_reached_target

    def _run_poll_loop(self) -> None:
        while not self._shutdown_requested.is_set():
            try:
                self._poll_training()
            except Exception as error:  # such as a process that cannot start; waiting callers must see it
                log.debug("Learning failed", exc_info=True)
                known_states = {style.path: _TrainingState(style, 0) for style in self._queue} | self._states
                self._states = {
                    path: self._mark_failed(state, f"Learning failed: {error}.") for path, state in known_states.items()
                }
            self._shutdown_requested.wait(_POLL_INTERVAL_S)
        self._stop_process()

    def _poll_training(self) -> None:
        queue = self._queue
        states = dict(self._states)
        failures = self._read_failures()  # read first, so the last model is not missed
        if self._retry_requested.is_set():
            self._retry_requested.clear()
            if failures:
                self._stop_process()
            failures = {}
            states = {path: state._replace(failure="") for path, state in states.items()}
        if self._consent is _DownloadConsent.DECLINED:
            failures[None] = _DECLINED_MESSAGE
        for style in queue:
            states[style.path] = self._read_state(style, states.get(style.path), failures)
        if states != self._states:
            self._states = states
        if not (pending := [style for style in queue if self._needs_training(states[style.path])]):
            return self._stop_process()
        self._process = self._process or TrainingProcess(self._is_realtime, may_use_gpu=not self._has_gpu_failed)
        may_download = self._consent is _DownloadConsent.ACCEPTED
        self._process.send_request(pending, self.target_step_count, may_download, self.gpu_share)

    def _read_failures(self) -> dict[Path | None, str]:
        """A process that has failed on the GPU is stopped and not reported, so that one on the CPU replaces it."""
        failures = dict(self._process.failures) if self._process else {}
        if None in failures and self.is_using_gpu:
            log.warning(
                "The GPU cannot be used for learning, which continues on the CPU.\n%s",
                failures.pop(None).splitlines()[0],
            )
            self._has_gpu_failed = True
            self._stop_process()
        return failures

    def _read_state(
        self, style: Style, previous: _TrainingState | None, failures: dict[Path | None, str]
    ) -> _TrainingState:
        current = (previous or _TrainingState(style, 0))._replace(style=refresh_training_state(style))
        failure = failures.get(style.path) or failures.get(None, "")
        try:
            if not previous or current.style.version != previous.style.version:
                current = current._replace(step_count=read_trained_step_count(style.path))
        except UserError as error:
            failure = str(error)
        except OSError:
            if not previous:
                raise
            return previous  # on Windows, while the file is being replaced
        if previous and previous.style.is_training and not current.style.is_training:
            log.info("%s has finished training.", style.name)
        return self._mark_failed(current, failure) if failure else current

    def _mark_failed(self, state: _TrainingState, failure: str) -> _TrainingState:
        if not self._needs_training(state):
            return state
        if self._is_realtime:
            log.warning("%s\n%s", failure, _describe_fallback(state.style, state.step_count))
        return state._replace(failure=failure)

    def _stop_process(self) -> None:
        process = self._process
        self._process = None
        if process:
            process.close()


def _describe_fallback(style: Style, step_count: int) -> str:
    fallback = "what it has learnt" if step_count else "its palette"
    return f"{style.name} keeps {fallback}, and training resumes at F5 or when its image is next used."


def train_styles_blocking(styles: list[Style], steps: int | None, raise_on_failure: bool) -> list[Style]:
    """Trains the image styles in `styles` and returns the updated list. A failure warns, unless `raise_on_failure`."""
    styles = prepare_image_styles(styles, steps)
    with TrainingSupervisor(steps, is_realtime=False, may_download=True) as supervisor:
        supervisor.set_queue(styles)
        for style in [style for style in styles if style.is_training]:
            progress = _wait_for_training(supervisor, style)
            if progress.status_message and raise_on_failure:
                raise UserError(
                    f"{progress.status_message}\nTo use {style.name} without further training, add --style-steps 0."
                )
            if progress.status_message:
                log.warning("%s\n%s", progress.status_message, _describe_fallback(style, progress.step_count))
    return [refresh_training_state(style) if style.is_training else style for style in styles]


def _wait_for_training(supervisor: TrainingSupervisor, style: Style) -> TrainingProgress:
    with ResourceScope() as scope:
        progress_bar = None
        while True:
            progress = supervisor.get_progress(style)
            assert progress
            if progress.is_running and progress.step_count and not progress.status_message and progress_bar is None:
                scope.own(logging_redirect_tqdm([logging.getLogger("viewer")]))
                log.info("Training %s. Ctrl-C stops it and keeps the progress.", style.name)
                progress_bar = scope.own(
                    tqdm(total=supervisor.target_step_count, initial=progress.step_count, unit="step")
                )
            if progress_bar is not None and progress.step_count > progress_bar.n:
                progress_bar.update(progress.step_count - progress_bar.n)
            if not progress.is_running:
                return progress
            time.sleep(_POLL_INTERVAL_S / 2)
