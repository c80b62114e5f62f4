"""`stylevr-view`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from viewer.cli.options import StoreOnce, add_view_options, build_settings, create_range_parser
from viewer.cli.reporting import flush_console, run_command
from viewer.core.frame import LocomotionMode, Target
from viewer.display.optics import HEADSETS
from viewer.inference.library_index import ALL_STYLES
from viewer.inference.style_files import find_styles, list_shipped_names


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("stylevr-view", description="Stand in a scene that is repainted as you look.")
    add_view_options(parser, several_scenes=True)
    add = parser.add_argument
    add("--list-styles", action="store_true", help="print the shipped and learnt styles' names and exit")
    delete_help = "delete a learnt style and exit; your image and your canvases are unaffected"
    add("--delete-style", action=StoreOnce, metavar="NAME", help=delete_help)
    add(
        "--save-styles",
        type=Path,
        metavar="DIR",
        help="train the image styles, write them to DIR as style files and exit",
    )
    add("--display", choices=["auto", "headset", "desktop", "offscreen"], default="auto")
    add("--start-off", action="store_true", help="begin with the style off")
    add("--stabilize", choices=["on", "off"], default="on", help="off, with --grain 0, is the original method")
    add("--target", choices=get_args(Target), help="what is styled (default: all, or brush with --canvas)")
    add(
        "--move",
        choices=get_args(LocomotionMode),
        default="smooth",
        help="how the left stick moves you (default: smooth)",
    )
    add("--vignette", choices=["on", "off"], default="on", help="narrows the view while the stick moves you")
    add(
        "--strength",
        type=create_range_parser(float, 0, 1),
        default=1.0,
        metavar="F",
        help="initial strength (default: 1)",
    )
    add(
        "--canvas",
        action=StoreOnce,
        type=Path,
        metavar="FILE",
        help="stores the brush strokes (default: in the data directory)",
    )
    tour_help = "change style at this interval, and reset the session when the headset is removed"
    add("--tour", type=create_range_parser(float, 1, 1e6), metavar="SECONDS", help=tour_help)
    add("--view", choices=["single", "stereo"], help="default: single in the window, and stereo for --record")
    add("--share-folder", type=Path, metavar="DIR", help="for exported images and clips (default: Pictures/StyleVR)")
    add("--mark", action="append", default=[], metavar="GLOB", help="repeatable; marks the matching nodes")
    add("--script", type=Path, metavar="FILE", help="play this input")
    add("--save-script", type=Path, metavar="FILE", help="save this run's input")
    add(
        "--frames",
        type=create_range_parser(int, 1),
        metavar="N",
        help="stop after N frames (default: the script's length)",
    )
    add("--capture", type=Path, metavar="DIR", help="save every frame")
    add("--record", type=Path, metavar="FILE.mp4", help="save a video")
    return run_command(parser, _run_viewer, argv)


def _run_viewer(arguments: argparse.Namespace) -> None:
    if arguments.delete_style is not None:
        from viewer.live_training.library import delete_style

        print(f"Deleted {delete_style(arguments.delete_style)}.")
        return
    if arguments.list_styles:
        print("\n".join(style.name for style in find_styles(arguments.style or [ALL_STYLES])))
        return
    if arguments.save_styles:
        from viewer.live_training.export import export_styles

        print(*export_styles(find_styles(arguments.style), arguments.save_styles, arguments.style_steps), sep="\n")
        return
    from viewer.app.run import ViewerRun

    settings = replace(
        build_settings(arguments),
        mark_patterns=arguments.mark,
        target=arguments.target or ("brush" if arguments.canvas else "all"),
        strength=arguments.strength,
        locomotion_mode=arguments.move,
        vignette=arguments.vignette == "on",
        canvas=arguments.canvas,
        tour_s=arguments.tour,
        export_directory=arguments.share_folder,
        stabilise=arguments.stabilize == "on",
        start_disabled=arguments.start_off,
    )
    if arguments.save_script and not settings.styles:  # a replay's default cycle has no learnt styles
        settings = replace(settings, styles=list_shipped_names())
    run = ViewerRun(
        settings,
        arguments.script,
        arguments.frames,
        arguments.capture,
        arguments.record,
        arguments.save_script,
        arguments.view,
    )
    if preview_path := run.run_on_display(arguments.display, HEADSETS[arguments.headset], arguments.eye_size):
        flush_console()
        print(preview_path)
