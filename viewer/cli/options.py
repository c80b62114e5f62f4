"""Options that several commands share."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from viewer.core.geometry import Size
from viewer.core.settings import DEFAULT_GRAIN, PROJECTIONS, Settings
from viewer.display.optics import HEADSETS

MIN_EYE_SIDE = 8
MAX_EYE_SIDE = 8192
Number = TypeVar("Number", int, float)


class StoreOnce(argparse.Action):
    """Rejects a second value, where argparse would silently discard the first."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        values = vars(namespace).setdefault("stored_once", {})
        if self.dest in values:
            raise argparse.ArgumentError(self, f"takes one value, but got {values[self.dest]} and {value}. Remove one.")
        values[self.dest] = value
        setattr(namespace, self.dest, value)


def create_range_parser(number_type: type[Number], low: float, high: float = math.inf) -> Callable[[str], Number]:
    """Returns an argparse `type` that accepts a finite number from `low` to `high` inclusive."""

    def parse_number(text: str) -> Number:
        value = number_type(text)
        if not (low <= value <= high and math.isfinite(value)):
            valid_range = f"from {low:g} to {high:g}" if high < math.inf else f"at least {low:g}"
            raise argparse.ArgumentTypeError(f"must be {valid_range}, not {text}")
        return value

    parse_number.__name__ = "number"  # argparse reports a ValueError as "invalid NAME value"
    return parse_number


def parse_eye_size(text: str) -> Size:
    match = re.fullmatch(r"(\d+)[xX](\d+)", text)
    if not match or not all(MIN_EYE_SIDE <= int(side) <= MAX_EYE_SIDE for side in match.groups()):
        raise argparse.ArgumentTypeError(f"must be WIDTHxHEIGHT, each from {MIN_EYE_SIDE} to {MAX_EYE_SIDE}")
    return Size(int(match[1]), int(match[2]))


def parse_point(text: str) -> tuple[float, float, float]:
    try:
        x, y, z = map(create_range_parser(float, -1e9, 1e9), text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError("must be three numbers, X,Y,Z") from None
    return x, y, z


def parse_style_override(text: str) -> tuple[str, str]:
    pattern, _, style = text.rpartition("=")
    if not (pattern and style):
        raise argparse.ArgumentTypeError("must be GLOB=STYLE, such as teapot=ink or label*=none")
    return pattern, style


def add_net_options(parser: argparse.ArgumentParser, default_scale: str) -> None:
    add = parser.add_argument
    add("--backend", choices=["auto", "cuda", "webgpu", "cpu"], default="auto", help="only auto falls back to another")
    scale_help = f"the net's resolution relative to the image; lower gives larger strokes (default: {default_scale})"
    add("--style-scale", type=create_range_parser(float, 0.01, 1), metavar="F", help=scale_help)
    steps_help = "train a style from an image for at most N steps in total (default: until it is complete)"
    add("--style-steps", type=create_range_parser(int, 0), metavar="N", help=steps_help)
    motifs_help = "how strongly the style image's sky, motifs and palette show; 0 is off (default: the style's own)"
    add("--motifs", type=create_range_parser(float, 0, 1), metavar="F", help=motifs_help)
    grain_help = "noise that gives flat surfaces strokes (default: %(default)s)"
    add("--grain", type=create_range_parser(float, 0, 1), default=DEFAULT_GRAIN, metavar="F", help=grain_help)


def add_view_options(parser: argparse.ArgumentParser, several_scenes: bool = False) -> None:
    add = parser.add_argument
    if several_scenes:
        add("--scene", action="append", metavar="NAME|FILE|DIR", help="repeatable, for the menu (default: test_room)")
    else:
        add("--scene", action=StoreOnce, type=lambda name: [name], metavar="NAME|FILE", help="default: test_room")
    add(
        "--scene-scale",
        type=create_range_parser(float, 1e-6, 1e6),
        metavar="F",
        help="metres per scene unit",
    )
    add("--start", type=parse_point, metavar="X,Y,Z", help="the point on the scene's floor where you start")
    add("--up", type=str.lower, choices=["x", "y", "z"], help="the scene's axis that points up")
    add(
        "--heading",
        type=create_range_parser(float, -360, 360),
        metavar="DEG",
        help="start turned this far left of forward",
    )
    add("--unlit", action="store_true", help="disable lighting, for a scan with baked lighting")
    add("--animation", metavar="NAME|all|none", help="the glTF animation to play (default: its first animation)")
    add("--projection", choices=PROJECTIONS, help="the projection of a photo or video (default: detected)")
    style_help = "a net, an image to train one on, or a directory of them; repeatable (default: the shipped ones)"
    add("--style", action="append", default=[], metavar="NAME|FILE|DIR", help=style_help)
    paint_help = "repeatable; matching objects always use STYLE, or stay unstyled if it is none"
    add("--paint", action="append", type=parse_style_override, default=[], metavar="GLOB=STYLE", help=paint_help)
    add("--headset", choices=list(HEADSETS), default="quest3", help="simulated optics (default: %(default)s)")
    add("--eye-size", type=parse_eye_size, metavar="WxH", help="default: the display's own")
    add(
        "--cadence",
        type=create_range_parser(int, 1, 1000),
        metavar="N",
        help="stylize each eye every N frames",
    )
    cues_help = "outlines and shading that keep forms readable (default: 1 with the stabiliser, 0 without)"
    add("--shape-cues", type=create_range_parser(float, 0, 2), metavar="F", help=cues_help)
    add_net_options(parser, "8 pixels a degree")


def build_settings(arguments: argparse.Namespace) -> Settings:
    """Returns the settings for the options of `add_view_options`."""
    scene, *extra_scenes = arguments.scene or [Settings.scene]
    return Settings(
        scene=scene,
        extra_scenes=extra_scenes,
        style_overrides=arguments.paint,
        scene_scale=arguments.scene_scale,
        start=arguments.start,
        up=arguments.up,
        heading_deg=arguments.heading,
        unlit=arguments.unlit,
        animation=arguments.animation,
        projection=arguments.projection,
        styles=arguments.style,
        style_steps=arguments.style_steps,
        backend=arguments.backend,
        style_scale=arguments.style_scale,
        cadence=arguments.cadence,
        motifs=arguments.motifs,
        grain=arguments.grain,
        shape_cues=arguments.shape_cues,
    )
