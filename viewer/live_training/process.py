"""The viewer's handle to a training process. Requests go to its stdin and status comes back, both as JSON lines."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from viewer.core.resource_scope import ResourceScope
from viewer.inference.library_index import read_entry
from viewer.inference.style_files import Style

log = logging.getLogger(__name__)

_RESERVED_CORE_COUNT = 2  # for the render thread and the headset's runtime
_MAX_THREAD_COUNT = 4  # a training step is too small to use more
_EXIT_TIMEOUT_S = 8.0


def _choose_thread_count(is_realtime: bool) -> int:
    core_count = psutil.cpu_count(logical=False) or 1
    if is_realtime:
        core_count -= _RESERVED_CORE_COUNT
    return int(os.environ.get("OMP_NUM_THREADS") or min(max(core_count, 1), _MAX_THREAD_COUNT))


def _get_training_image_path(style: Style) -> Path | None:
    """Prefers the library's copy, so that every run trains on the same pixels even if the user's file changes."""
    entry = read_entry(style.path.parent)
    return entry.image_path if entry else style.image_path


class TrainingProcess(ResourceScope):
    """Its methods may block, so the render thread must not call them."""

    def __init__(self, is_realtime: bool, may_use_gpu: bool) -> None:
        thread_count = _choose_thread_count(is_realtime)
        self.status_text = "Getting ready to learn"  # empty during training
        self.requested_download_size: str | None = None  # as text, while it waits for `may_download`
        self.failures: dict[Path | None, str] = {}  # by model path; the key None applies to every model
        self.uses_gpu = False  # stays true if the process fails on the GPU
        self._last_output_line = ""
        self._last_request = b""
        # -P prevents a train.py in the working directory from shadowing the package.
        command = [sys.executable, "-P", "-m", "train.live.worker", str(thread_count)]
        overrides = {"OMP_NUM_THREADS": str(thread_count), "PYTHONUTF8": "1"}
        if not may_use_gpu:
            overrides["CUDA_VISIBLE_DEVICES"] = "-1"
        environment = os.environ | overrides
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
        )
        self._reader = threading.Thread(target=self._read_messages, name="stylevr-training-output", daemon=True)
        self._reader.start()
        self.on_close(self._stop_process)
        log.debug("The training process has PID %d and %d thread(s)", self._process.pid, thread_count)

    def send_request(self, styles: Sequence[Style], steps: int, may_download: bool, gpu_share: float) -> None:
        """Sets the training queue. `styles` are in descending priority, and `steps` is the target for each."""
        tasks = [(str(_get_training_image_path(style)), str(style.path)) for style in styles]
        fields = {"lessons": tasks, "steps": steps, "may_download": may_download, "gpu_share": round(gpu_share, 2)}
        request = json.dumps(fields).encode() + b"\n"
        if request != self._last_request and self._process.stdin:
            self._last_request = request
            with suppress(OSError):  # the reader thread reports that the process has exited
                self._process.stdin.write(request)

    def _read_messages(self) -> None:
        assert self._process.stdout
        last_logged_status = ""
        with open(self._process.stdout.fileno(), encoding="utf-8", errors="replace", closefd=False) as lines:
            for line in filter(None, map(str.strip, lines)):
                if not line.startswith(('{"doing"', '{"failed"', '{"uses_gpu"')):
                    log.debug("Training process: %s", line)
                    self._last_output_line = line
                    continue
                message, _ = json.JSONDecoder().raw_decode(line)
                self._last_output_line = ""
                if "uses_gpu" in message:
                    self.uses_gpu = message["uses_gpu"]
                    log.debug("Training uses the %s", "GPU" if self.uses_gpu else "CPU")
                    continue
                if "failed" in message:
                    self.failures[Path(message["net"]) if "net" in message else None] = message["failed"]
                    continue
                if message["doing"] and message["doing"] != last_logged_status:
                    last_logged_status = message["doing"]
                    log.info("%s", last_logged_status)
                self.requested_download_size = message.get("download_size")
                self.status_text = message["doing"] + (f": {message['percent']}%" if "percent" in message else "")
        exit_code = self._process.wait()
        cause = self._last_output_line[:200] or "it may have run out of memory"
        self.failures.setdefault(None, f"Learning ended with status {exit_code}: {cause}.")

    def _stop_process(self) -> None:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._reader.join(_EXIT_TIMEOUT_S)
        self._process.stdout.close()
