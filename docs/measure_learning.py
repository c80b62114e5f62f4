"""python docs/measure_learning.py DIRECTORY IMAGE: the benchmark of docs/learning.md, for one image, on one thread.

It fine-tunes as the viewer does, and then trains as `stylevr-train --from-scratch` does. It writes the nets to
DIRECTORY and prints the held-out loss of each. Run it once beforehand with any image, to fill the cache.
"""

import dataclasses
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import onnx
import torch

from train.cli import RECIPE_DEFAULTS
from train.data.clips import render_clips
from train.data.dataset import TrainingSet
from train.data.photos import PhotoSet
from train.data.style_image import choose_stroke_settings
from train.distributed.devices import Worker
from train.export import export_onnx, load_onnx_weights
from train.live.fine_tune import FineTuneRun, load_fine_tune_dataset
from train.models.networks import build_fast_net
from train.models.vgg import load_vgg
from train.recipes.tuned import TunedRecipe
from train.settings import FINE_TUNE_SETTINGS
from train.trainer import HELD_OUT_BATCH_COUNT, Trainer
from viewer.inference.colour_transform import build_initial_model
from viewer.inference.style_files import get_trained_model_path
from viewer.io.images import read_image

SNAPSHOT_TIMES_S = (5, 30, 120)
SCRATCH_DURATION_S = 300
HELD_OUT_CLIP_COUNT = 64
# The discriminator's loss is relative to its own training, and the other two terms need a history.
EXCLUDED_TERMS = ("critic", "steady", "anchor")
CPU = torch.device("cpu")

output_directory, image_path = map(Path, sys.argv[1:])
torch.set_num_threads(1)
vgg = load_vgg(FINE_TUNE_SETTINGS.loss_network, None, CPU, TunedRecipe.DEEPEST_LAYER, print)
training_set = load_fine_tune_dataset()
style_image = read_image(image_path)
side = TunedRecipe.get_batch_spec(FINE_TUNE_SETTINGS).side
output_directory.mkdir(parents=True, exist_ok=True)
net_paths = {
    name: output_directory / f"{image_path.stem}-{name}.onnx" for name in (*SNAPSHOT_TIMES_S, "finished", "scratch")
}


def run_fine_tuning():
    """Saves the net that a viewer would have at each of SNAPSHOT_TIMES_S, including start-up and import time."""
    with tempfile.TemporaryDirectory() as os.environ["STYLEVR_STATE"]:
        (net_path := get_trained_model_path(image_path)).parent.mkdir(parents=True)
        pending_times_s = list(SNAPSHOT_TIMES_S)

        def save_due_snapshot():
            if pending_times_s and time.process_time() >= pending_times_s[0]:
                model = (
                    net_path.read_bytes() if net_path.exists() else build_initial_model(style_image).SerializeToString()
                )
                net_paths[pending_times_s.pop(0)].write_bytes(model)
            return True

        FineTuneRun(image_path, net_path, vgg, training_set).train_until(FINE_TUNE_SETTINGS.steps, save_due_snapshot)
        shutil.copy(net_path, net_paths["finished"])
    print(f"{image_path.stem}: finished after {time.process_time():.0f} s", flush=True)


def train_from_scratch(settings):
    """Times only the training steps, and decays the learning rate to zero at SCRATCH_DURATION_S."""

    batches = TrainingSet(
        PhotoSet([], side),
        training_set.clips,
        batch_size=settings.batch,
        rendered_count=settings.batch,
        side=side,
        grain=settings.grain,
        seed=0,
        is_recurrent=True,
    )
    torch.manual_seed(0)
    recipe = TunedRecipe(settings, vgg, style_image, batches)
    trainer = Trainer(build_fast_net(is_recurrent=True), recipe, Worker(CPU))
    start_s = time.process_time()
    while (elapsed_fraction := (time.process_time() - start_s) / SCRATCH_DURATION_S) < 1:
        if trainer.step > TunedRecipe.WARM_UP_STEPS:
            recipe.settings = dataclasses.replace(
                settings, steps=max(trainer.step + 1, round(trainer.step / elapsed_fraction))
            )
        trainer.run_step(batches.get_batch(trainer.step))
    net_paths["scratch"].write_bytes(export_onnx(trainer.net))


@torch.no_grad()
def print_held_out_losses(settings):
    clips = render_clips(HELD_OUT_CLIP_COUNT, 1, side, seed=1)
    held_out_set = TrainingSet(
        PhotoSet([], side), clips, batch_size=4, rendered_count=0, side=side, grain=settings.grain, seed=1
    )
    recipe = TunedRecipe(settings, vgg, style_image, training_set)
    net = build_fast_net(is_recurrent=True)
    for name, path in net_paths.items():
        load_onnx_weights(net, onnx.load(path))
        batch_losses = [
            recipe.compute_losses(net, held_out_set.get_batch(index)) for index in range(HELD_OUT_BATCH_COUNT)
        ]
        terms = {
            term: sum(losses[term].item() for losses in batch_losses) / len(batch_losses)
            for term in batch_losses[0]
            if term not in EXCLUDED_TERMS
        }
        print(image_path.stem, name, f"{sum(terms.values()):.3f}", {term: round(terms[term], 3) for term in terms})


run_fine_tuning()
scratch_settings = dataclasses.replace(
    choose_stroke_settings(style_image, FINE_TUNE_SETTINGS), **RECIPE_DEFAULTS["tuned"]
)
train_from_scratch(scratch_settings)
print_held_out_losses(scratch_settings)
