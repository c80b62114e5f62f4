"""Fine-tunes one style for the viewer with `stylevr-train`'s tuned recipe, exporting the net every few seconds."""

import copy
import dataclasses
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import onnx
import tomli_w
import torch

from train.checkpoints import read_checkpoint, serialise_checkpoint
from train.cuda_graphs import GraphCapture, capture_graph
from train.data.clip_cache import load_cached_clips
from train.data.dataset import VIEWS_PER_CLIP, Batch, TrainingSet
from train.data.photos import PhotoSet
from train.data.style_image import choose_stroke_settings
from train.distributed.devices import Worker
from train.export import export_onnx, load_onnx_weights
from train.models.networks import build_fast_net
from train.models.vgg import Vgg
from train.recipes.tuned import TunedRecipe
from train.settings import FINE_TUNE_SETTINGS
from train.trainer import Trainer
from viewer.core.errors import UserError
from viewer.inference.colour_transform import build_initial_model
from viewer.inference.style_files import get_trained_model_path
from viewer.io.images import read_image
from viewer.io.outputs import Outputs
from viewer.live_training.store import STEPS_KEY, read_trained_step_count

CLIP_COUNT = 96
_EXPORT_INTERVAL_S = 1.0
_SLOW_EXPORT_INTERVAL_S = 5.0  # once the style changes slowly
_SLOW_EXPORT_START_STEP = 600
# The exported net is a moving average of the recent weights, which is less noisy than those of any one step.
_AVERAGING_FRACTION = 0.2
_MAX_AVERAGED_STEPS = 100
# Twice the amount below which the viewer lowers the net's resolution, so that training gives way first.
MIN_FREE_VIDEO_MEMORY_BYTES = 512 << 20


class _FineTuneRecipe(TunedRecipe):
    KERNEL_MOMENTUM = 0.5  # the initial weights are near the optimum, so higher momentum would overshoot


def load_fine_tune_dataset() -> TrainingSet:
    side = TunedRecipe.get_batch_spec(FINE_TUNE_SETTINGS).side
    batch_size = FINE_TUNE_SETTINGS.batch
    clips = load_cached_clips(CLIP_COUNT, VIEWS_PER_CLIP, side)
    return TrainingSet(
        PhotoSet([], side),
        clips,
        batch_size=batch_size,
        rendered_count=batch_size,
        side=side,
        grain=FINE_TUNE_SETTINGS.grain,
        seed=0,
        is_recurrent=True,
    )


class FineTuneRun:
    """Trains on the device of `vgg`. The caller must hold the lock on the directory of `net_path`."""

    def __init__(
        self,
        image_path: Path,
        net_path: Path,
        vgg: Vgg,
        training_set: TrainingSet,
        capture_step: GraphCapture = capture_graph,
    ) -> None:
        self._device = vgg.mean.device
        self._require_free_video_memory()
        self._net_path = net_path
        self._checkpoint_path = net_path.with_name("checkpoint.pt")
        self._training_set = training_set
        if get_trained_model_path(image_path) != net_path:
            raise UserError(f"{image_path} has changed. Press F5 to learn it as it is now.")
        for partial_path in net_path.parent.glob(".stylevr-*.partial"):
            partial_path.unlink()
        style_image = read_image(image_path)
        self._settings = choose_stroke_settings(style_image, FINE_TUNE_SETTINGS)
        torch.manual_seed(FINE_TUNE_SETTINGS.seed)
        self._averaged_net = build_fast_net(is_recurrent=True)
        self._exported_step = read_trained_step_count(net_path)
        load_onnx_weights(
            self._averaged_net, onnx.load(net_path) if net_path.exists() else build_initial_model(style_image)
        )
        self._averaged_net.to(self._device)
        recipe = _FineTuneRecipe(self._settings, vgg, style_image, training_set)
        self._trainer = Trainer(copy.deepcopy(self._averaged_net), recipe, Worker(self._device), capture_step)
        self._trainer.step = self._exported_step
        with suppress(UserError, OSError):  # without a checkpoint, training continues from the exported net
            checkpoint = read_checkpoint(self._checkpoint_path)
            # A checkpoint older than the exported net was left by a crash, and is ignored.
            if checkpoint["trainer"]["step"] >= self._exported_step and checkpoint["settings"] == dataclasses.asdict(
                self._settings
            ):
                self._trainer.load_state_dict(checkpoint["trainer"])

    def train_until(self, target_step: int, should_continue: Callable[[], bool]) -> None:
        """Trains until `target_step`, or until `should_continue` returns False. Saves the progress in either case."""
        trainer = self._trainer
        target_step = min(target_step, FINE_TUNE_SETTINGS.steps)
        last_export_s = time.monotonic()
        with closing(self._training_set.stream_batches(range(trainer.step, target_step))) as batches:
            for batch in batches:
                if not should_continue():
                    break
                self._run_step(batch)
                now_s = time.monotonic()
                interval_s = _SLOW_EXPORT_INTERVAL_S if trainer.step > _SLOW_EXPORT_START_STEP else _EXPORT_INTERVAL_S
                if now_s - last_export_s > interval_s and trainer.step < target_step:
                    if self._device.type == "cuda":  # after a CUDA error, nothing can be read from the device
                        self._save_checkpoint()
                    self._export_net()
                    self._require_free_video_memory()
                    last_export_s = now_s
        if trainer.step < FINE_TUNE_SETTINGS.steps:
            self._save_checkpoint()
            self._export_net()
            return
        self._export_net()
        description = self._settings.build_style_keys(fine_tuned=True)
        _write_file(self._net_path.with_suffix(".toml"), tomli_w.dumps(description).encode())
        self._checkpoint_path.unlink(missing_ok=True)

    def _run_step(self, batch: Batch) -> None:
        trainer = self._trainer
        trainer.run_step(batch)
        average_rate = 1 / min(1 + _AVERAGING_FRACTION * trainer.step, _MAX_AVERAGED_STEPS)
        for average, latest in zip(self._averaged_net.parameters(), trainer.net.parameters(), strict=True):
            average.data.lerp_(latest.data, average_rate)

    def _require_free_video_memory(self) -> None:
        """Windows raises no error when video memory runs out: it pages, and the viewer's frames become slow."""
        if self._device.type != "cuda":
            return
        free_bytes, _ = torch.cuda.mem_get_info(self._device)
        if free_bytes < MIN_FREE_VIDEO_MEMORY_BYTES:
            raise torch.OutOfMemoryError(f"Only {free_bytes >> 20} MB of video memory is free.")

    def _export_net(self) -> None:
        if self._trainer.step > self._exported_step:
            self._trainer.check_finite()
            model = onnx.load_from_string(export_onnx(self._averaged_net))
            onnx.helper.set_model_props(model, {STEPS_KEY: str(self._trainer.step)})
            _write_file(self._net_path, model.SerializeToString())
            self._exported_step = self._trainer.step

    def _save_checkpoint(self) -> None:
        self._trainer.check_finite()
        state = {"settings": dataclasses.asdict(self._settings), "trainer": self._trainer.state_dict()}
        _write_file(self._checkpoint_path, serialise_checkpoint(state))


def _write_file(path: Path, content: bytes) -> None:
    Outputs([path], overwrite=True).write_file(path, content)
