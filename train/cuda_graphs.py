"""Captures a function's CUDA kernels for replay, as one graph or as a sequence of short ones."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Captures the kernels that its argument launches, without running them. Returns a function that runs them.
GraphCapture = Callable[[Callable[[], None]], Callable[[], None]]


class OperatorIntervalHook(TorchDispatchMode):
    """While active, calls `callback` between every `operator_count` operators, including those of backward passes.

    View operators launch no kernel, and are not counted.
    """

    def __init__(self, operator_count: int, callback: Callable[[], None]) -> None:
        super().__init__()
        self._operator_count = operator_count
        self._callback = callback
        self._remaining_count = operator_count

    def __torch_dispatch__(
        self,
        operator: Any,
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        if not operator.is_view:
            if not self._remaining_count:
                self._callback()
                self._remaining_count = self._operator_count
            self._remaining_count -= 1
        return operator(*arguments, **(keywords or {}))


def capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def capture_graph_segments(function: Callable[[], None], operator_count: int) -> list[torch.cuda.CUDAGraph]:
    """Returns graphs of `operator_count` operators each. They share memory, so they must be replayed in order."""
    segments: list[torch.cuda.CUDAGraph] = []
    memory_pool = torch.cuda.graph_pool_handle()

    def begin_segment() -> None:
        if segments:
            segments[-1].capture_end()
        segments.append(torch.cuda.CUDAGraph())
        segments[-1].capture_begin(memory_pool)

    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    # CUDA requires a capture to end on the thread that began it, so backward passes must run on this thread.
    with torch.cuda.stream(torch.cuda.Stream()), torch.autograd.set_multithreading_enabled(False):
        begin_segment()
        try:
            with OperatorIntervalHook(operator_count, begin_segment):
                function()
        finally:
            segments[-1].capture_end()
    return segments
