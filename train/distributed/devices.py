"""Selects the training device, and joins the process group in a multi-process run."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from train.distributed.processes import RENDEZVOUS_VARIABLE
from viewer.core.errors import UserError

T = TypeVar("T")

_INSTALL_COMMANDS = "`pip install uv` and `uv pip install --reinstall-package torch --torch-backend auto torch`"


@dataclass(frozen=True)
class Worker:
    device: torch.device
    rank: int = 0
    process_count: int = 1

    @property
    def is_leader(self) -> bool:
        """True in the process of rank 0, which alone reads and writes the run's files."""
        return self.rank == 0

    def broadcast_from_leader(self, function: Callable[[], T]) -> T:
        """Runs `function` in the leader and returns its result in every process.

        If it raises, the leader propagates the exception and the other processes exit with status 1.
        """
        results: list[T | None] = [None]
        try:
            results = [function() if self.is_leader else None]
        finally:
            if self.process_count > 1:
                distributed.broadcast_object_list(results)
        if results[0] is None:
            raise SystemExit(1)
        return results[0]

    def describe_devices(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return name if self.process_count == 1 else f"{self.process_count} x {name}"


def choose_device(name: str) -> torch.device:
    """`auto` selects the CPU only if there is no NVIDIA driver, so that a run never takes days by accident."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available() and not shutil.which("nvidia-smi")):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "cannot use this machine's GPU or its driver" if torch.version.cuda else "was built without CUDA"
        raise UserError(
            f"The installed torch {torch.__version__} {cause}.\n"
            f"Run {_INSTALL_COMMANDS}, or train slowly with --device cpu."
        )
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise UserError(f"GPU index {index} is out of range: the CUDA device count is {torch.cuda.device_count()}.")
    return torch.device("cuda", index)


@contextmanager
def open_worker(device_name: str) -> Iterator[Worker]:
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.set_float32_matmul_precision("high")
    rendezvous_path = os.environ.get(RENDEZVOUS_VARIABLE)
    if not (rendezvous_path or (distributed.is_available() and distributed.is_torchelastic_launched())):
        yield Worker(device)
        return
    rank = int(os.environ["RANK"])
    process_count = int(os.environ["WORLD_SIZE"])
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    store = distributed.FileStore(rendezvous_path, process_count) if rendezvous_path else None
    distributed.init_process_group(backend, store=store, rank=rank, world_size=process_count)
    try:
        yield Worker(device, rank, process_count)
    finally:
        distributed.destroy_process_group()
