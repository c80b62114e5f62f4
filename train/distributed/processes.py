"""Starts one training process per local GPU. torchrun cannot do so on Windows, where torch lacks libuv."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from viewer.windows import get_ascii_path

RENDEZVOUS_VARIABLE = "STYLEVR_RENDEZVOUS_FILE"  # holds the path of the FileStore that the processes share
_EXIT_TIMEOUT_S = 3.0  # for the other processes to exit after one has failed


def run_processes(process_count: int, argv: Sequence[str]) -> int:
    """Returns the first non-zero exit status, or 0. The terminal sends Ctrl-C to every process."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, ExitStack() as stack:
        shared_environment = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // process_count))} | dict(os.environ)
        shared_environment |= {
            RENDEZVOUS_VARIABLE: str(Path(get_ascii_path(directory), "store")),
            "WORLD_SIZE": str(process_count),
        }
        processes = []
        for rank in map(str, range(process_count)):
            # -P prevents a train.py in the working directory from shadowing this package.
            command = [sys.executable, "-P", "-m", "train", *argv]
            environment = shared_environment | {"RANK": rank, "LOCAL_RANK": rank}
            processes.append(process := stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(_stop_process, process)
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(0.1)
        return next(filter(None, statuses), 0)


def _stop_process(process: subprocess.Popen) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_TIMEOUT_S)
    process.kill()
