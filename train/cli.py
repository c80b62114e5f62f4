"""stylevr-train: trains a style net from a style image."""

import argparse
import dataclasses
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from train.distributed.processes import run_processes
from train.live.install import REQUIRED_MODULES
from train.settings import CONTENT_WEIGHT, STYLE_WEIGHT, TrainingSettings
from viewer.cli.options import create_range_parser
from viewer.cli.reporting import run_command
from viewer.core.errors import UserError
from viewer.core.settings import DEFAULT_GRAIN

RECIPE_DEFAULTS = {
    "tuned": {
        "steps": 3000,
        "batch": 4,
        "crop": 128,
        "learning_rate": 2.4e-3,
        "grain": DEFAULT_GRAIN,
        "loss_network": "vgg16",
        "motifs": 1.0,
    },
    # Two epochs of COCO 2014's 82,783 photos.
    "original": {
        "steps": 41392,
        "batch": 4,
        "crop": 256,
        "learning_rate": 1e-3,
        "grain": 0.0,
        "loss_network": "vgg19",
        "motifs": 0.0,
    },
}
JOHNSON_FILTERS = (8, 16, 32)


def _parse_filters(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([1-9]\d{0,2},){2}[1-9]\d{0,2}", text):
        raise argparse.ArgumentTypeError(f"{text} is not three widths from 1 to 999, such as 32,64,128")
    return tuple(map(int, text.split(",")))


def _parse_device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"{text} is not auto, cpu, cuda or cuda:N")
    return text


def _format_recipe_defaults(name: str) -> str:
    return "(default: " + ", ".join(f"{values[name]} {recipe}" for recipe, values in RECIPE_DEFAULTS.items()) + ")"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stylevr-train", description="Train a style net from a style image.")
    add_argument = parser.add_argument
    add_argument("--style-image", type=Path, required=True, metavar="FILE", help="the image whose style to learn")
    add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the style to write")
    add_argument("--content", type=Path, metavar="DIR", help="photos to train on (default: only rendered scenes)")
    add_argument("--title", help="the name in the palm menu (default: from --out)")
    add_argument("--credit", default="", help="the author of the style image")

    add_argument = parser.add_argument_group("appearance").add_argument
    parse_weight = create_range_parser(float, 0, 1e15)
    add_argument(
        "--stroke-size",
        type=create_range_parser(float, 0.25, 3),
        default=1.0,
        metavar="F",
        help="scales the strokes (default: 1)",
    )
    add_argument("--content-weight", type=parse_weight, default=CONTENT_WEIGHT, metavar="W", help="(default: 1e5)")
    add_argument("--style-weight", type=parse_weight, default=STYLE_WEIGHT, metavar="W", help="(default: 1e10)")
    add_argument("--pseudo-stereo-weight", type=parse_weight, default=0.0, metavar="W", help="(default: 0)")
    add_argument(
        "--keep-colours",
        type=create_range_parser(float, 0, 1),
        metavar="F",
        help="0 targets the style image's hues, 1 the scene's",
    )

    add_argument(
        "--follow-forms",
        type=create_range_parser(float, 0, 10),
        metavar="F",
        help="1 aligns strokes with the scene's contours",
    )
    add_argument(
        "--motifs",
        type=create_range_parser(float, 0, 1),
        metavar="F",
        help=f"the strength of the image's motifs, in training and in the style {_format_recipe_defaults('motifs')}",
    )

    add_argument = parser.add_argument_group("method").add_argument
    add_argument("--arch", choices=("fast", "johnson"), default="fast", help="(default: fast)")
    add_argument("--filters", type=_parse_filters, metavar="A,B,C", help="johnson's widths (default: 8,16,32)")
    add_argument("--recipe", choices=tuple(RECIPE_DEFAULTS), help="(default: tuned for fast, original for johnson)")
    add_argument("--memory", choices=("on", "off"), help="whether the net is recurrent (default: on for tuned fast)")
    add_argument("--loss-network", choices=("vgg19", "vgg16"), help=_format_recipe_defaults("loss_network"))
    add_argument(
        "--loss-weights", type=Path, metavar="FILE", help="its .safetensors or .pth file (default: download it)"
    )
    add_argument("--steps", type=create_range_parser(int, 1, 1e8), metavar="N", help=_format_recipe_defaults("steps"))
    add_argument(
        "--batch",
        type=create_range_parser(int, 1, 256),
        metavar="N",
        help=f"images per step and process {_format_recipe_defaults('batch')}",
    )
    add_argument(
        "--crop",
        type=int,
        choices=range(32, 385, 16),
        metavar="PX",
        help=f"side of the crop that the losses use {_format_recipe_defaults('crop')}",
    )
    add_argument(
        "--learning-rate",
        type=create_range_parser(float, 0, 1e6),
        metavar="F",
        help=_format_recipe_defaults("learning_rate"),
    )
    add_argument("--grain", type=create_range_parser(float, 0, 0.5), metavar="F", help=_format_recipe_defaults("grain"))
    add_argument("--seed", type=create_range_parser(int, 0, 2**32), default=0, metavar="N", help="(default: 0)")

    add_argument = parser.add_argument_group("execution").add_argument
    add_argument(
        "--device", type=_parse_device, default="auto", metavar="D", help="auto, cpu, cuda or cuda:N (default: auto)"
    )
    add_argument(
        "--processes",
        type=create_range_parser(int, 1, 64),
        default=1,
        metavar="N",
        help="one for each GPU to use (default: 1)",
    )
    add_argument(
        "--checkpoint-seconds", type=create_range_parser(float, 0, 1e6), default=30.0, metavar="S", help="(default: 30)"
    )
    add_argument("--resume", action="store_true", help="continue from the last checkpoint of the same command")
    add_argument("--overwrite", action="store_true", help="replace --out, and StyleVR's own unedited files beside it")

    initial_weights_group = parser.add_argument_group("initial weights (default: the starter net, for tuned fast)")
    add_argument = initial_weights_group.add_mutually_exclusive_group().add_argument
    add_argument("--start-from", type=Path, metavar="FILE", help="fine-tune the net in this style or checkpoint")
    add_argument("--from-scratch", action="store_true", help="random weights")
    return parser


def build_settings(arguments: argparse.Namespace) -> TrainingSettings:
    is_johnson = arguments.arch == "johnson"
    recipe = arguments.recipe or ("original" if is_johnson else "tuned")
    if arguments.filters and not is_johnson:
        raise UserError("--filters sets the widths of Johnson's net. Add --arch johnson, or omit it.")
    for option in ("keep-colours", "follow-forms", "motifs"):
        if recipe == "original" and getattr(arguments, option.replace("-", "_")) is not None:
            raise UserError(f"The original recipe has no --{option}. Add --recipe tuned, or omit it.")
    supports_memory = recipe == "tuned" and not is_johnson
    if arguments.memory == "on" and not supports_memory:
        raise UserError("--memory on requires --arch fast and --recipe tuned. Omit --memory on.")
    values = {
        "recipe": recipe,
        "filters": JOHNSON_FILTERS if is_johnson else (),
        "keep_colours": 0.0,
        "follow_forms": 0.0,
    }
    values |= RECIPE_DEFAULTS[recipe] | {name: value for name, value in vars(arguments).items() if value is not None}
    values["memory"] = supports_memory and arguments.memory != "off"
    return TrainingSettings(**{field.name: values[field.name] for field in dataclasses.fields(TrainingSettings)})  # type: ignore[arg-type]


def _run_training(argv: Sequence[str], arguments: argparse.Namespace) -> int:
    settings = build_settings(arguments)
    if arguments.out.suffix.lower() != ".onnx":
        raise UserError(f"--out is {arguments.out}. It is the path of the style's net, and must end in .onnx.")
    if not all(importlib.util.find_spec(name) for name in REQUIRED_MODULES):
        raise UserError(
            "Training needs more packages.\n"
            'Run `pip install uv` and `uv pip install --torch-backend auto -e ".[train]"`.'
        )
    if arguments.processes > 1 and "RANK" not in os.environ:
        return run_processes(arguments.processes, argv)
    from train.run import TrainingRunConfig, train_style

    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(TrainingRunConfig)}
    train_style(TrainingRunConfig(**options), settings)
    if os.environ.get("RANK", "0") == "0":
        print(arguments.out)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_build_parser(), partial(_run_training, sys.argv[1:] if argv is None else argv), argv)
