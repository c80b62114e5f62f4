"""Live training on a real GPU."""

import copy
import time

import pytest
import torch

from tests.live_training.fixtures import populate_training_caches, write_style_image
from train.cuda_graphs import capture_graph
from train.live.fine_tune import FineTuneRun, load_fine_tune_dataset
from train.live.gpu_throttle import GpuThrottle
from train.live.worker import load_loss_network
from viewer.inference.style_files import find_styles, get_trained_model_path
from viewer.live_training.supervisor import TrainingSupervisor

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")]


def train_in_legs(image_path, legs):
    """Trains for 25 steps on each (device type, capture function). Returns the recorded losses."""
    net_path = get_trained_model_path(image_path)
    net_path.parent.mkdir(parents=True, exist_ok=True)
    for index, (device_type, capture_step) in enumerate(legs, 1):
        run = FineTuneRun(image_path, net_path, load_loss_network(device_type), load_fine_tune_dataset(), capture_step)
        run.train_until(25 * index, lambda: True)
    history = torch.load(net_path.with_name("checkpoint.pt"))["trainer"]["history"]
    assert [record["step"] for record in history] == [1, *range(25, 25 * len(legs) + 1, 25)]
    return [record["content"] + record["style"] for record in history]


def test_a_run_that_moves_between_devices_and_capture_modes_learns_like_one_on_the_cpu(tmp_path):
    populate_training_caches()
    on_cpu = ("cpu", capture_graph)
    legs = [("cuda", GpuThrottle(lambda: 0.5).capture_step), on_cpu, ("cuda", capture_graph)]
    expected_losses = train_in_legs(write_style_image(tmp_path / "a.png"), [on_cpu] * 3)
    assert train_in_legs(write_style_image(tmp_path / "a.bmp"), legs) == pytest.approx(expected_losses, rel=0.3)


def test_graph_segments_compute_the_gradients_of_eager_execution():
    net = torch.nn.Sequential(*(torch.nn.Conv2d(3, 3, 3, padding=1) for _ in range(40))).cuda()
    eager_net = copy.deepcopy(net)
    images = torch.zeros(1, 3, 32, 32, device="cuda")
    eager_net(images).sum().backward()  # initialises cuDNN
    replay_step = GpuThrottle(lambda: 0.5).capture_step(lambda: net(images).square().sum().backward())
    for _ in range(2):
        images.normal_()
        replay_step()
        eager_net.zero_grad()
        eager_net(images).square().sum().backward()
        torch.testing.assert_close(
            [weight.grad for weight in net.parameters()],
            [weight.grad for weight in eager_net.parameters()],
            rtol=1e-2,
            atol=1e-4,
        )


@pytest.mark.parametrize("gpu_share", [0.3, 1.0])
def test_the_training_process_uses_the_gpu_without_falling_back(tmp_path, caplog, gpu_share):
    populate_training_caches()
    (style,) = find_styles([str(write_style_image(tmp_path / "a.png"))])
    has_used_gpu = False
    with TrainingSupervisor(100, is_realtime=True) as supervisor:
        supervisor.gpu_share = gpu_share
        supervisor.set_queue([style])
        while (progress := supervisor.get_progress(style)).is_running:
            has_used_gpu |= supervisor.is_using_gpu
            time.sleep(0.05)
    assert has_used_gpu and progress.step_count == 100
    assert "continues on the CPU" not in caplog.text
