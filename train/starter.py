"""python -m train.starter: trains the net that initialises every style, with Reptile (Nichol et al., 2018).

Each round fine-tunes on one generated image for a few seconds, and interpolates the weights towards the result. They
converge to a point that is close to many styles. A round trains in its image's colours, and its result is transformed
back to the standard colours.
"""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import ModelProto, numpy_helper
from PIL import Image
from tqdm import trange

from train.data.clips import render_clips
from train.data.dataset import VIEWS_PER_CLIP, TrainingSet
from train.data.photos import PhotoSet
from train.distributed.devices import Worker
from train.export import export_onnx, load_onnx_weights
from train.models.networks import build_fast_net
from train.models.vgg import Vgg
from train.painters import STYLE_GENERATORS
from train.painters.abstract import generate_abstract_image
from train.recipes.tuned import TunedRecipe
from train.run import load_loss_network
from train.settings import CONTENT_WEIGHT, FINE_TUNE_SETTINGS, STYLE_WEIGHT
from train.trainer import Trainer
from viewer.cli.options import create_range_parser
from viewer.cli.reporting import run_command
from viewer.inference.colour_transform import ColourTransform, apply_colour_transform, fit_colour_transform
from viewer.inference.style_files import SHIPPED_MODELS_DIRECTORY
from viewer.io.images import read_image
from viewer.io.outputs import Outputs

CPU = torch.device("cpu")
INITIAL_STYLE = "impasto"
IMAGE_COUNT = 72
CLIP_COUNT = 160
STEPS_PER_ROUND = 64
INITIAL_META_STEP_SIZE = 0.7  # interpolation weight of a round's result
CONTINUED_META_STEP_SIZE = 0.3  # for a net that is already a starter
FINAL_META_STEP_SIZE = 0.1


def train_starter(round_count: int, vgg: Vgg, start_path: Path | None = None) -> ModelProto:
    base_settings = dataclasses.replace(
        FINE_TUNE_SETTINGS, content_weight=CONTENT_WEIGHT, style_weight=STYLE_WEIGHT, learning_rate=2.4e-3
    )
    rng = np.random.default_rng(0)
    side = TunedRecipe.get_batch_spec(base_settings).side
    clips = render_clips(CLIP_COUNT, VIEWS_PER_CLIP, side, 0)
    starter = onnx.load(start_path, "protobuf") if start_path else _load_initial_style()
    meta_step_sizes = CONTINUED_META_STEP_SIZE if start_path else INITIAL_META_STEP_SIZE, FINAL_META_STEP_SIZE
    tasks: dict[int, tuple[ColourTransform, TunedRecipe, TrainingSet]] = {}
    for round_index in trange(round_count, unit="round"):
        epoch, task_index = divmod(round_index, IMAGE_COUNT)
        if task_index not in tasks:
            image = _get_task_image(task_index, rng)
            stroke_size = rng.uniform(0.8, 1.3)
            follow_forms = float(rng.random() < 0.6)
            settings = dataclasses.replace(
                base_settings, steps=STEPS_PER_ROUND, stroke_size=stroke_size, follow_forms=follow_forms
            )

            training_set = TrainingSet(
                PhotoSet([], side),
                clips,
                batch_size=settings.batch,
                rendered_count=settings.batch,
                side=side,
                grain=settings.grain,
                seed=task_index,
                is_recurrent=True,
            )
            tasks[task_index] = (
                fit_colour_transform(image),
                TunedRecipe(settings, vgg, image, training_set),
                training_set,
            )
        adapted_model = _adapt_model(starter, *tasks[task_index], epoch * STEPS_PER_ROUND)
        meta_step_size = np.interp(round_index, (0, round_count), meta_step_sizes)
        for initializer, adapted_initializer in zip(
            starter.graph.initializer, adapted_model.graph.initializer, strict=True
        ):
            weights = numpy_helper.to_array(initializer)
            adapted_weights = numpy_helper.to_array(adapted_initializer)
            blend = (1 - meta_step_size) * weights + meta_step_size * adapted_weights
            initializer.CopyFrom(numpy_helper.from_array(blend.astype(np.float32), initializer.name))
    return starter


def _load_initial_style() -> ModelProto:
    """Returns a shipped net, transformed to the standard colours."""
    model = onnx.load(SHIPPED_MODELS_DIRECTORY / f"{INITIAL_STYLE}.onnx")
    image = read_image(SHIPPED_MODELS_DIRECTORY / f"{INITIAL_STYLE}.jpg")
    apply_colour_transform(model, fit_colour_transform(image).compute_inverse())
    return model


def _get_task_image(task_index: int, rng: np.random.Generator) -> Image.Image:
    """Returns a shipped style's image at regular intervals of `task_index`, and a random abstract image otherwise."""
    generator_index, offset = divmod(task_index, IMAGE_COUNT // len(STYLE_GENERATORS))
    return (
        generate_abstract_image(rng)
        if offset
        else read_image(SHIPPED_MODELS_DIRECTORY / f"{list(STYLE_GENERATORS)[generator_index]}.jpg")
    )


def _adapt_model(
    starter: ModelProto,
    colour_transform: ColourTransform,
    recipe: TunedRecipe,
    training_set: TrainingSet,
    first_batch_index: int,
) -> ModelProto:
    model = onnx.load_from_string(starter.SerializeToString())
    net = build_fast_net(is_recurrent=True)
    apply_colour_transform(model, colour_transform)
    load_onnx_weights(net, model)
    trainer = Trainer(net, recipe, Worker(CPU))
    for batch_index in range(first_batch_index, first_batch_index + STEPS_PER_ROUND):
        trainer.run_step(training_set.get_batch(batch_index))
    model = onnx.load_from_string(export_onnx(net))
    apply_colour_transform(model, colour_transform.compute_inverse())
    return model


def _run_training(arguments: argparse.Namespace) -> None:
    outputs = Outputs([arguments.out], overwrite=arguments.overwrite)
    vgg = load_loss_network(FINE_TUNE_SETTINGS.loss_network, None, CPU, TunedRecipe.DEEPEST_LAYER)
    outputs.write_file(arguments.out, train_starter(arguments.rounds, vgg, arguments.start_from).SerializeToString())
    print(arguments.out)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="train.starter", description="Train the net from which styles start.")
    parser.add_argument("out", type=Path, help="the file to write, such as models/starter.net")
    parser.add_argument("--rounds", type=create_range_parser(int, 1), default=360, metavar="N", help="(default: 360)")
    parser.add_argument("--start-from", type=Path, metavar="FILE", help="continue training this starting net")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    return run_command(parser, _run_training, argv)


if __name__ == "__main__":
    sys.exit(main())
