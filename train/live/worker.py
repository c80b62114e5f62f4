"""python -m train.live.worker: the viewer's training process. `viewer/live_training/process.py` is its client.

It defers expensive imports until it has lowered its priority and installed its dependencies.
"""

import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from filelock import FileLock, Timeout

from train.live.install import ensure_packages, get_download_size
from train.live.placement import Placement, PlacementPolicy
from viewer.core.errors import UserError
from viewer.live_training.store import is_training_complete

if TYPE_CHECKING:
    from train.data.dataset import TrainingSet
    from train.models.vgg import Vgg

_NICENESS = 10
_SHUTDOWN_TIMEOUT_S = 5.0  # to finish and save a step after the viewer has exited
_POLL_INTERVAL_S = 0.5
_PAUSE_POLL_INTERVAL_S = 0.05


class RequestQueue:
    """The viewer's latest request. The pipe closes however the viewer exits, and this process then exits too."""

    def __init__(self) -> None:
        # On Windows a library cannot load while a thread waits on standard input.
        self._pipe = os.fdopen(os.dup(0), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.tasks: list[tuple[Path, Path]] = []  # (image path, net path), highest priority first
        self.step_count = 0
        self.failed_nets = set[Path]()
        self.training_lock = threading.Lock()  # held while there is unsaved progress
        self._apply_request(self._pipe.readline())
        threading.Thread(target=self._read_requests, daemon=True).start()

    def _apply_request(self, line: bytes) -> None:
        request = json.loads(line or '{"steps": 0, "lessons": [], "may_download": false, "gpu_share": 0}')
        self.may_download: bool = request["may_download"]
        self.gpu_share: float = request["gpu_share"]
        self.step_count = request["steps"]
        self.tasks = [(Path(image_path), Path(net_path)) for image_path, net_path in request["lessons"]]

    def _read_requests(self) -> None:
        for line in self._pipe:
            self._apply_request(line)
        self.tasks = []
        self.training_lock.acquire(timeout=_SHUTDOWN_TIMEOUT_S)
        for installer in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                installer.kill()
        os._exit(0)


def send_status(**message: Any) -> None:
    with suppress(OSError):  # the viewer may have exited
        os.write(1, json.dumps(message).encode() + b"\n")


class _StatusLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        send_status(doing=record.getMessage())


def _report_download_progress(received_bytes: int, total_bytes: int) -> None:
    send_status(
        doing=f"Downloading VGG-16's first layers, {total_bytes / 1e6:.0f} MB",
        percent=100 * received_bytes // total_bytes,
    )


def load_loss_network(device_type: str) -> "Vgg":
    import torch

    from train.models.vgg import load_vgg
    from train.recipes.tuned import TunedRecipe
    from train.settings import FINE_TUNE_SETTINGS

    device = torch.device(device_type)
    return load_vgg(FINE_TUNE_SETTINGS.loss_network, None, device, TunedRecipe.DEEPEST_LAYER, _report_download_progress)


@cache
def _load_training_resources() -> tuple["Vgg", "TrainingSet"]:
    """Returns the loss network on the CPU, and the training set."""
    ensure_packages()
    send_status(doing="Getting ready to learn")
    import torch

    from train.live.fine_tune import load_fine_tune_dataset

    torch.set_num_threads(int(sys.argv[1]))
    return load_loss_network("cpu"), load_fine_tune_dataset()


def _run_fine_tuning(
    requests: RequestQueue, image_path: Path, net_path: Path, placement: Placement, should_continue: Callable[[], bool]
) -> None:
    from train.cuda_graphs import capture_graph
    from train.live.fine_tune import FineTuneRun
    from train.live.gpu_throttle import GpuThrottle

    vgg, training_set = _load_training_resources()
    if placement is not Placement.CPU:
        vgg = load_loss_network("cuda")
    throttle = GpuThrottle(lambda: requests.gpu_share) if placement is Placement.SHARED_GPU else None
    with throttle.throttle_setup() if throttle else nullcontext():
        run = FineTuneRun(image_path, net_path, vgg, training_set, throttle.capture_step if throttle else capture_graph)
    send_status(doing="")
    with requests.training_lock:
        run.train_until(requests.step_count, should_continue)


def _train_task(
    requests: RequestQueue, image_path: Path, net_path: Path, preceding_tasks: list[tuple[Path, Path]]
) -> None:
    """Trains one style, until its task is removed, one outside `preceding_tasks` precedes it, or its placement changes.

    A failure on the GPU propagates and ends this process, since a CUDA error can leave the context unusable. The viewer
    then starts another, without the GPU.
    """
    _load_training_resources()
    import torch

    from train.trainer import DivergenceError

    policy = PlacementPolicy()
    has_gpu = torch.cuda.is_available()

    def choose_placement() -> Placement:
        return policy.choose_placement(time.monotonic(), requests.gpu_share if has_gpu else 0.0)

    def is_task_first() -> bool:
        tasks = requests.tasks
        task = (image_path, net_path)
        return task in tasks and set(tasks[: tasks.index(task)]) <= set(preceding_tasks)

    def should_continue() -> bool:
        """Blocks while training on the GPU is paused."""
        while is_task_first() and choose_placement() is placement:
            if not uses_gpu or requests.gpu_share:
                return True
            time.sleep(_PAUSE_POLL_INTERVAL_S)
        return False

    if not is_task_first():
        return
    placement = choose_placement()
    uses_gpu = placement is not Placement.CPU
    send_status(uses_gpu=uses_gpu)
    try:
        _run_fine_tuning(requests, image_path, net_path, placement, should_continue)
    except (UserError, DivergenceError, OSError) as error:
        if uses_gpu and isinstance(error, DivergenceError):
            raise
        send_status(failed=str(error), net=str(net_path))
        requests.failed_nets.add(net_path)
    if uses_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        send_status(uses_gpu=False)


def _process_requests(requests: RequestQueue) -> None:
    while True:
        if not requests.may_download and (download_size := get_download_size()):
            send_status(
                doing=f"Learning needs torch, {download_size}. Waiting for your answer: Y downloads it.",
                download_size=download_size,
            )
            time.sleep(_POLL_INTERVAL_S)
            continue
        tasks = requests.tasks
        for index, (image_path, net_path) in enumerate(tasks):
            # Another viewer's training process may hold the lock. This viewer then loads the nets that it exports.
            with suppress(Timeout), FileLock(net_path.with_name("lock"), timeout=0):
                if net_path not in requests.failed_nets and not is_training_complete(net_path, requests.step_count):
                    _train_task(requests, image_path, net_path, tasks[:index])
                    break
        else:
            send_status(doing="")
            time.sleep(_POLL_INTERVAL_S)


def main() -> None:
    psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if sys.platform == "win32" else max(_NICENESS, os.nice(0)))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the viewer too, which then closes the pipe
    logger = logging.getLogger("train")
    logger.setLevel(logging.INFO)
    logger.addHandler(_StatusLogHandler())
    try:
        _process_requests(RequestQueue())
    except Exception as error:
        traceback.print_exc()  # for the viewer's log
        send_status(
            failed=str(error) if isinstance(error, UserError) else f"Learning failed: {type(error).__name__}: {error}"
        )
        os._exit(1)  # a normal exit would block on the thread that reads the pipe


if __name__ == "__main__":
    main()
