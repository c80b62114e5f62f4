"""The throttle's control flow, on fake CUDA graphs and a simulated clock. They are no evidence about a GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from train.live import gpu_throttle
from train.live.gpu_throttle import OPERATORS_PER_SEGMENT, GpuThrottle
from viewer.live_training.gpu_share import MIN_GPU_SHARE

SEGMENT_DURATION_S = 0.001


@pytest.fixture
def fake_gpu(monkeypatch):
    gpu = SimpleNamespace(time_s=0.0, preemption_s=0.0, calls=[])

    class FakeGraph:
        def capture_begin(self, memory_pool):
            gpu.calls.append("begin")

        def capture_end(self):
            gpu.calls.append("end")

        def replay(self):
            gpu.time_s += SEGMENT_DURATION_S + gpu.preemption_s

    class FakeEvent(SimpleNamespace):
        def record(self):
            self.time_s = gpu.time_s

        def synchronize(self):
            assert self.blocking

        def elapsed_time(self, end_event):
            return 1000 * (end_event.time_s - self.time_s)

    def advance_clock(duration_s):
        gpu.time_s += duration_s

    for name in ("graph_pool_handle", "synchronize", "empty_cache", "Stream"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
    monkeypatch.setattr(torch.cuda, "Event", FakeEvent)
    monkeypatch.setattr(gpu_throttle, "time", SimpleNamespace(perf_counter=lambda: gpu.time_s, sleep=advance_clock))
    return gpu


def run_forward_and_backward(weight):
    value = weight
    for _ in range(2 * OPERATORS_PER_SEGMENT):
        value = value.view(-1).neg()
    value.backward(weight.detach())


def test_both_the_forward_and_the_backward_pass_are_split_into_segments(fake_gpu):
    weight = torch.ones(1, requires_grad=True)
    GpuThrottle(lambda: 0.25).capture_step(lambda: run_forward_and_backward(weight))
    assert fake_gpu.calls == ["begin", "end"] * 4
    assert weight.grad == 1


@pytest.mark.parametrize(("share", "expected_share"), [(0.25, 0.25), (0.0, MIN_GPU_SHARE)])
def test_a_replay_keeps_to_its_share_and_is_not_charged_for_preemption(fake_gpu, share, expected_share):
    weight = torch.ones(1, requires_grad=True)
    replay_step = GpuThrottle(lambda: share).capture_step(lambda: run_forward_and_backward(weight))
    replay_step()
    fake_gpu.preemption_s = 2 * SEGMENT_DURATION_S
    replay_step()
    assert 8 * SEGMENT_DURATION_S / fake_gpu.time_s == pytest.approx(expected_share)
