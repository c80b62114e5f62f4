"""A training run, from the input files to the exported style."""

import copy
import dataclasses
import hashlib
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from train.checkpoints import read_checkpoint
from train.data.dataset import TrainingSet, build_datasets
from train.data.replay_buffer import append_memory_channels
from train.distributed.devices import Worker, open_worker
from train.export import export_onnx, load_onnx_weights, measure_export_error
from train.models.networks import build_fast_net, build_johnson_net
from train.models.vgg import DownloadError, Vgg, load_vgg
from train.previews import render_loss_plot, render_preview_sheet
from train.recipes import RECIPES
from train.run_files import RunFiles, get_checkpoint_path
from train.settings import TrainingSettings
from train.trainer import DivergenceError, Trainer
from viewer.core.errors import UserError
from viewer.inference.colour_transform import build_initial_model
from viewer.inference.model import load_net
from viewer.inference.style_files import read_style
from viewer.io.images import encode_image, read_image, report_skipped

log = logging.getLogger(__name__)

EXPORT_TOLERANCE_LEVELS = 0.5


@dataclass(frozen=True)
class TrainingRunConfig:
    """The command-line options that may change when a run is resumed."""

    style_image: Path
    out: Path
    content: Path | None
    title: str | None
    credit: str
    loss_network: str | None  # None unless given on the command line
    motifs: float | None  # the same
    loss_weights: Path | None
    device: str
    start_from: Path | None
    from_scratch: bool
    checkpoint_seconds: float
    resume: bool
    overwrite: bool


def train_style(config: TrainingRunConfig, settings: TrainingSettings) -> None:
    with open_worker(config.device) as worker:
        run = _TrainingRun(config, settings, worker)
        try:
            run.run_steps()
        except DivergenceError as error:
            checkpoint_note = (
                f" The last good checkpoint is {run.checkpoint_path}." if run.checkpoint_path.exists() else ""
            )
            raise UserError(f"{error}{checkpoint_note}\nLower --learning-rate or the loss weights.") from error
        if worker.is_leader:
            run.export_style()


class _TrainingRun:
    training_set: TrainingSet
    held_out_set: TrainingSet
    files: RunFiles  # in the leader process only

    def __init__(self, config: TrainingRunConfig, settings: TrainingSettings, worker: Worker) -> None:
        self.config = config
        self.settings = settings
        self.worker = worker
        self.style_image = read_image(config.style_image)
        self.checkpoint_path = get_checkpoint_path(config.out)
        self.checkpoint_settings = dataclasses.asdict(settings) | {
            "style_image": hashlib.sha256(self.style_image.tobytes()).hexdigest()[:12],
            "content": config.content is not None,
        }
        resumed_checkpoint, initial_weights = worker.broadcast_from_leader(self._load_initial_state)
        if resumed_checkpoint:
            inherited = {name: resumed_checkpoint["settings"][name] for name in self._get_inherited_setting_names()}
            self.checkpoint_settings |= inherited
            self.settings = settings = dataclasses.replace(settings, **inherited)

        recipe_class = RECIPES[settings.recipe]
        vgg = load_loss_network(settings.loss_network, config.loss_weights, worker.device, recipe_class.DEEPEST_LAYER)
        self.training_set, self.held_out_set = build_datasets(
            config.content, settings, recipe_class.get_batch_spec(settings), worker.process_count
        )
        torch.manual_seed(settings.seed)
        net = _build_net(settings)
        if initial_weights:
            net.load_state_dict(initial_weights)
        self.trainer = Trainer(net, recipe_class(settings, vgg, self.style_image, self.training_set), worker)
        if resumed_checkpoint:
            self.trainer.load_state_dict(resumed_checkpoint["trainer"])

    def _get_inherited_setting_names(self) -> set[str]:
        """Returns the settings to take from a resumed checkpoint instead of the command line.

        Their defaults have changed, and the command that started a run under the old defaults must still resume it.
        """
        names = set()
        if self.settings.memory:
            names.add("memory")
        if self.config.loss_network is None:
            names.add("loss_network")
        if self.config.motifs is None:
            names.add("motifs")
        return names

    def _load_initial_state(self) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
        """Returns (checkpoint to resume, weights to fine-tune).

        Raises UserError if the run would overwrite a file without permission.
        """
        config = self.config
        path = self.checkpoint_path
        resumed_checkpoint = read_checkpoint(path) if config.resume and path.exists() else None
        if resumed_checkpoint:
            mutable_names = {"steps", "learning_rate"} | self._get_inherited_setting_names()
            self._require_same_settings(resumed_checkpoint, path, self.checkpoint_settings.keys() - mutable_names)
            if (completed_step_count := resumed_checkpoint["trainer"]["step"]) > self.settings.steps:
                raise UserError(f"{path} is already at step {completed_step_count}. --steps must be at least that.")
        try:
            self.files = RunFiles(config.out, config.style_image, config.overwrite, resumed_checkpoint)
        except UserError as error:
            if config.resume or config.overwrite or not path.exists():
                raise
            raise UserError(f"{error} To continue the earlier run, add --resume.") from error
        if config.resume and not resumed_checkpoint:
            log.info("There is no checkpoint in %s yet, so training starts at step 0.", path.parent)
        return resumed_checkpoint, None if resumed_checkpoint else self._load_initial_weights(config.start_from)

    @property
    def _uses_starter(self) -> bool:
        return (self.settings.arch, self.settings.recipe) == ("fast", "tuned") and not self.config.from_scratch

    def _load_initial_weights(self, path: Path | None) -> dict[str, Any] | None:
        """Returns the weights to fine-tune, if any. Memory weights are added or dropped to match the settings."""
        net = _build_net(self.settings)
        if not path:
            if not self._uses_starter:
                return None
            load_onnx_weights(net, build_initial_model(self.style_image))
        elif path.suffix.lower() == ".onnx":
            try:
                load_onnx_weights(net, load_net(read_style(path)).model)
            except ValueError:
                raise UserError(
                    f"{path} is not a fast net from stylevr-train, or this run's --arch is not fast.\n"
                    "Set --start-from to such a style, or to the checkpoint of a run with the same --arch."
                ) from None
        else:
            checkpoint = read_checkpoint(path)
            self._require_same_settings(checkpoint, path, {"arch", "filters"})
            net.load_state_dict(checkpoint["trainer"]["net"], strict=False)
        return net.state_dict()

    def _require_same_settings(self, checkpoint: dict[str, Any], path: Path | None, names: set[str]) -> None:
        mismatches = [
            f"--{name.replace('_', '-')} (was {checkpoint['settings'].get(name)})"
            for name in sorted(names)
            if checkpoint["settings"].get(name) != self.checkpoint_settings[name]
        ]
        if mismatches:
            raise UserError(f"{path} was trained with a different {', '.join(mismatches)}.\nUse the same values.")

    def run_steps(self) -> None:
        trainer = self.trainer
        worker = self.worker
        step_count = self.settings.steps
        if worker.is_leader:
            log.info(
                "Training on %s. Previews and checkpoints go to %s",
                worker.describe_devices(),
                self.checkpoint_path.parent,
            )
        batch_indices = range(
            trainer.step * worker.process_count + worker.rank, step_count * worker.process_count, worker.process_count
        )
        last_save_s = time.monotonic()
        with (
            tqdm(
                total=step_count, initial=trainer.step, unit="step", disable=not worker.is_leader, mininterval=0.5
            ) as progress_bar,
            logging_redirect_tqdm([logging.getLogger("train")]),
            _capture_interrupts(is_deferred=worker.process_count == 1) as interrupts,
        ):
            for batch in self.training_set.stream_batches(batch_indices):
                trainer.run_step(batch)
                progress_bar.update()
                is_checkpoint_due = (
                    time.monotonic() - last_save_s >= self.config.checkpoint_seconds or trainer.step == step_count
                )
                if worker.is_leader and (is_checkpoint_due or interrupts):
                    self._save_checkpoint()
                    last_save_s = time.monotonic()
                if interrupts:
                    log.info(
                        "Stopped at step %d. The same command with --resume continues from this step.", trainer.step
                    )
                    raise KeyboardInterrupt

    def _get_state(self) -> dict[str, Any]:
        return {"settings": self.checkpoint_settings, "trainer": self.trainer.state_dict()}

    def _save_checkpoint(self) -> None:
        trainer = self.trainer
        trainer.check_weights(self.held_out_set.get_batch(0))
        self.files.write_checkpoint(self._get_state())
        sheet = render_preview_sheet(trainer.net, self.style_image, self.held_out_set, self.worker.device)
        self.files.write_previews(
            export_onnx(trainer.net), encode_image(sheet, "JPEG", quality=90), render_loss_plot(trainer.history)
        )

    def export_style(self) -> None:
        config = self.config
        trainer = self.trainer
        state = copy.deepcopy(self._get_state())  # evaluation changes running averages
        report_skipped(list(self.training_set.photos.unreadable_paths), "unreadable content file(s)")
        net = copy.deepcopy(trainer.net).cpu()
        model = export_onnx(net)
        image = self.held_out_set.get_batch(0).get_images()[1][:1]
        if self.settings.memory:
            image = append_memory_channels(image, image.flip(3), torch.ones_like(image[:, :1]))
        error = measure_export_error(model, net, image)
        if not error <= EXPORT_TOLERANCE_LEVELS:
            raise UserError(f"The ONNX file differs from torch by {error:.2f} levels, so {config.out} was not written.")
        losses = trainer.evaluate_losses(self.held_out_set)
        notes = {
            "style_image": config.style_image.name,
            "photos": len(self.training_set.photos),
            "fine_tuned": config.start_from is not None or self._uses_starter,
            "device": self.worker.describe_devices(),
            "held_out_loss": {term: float(f"{value:.4g}") for term, value in losses.items()},
        }
        title = config.title or config.out.stem.replace("-", " ").replace("_", " ").capitalize()
        description = {
            "title": title,
            "credit": config.credit,
            "range": [0, 255],
            "channels": "rgb",
            **self.settings.build_style_keys(**notes),
        }
        self.files.write_style(model, self.style_image, description, state)
        log.info("Held-out loss: %s", ", ".join(f"{term} {value:.4g}" for term, value in losses.items()))
        log.info(
            'The export matches torch within %.4f levels. See it with: stylevr-view --style "%s"', error, config.out
        )


def load_loss_network(name: str, weights_path: Path | None, device: torch.device, deepest_layer: str) -> Vgg:
    """Calls `load_vgg`, with a progress bar if it downloads the weights."""
    with ExitStack() as stack:

        @cache
        def get_progress_bar(total_bytes: int) -> tqdm:
            return stack.enter_context(tqdm(desc=name, total=total_bytes, unit="B", unit_scale=True))

        def report_progress(received_bytes: int, total_bytes: int) -> None:
            progress_bar = get_progress_bar(total_bytes)
            progress_bar.update(received_bytes - progress_bar.n)

        try:
            return load_vgg(name, weights_path, device, deepest_layer, report_progress)
        except DownloadError as error:
            alternative = "" if name == "vgg16" else ", or train with --loss-network vgg16"
            raise UserError(f"{error} Or pass a local copy as --loss-weights FILE{alternative}.") from error


def _build_net(settings: TrainingSettings) -> torch.nn.Module:
    return build_johnson_net(settings.filters) if settings.arch == "johnson" else build_fast_net(settings.memory)


@contextmanager
def _capture_interrupts(is_deferred: bool) -> Iterator[list[int]]:
    """If `is_deferred`, appends the first SIGINT to the yielded list, so that the current step completes.

    A second SIGINT interrupts immediately.
    """
    received_signals: list[int] = []
    previous_handler = signal.getsignal(signal.SIGINT)

    def record_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal.SIGINT, previous_handler)

    signal.signal(signal.SIGINT, record_signal if is_deferred else previous_handler)
    try:
        yield received_signals
    finally:
        signal.signal(signal.SIGINT, previous_handler)
