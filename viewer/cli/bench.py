"""`stylevr-bench`."""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from viewer.benchmark.paths import HEAD_PATHS
from viewer.benchmark.report import Row, format_table, get_plot_format, plot_stages
from viewer.cli.options import add_view_options, build_settings, create_range_parser
from viewer.cli.reporting import run_command, suppress_repeated_messages
from viewer.display.optics import HEADSETS
from viewer.gl.headless import create_headless_context
from viewer.inference.style_files import find_styles
from viewer.io.outputs import Outputs

Tables = dict[str, list[Row]]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("stylevr-bench", description="Benchmark StyleVR against the original method.")
    benchmarks = parser.add_subparsers(
        required=True, metavar="speed|net|paced|estimate|comfort|wear|palette|painting|splats|touch"
    )
    speed = benchmarks.add_parser("speed", help="time for each stage, memory, start-up and switching")
    net = benchmarks.add_parser("net", help="one inference on one CPU thread, against the original method's net")
    paced = benchmarks.add_parser(
        "paced", help="late frames and stage times at a display's refresh rate, from start-up"
    )
    estimate = benchmarks.add_parser("estimate", help="a GTX 1660 Ti's frame time, estimated from the passes that run")
    comfort = benchmarks.add_parser("comfort", help="stereo error, flicker and detail")
    wear = benchmarks.add_parser("wear", help="degradation of strokes and small details over a minute of movement")
    palette = benchmarks.add_parser("palette", help="the distance from the style image's colours, over a full turn")
    painting = benchmarks.add_parser("painting", help="frames with four styles, and with 5,000 strokes")
    splats = benchmarks.add_parser("splats", help="frames of a splat scan, and drawing its splats into both eyes")
    touch = benchmarks.add_parser("touch", help="the time to touch and to walk in a scene of a million triangles")
    runners = {
        speed: _run_speed,
        net: _run_net,
        paced: _run_paced,
        estimate: _run_estimate,
        comfort: _run_comfort,
        wear: _run_wear,
        palette: _run_palette,
        painting: _run_painting,
        splats: _run_splats,
        touch: _run_touch,
    }
    for subparser, measure in runners.items():
        subparser.set_defaults(measure=measure, plot=None, overwrite=False)
        subparser.add_argument("--json", action="store_true", help="print JSON in place of tables")
        subparser.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help="show debug messages")
    for subparser in (speed, net, paced, estimate, comfort, wear, palette, painting, splats):
        add_view_options(subparser)
    for subparser in (speed, net, comfort, painting, splats):
        subparser.add_argument(
            "--frames", type=create_range_parser(int, 2), default=32, metavar="N", help="frames measured in each run"
        )
    for subparser in (speed, net):
        subparser.add_argument(
            "--baseline", default="stereo-0", metavar="NAME|FILE", help="default: a Johnson (8,16,32) net"
        )
    speed.add_argument(
        "--switches",
        type=create_range_parser(int, 0),
        default=6,
        metavar="N",
        help="style switches, one every tenth frame",
    )
    speed.add_argument("--path", choices=list(HEAD_PATHS), default="look-about", help="default: look-about")
    speed.add_argument("--plot", type=Path, metavar="FILE.png", help="plot the stage times")
    speed.add_argument("--overwrite", action="store_true", help="replace the file that --plot names")
    paced.add_argument(
        "--seconds", type=create_range_parser(float, 0.1, 3600), default=20.0, metavar="S", help="default: 20"
    )
    paced.add_argument(
        "--refresh-hz", type=create_range_parser(float, 1, 1000), default=90.0, metavar="HZ", help="default: 90"
    )
    paced.add_argument("--profile", action="store_true", help="then list the render thread's costliest functions")
    comfort.add_argument("--path", action="append", choices=list(HEAD_PATHS), help="repeatable; default: all")
    comfort.add_argument("--no-sky", action="store_true", help="measure errors and detail on the scene's objects only")
    wear.add_argument(
        "--seconds", type=create_range_parser(float, 2, 3600), default=60.0, metavar="S", help="default: 60"
    )
    return run_command(parser, _run_benchmark, argv)


def _run_benchmark(arguments: argparse.Namespace) -> None:
    suppress_repeated_messages()
    plot_format = arguments.plot and get_plot_format(arguments.plot)
    outputs = Outputs([arguments.plot] if arguments.plot else [], overwrite=arguments.overwrite)
    if getattr(arguments, "style", None):
        from viewer.live_training.supervisor import train_styles_blocking

        train_styles_blocking(find_styles(arguments.style), arguments.style_steps, raise_on_failure=True)
    tables: Tables = arguments.measure(arguments)
    print(json.dumps(tables, indent=1) if arguments.json else "\n\n".join(map(format_table, tables.values())))
    if arguments.plot:  # last, so that its failure loses no results
        outputs.write_file(arguments.plot, _plot_stage_times(tables, plot_format))


def _run_speed(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.speed import SpeedBenchmark

        optics = HEADSETS[arguments.headset]
        benchmark = SpeedBenchmark(
            build_settings(arguments), optics, arguments.eye_size, arguments.frames, arguments.path
        )
        return benchmark.measure_all(arguments.baseline, arguments.switches)


def _run_net(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.net import measure_nets
        from viewer.stylize.scale_pass import compute_default_style_scale

        optics = HEADSETS[arguments.headset]
        eye_size = arguments.eye_size or optics.eye_size
        scale = arguments.style_scale or compute_default_style_scale(optics.compute_eyes(np.eye(4))[0].fov, eye_size)
        (baseline,) = find_styles([arguments.baseline])
        return {
            "nets": measure_nets(find_styles(arguments.style), baseline, eye_size.scale_by(scale), arguments.frames)
        }


def _run_paced(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.paced import measure_paced_frames

        settings = build_settings(arguments)
        optics = HEADSETS[arguments.headset]
        return measure_paced_frames(
            settings, optics, arguments.eye_size, arguments.refresh_hz, arguments.seconds, arguments.profile
        )


def _run_estimate(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.estimate.frames import estimate_frames

        return estimate_frames(build_settings(arguments), HEADSETS[arguments.headset], arguments.eye_size)


def _plot_stage_times(tables: Tables, plot_format: str) -> bytes:
    stages: dict[str, dict[str, float]] = defaultdict(dict)
    for row in tables["stages"]:
        stages[row["method"]][row["stage"]] = row["mean ms"]
    configuration = {row["fact"]: row["value"] for row in tables["facts"]}
    return plot_stages(
        stages,
        f"{configuration['backend']}: eyes {configuration['eye size']}, net {configuration['net size']}",
        plot_format,
    )


def _run_comfort(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.comfort import measure_comfort

        optics = HEADSETS[arguments.headset]
        paths = arguments.path or list(HEAD_PATHS)
        return {
            "comfort": measure_comfort(
                build_settings(arguments), optics, arguments.eye_size, paths, arguments.frames, not arguments.no_sky
            )
        }


def _run_wear(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.wear import measure_wear

        optics = HEADSETS[arguments.headset]
        return {"wear": measure_wear(build_settings(arguments), optics, arguments.eye_size, arguments.seconds)}


def _run_palette(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.palette import measure_palette

        optics = HEADSETS[arguments.headset]
        return {"palette": measure_palette(build_settings(arguments), optics, arguments.eye_size)}


def _run_painting(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.painting import measure_painting

        optics = HEADSETS[arguments.headset]
        return {"painting": measure_painting(build_settings(arguments), optics, arguments.eye_size, arguments.frames)}


def _run_splats(arguments: argparse.Namespace) -> Tables:
    with create_headless_context():
        from viewer.benchmark.splats import measure_splats

        optics = HEADSETS[arguments.headset]
        return {"splats": measure_splats(build_settings(arguments), optics, arguments.eye_size, arguments.frames)}


def _run_touch(arguments: argparse.Namespace) -> Tables:
    from viewer.benchmark.touch import measure_touch

    return {"touch": [dict(measure_touch())]}
