"""`stylevr-apply`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from viewer.cli.options import StoreOnce, add_net_options
from viewer.cli.reporting import run_command


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("stylevr-apply", description="Stylize an image, a video, or a directory of them.")
    parser.add_argument(
        "--style", required=True, action=StoreOnce, metavar="NAME|FILE", help="a net, or an image to train one on"
    )
    parser.add_argument("input", type=Path, metavar="INPUT", help="an image, a video or a directory")
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="an image, a video or a directory")
    parser.add_argument("--overwrite", action="store_true", help="replace unedited results, or the file named OUTPUT")
    add_net_options(parser, "1, or less to keep the longer side within 2048 pixels")
    return run_command(parser, _run_apply, argv)


def _run_apply(arguments: argparse.Namespace) -> None:
    from viewer.app.apply import apply_style, load_single_style, plan_outputs

    jobs, outputs = plan_outputs(arguments.input, arguments.output, arguments.overwrite, Path(arguments.style))
    style = load_single_style(arguments.style, arguments.style_steps)
    for output_path in apply_style(
        style, jobs, outputs, arguments.backend, arguments.style_scale, arguments.grain, arguments.motifs
    ):
        print(output_path)
