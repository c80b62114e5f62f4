"""python -m docs.illustrate [DIRECTORY [gallery|stereo|animation|paintings]]: renders the manual's images.

`paintings` needs the images of `PAINTING_NAMES` in $STYLEVR_TEST_DATA/paintings.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.painting import OPEN_MENU, get_head_pose, get_menu_point, get_pointing_pose, script_press
from viewer.cli.view import main
from viewer.core.geometry import create_look_pose, decompose_pose
from viewer.inference.style_files import find_styles

OUTPUT_DIRECTORY = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "images"
HEAD_POSE = decompose_pose(create_look_pose((0, 1.6, 0), 0, -4))
PALM_TO_FACE_QUATERNION = [0.7071, 0, -0.7071, 0]
ROW_HEIGHT_PX = 560
LAST_FRAME_INDEX = 7  # of a one-second script, in which the paint converges
ANIMATION_FPS = 10
PAINTING_NAMES = ("starry_night.jpg", "great_wave.jpg", "the_scream.jpg")


def run_script(work_directory, script, *options):
    script_path = work_directory / "script.jsonl"
    script_path.write_text("\n".join(map(json.dumps, script)))
    if main(["--display", "offscreen", "--script", str(script_path), *map(str, options)]):
        sys.exit(1)


def repeat_for_one_second(line):
    return [line | {"time": frame_index / LAST_FRAME_INDEX} for frame_index in range(LAST_FRAME_INDEX + 1)]


def render_gallery(work_directory):
    """Writes a row for each style: its style image, the left eye, and a 1:1 crop of that eye."""
    script = repeat_for_one_second({"head": HEAD_POSE})
    for style in find_styles(()):
        run_script(work_directory, script, "--style", style.name, "--capture", work_directory / style.name)
        eye = Image.open(work_directory / style.name / f"{LAST_FRAME_INDEX:05d}_left.png")
        tiles = [Image.open(style.image_path), eye, eye.crop((700, 820, 700 + ROW_HEIGHT_PX, 820 + ROW_HEIGHT_PX))]
        row = [
            tile.resize((tile.width * ROW_HEIGHT_PX // tile.height, ROW_HEIGHT_PX), Image.Resampling.LANCZOS)
            for tile in tiles
        ]
        Image.fromarray(np.hstack(row)).save(OUTPUT_DIRECTORY / f"{style.name}.jpg", quality=80)


def render_stereo_pair(work_directory):
    capture_directory = work_directory / "stereo"
    line = {"head": HEAD_POSE, "right": {"pose": [0.16, 1.36, -0.36, *PALM_TO_FACE_QUATERNION]}}
    run_script(work_directory, repeat_for_one_second(line), "--capture", capture_directory)
    eyes = [Image.open(capture_directory / f"{LAST_FRAME_INDEX:05d}_{side}.png") for side in ("left", "right")]
    pair = Image.fromarray(np.hstack(eyes)).resize((1660, 900), Image.Resampling.LANCZOS)
    pair.save(OUTPUT_DIRECTORY / "stereo.jpg", quality=82)


def render_paintings(work_directory):
    """Writes the centre of the left eye in the garden for each painting, before any training."""
    script = repeat_for_one_second({"head": get_head_pose(0, 8)})
    tiles = []
    for name in PAINTING_NAMES:
        options = ["--style", Path(os.environ["STYLEVR_TEST_DATA"], "paintings", name), "--style-steps", 0]
        options += ["--scene", "garden", "--eye-size", "1032x1120", "--style-scale", 1]
        run_script(work_directory, script, *options, "--capture", work_directory / name)
        eye = Image.open(work_directory / name / f"{LAST_FRAME_INDEX:05d}_left.png")
        tiles.append(eye.crop((290, 130, 960, 900)))
    Image.fromarray(np.hstack(tiles)).save(OUTPUT_DIRECTORY / "paintings.jpg", quality=85)


def script_pointing(*waypoints, frame_count, is_painting=False, **pose_options):
    """Returns `frame_count` script lines that point the right hand along `waypoints`."""
    indices = np.linspace(0, len(waypoints) - 1, frame_count)
    points = np.transpose([np.interp(indices, range(len(waypoints)), axis) for axis in np.transpose(waypoints)])
    return [{"right": {"pose": get_pointing_pose(point, **pose_options), "a": is_painting}} for point in points]


def script_stroke(*waypoints, frame_count):
    lines = script_pointing(*waypoints, frame_count=frame_count, is_painting=True, tip=(0.2, 1.36, -0.42))
    return [*lines, {"right": {"a": False}}]


def build_animation_script():
    """Opens the menu, paints in three styles with the brush, and then touches an image in the gallery."""
    menu = {"styles": [style.title for style in find_styles(())], "scene_count": 1}
    impasto_point = get_menu_point("Impasto", **menu)
    brush_point = get_menu_point("Brush", **menu)
    press_trigger = script_press("trigger")
    script = [{"head": get_head_pose(0, -14)}, {}, *OPEN_MENU]
    script += [*script_pointing(brush_point, impasto_point, frame_count=5), *press_trigger, {}, {}, {}]
    script += [*script_pointing(impasto_point, brush_point, frame_count=4), *press_trigger]
    script += [{"left": None, "wheel": 0.45}]
    script += script_stroke((-2.2, 2.0, -3.5), (2.4, 2.0, -3.5), (2.2, 1.2, -3.5), (-1.6, 1.2, -3.5), frame_count=24)
    script += press_trigger + script_stroke((-0.7, 0.75, -0.95), (0.7, 0.75, -0.9), frame_count=12)
    script += press_trigger + script_stroke((2.2, 0.5, -2.4), (0.5, 1.0, -1.1), (-1.2, 0, -2.6), frame_count=10)
    script += [{}] * 4
    gallery_head_pose = get_head_pose(90, -4, (-1.7, 1.6, 2.3))
    script += [{"head": gallery_head_pose, "actions": ["brush", "toggle"], "right": None}, {}, {}]
    fingertip_positions = np.linspace((-2.2, 1.3, 2.1), (-2.98, 1.25, 2.35), 6)
    script += [{"right": {"pose": get_pointing_pose((-4, 1.3, 2.4), tip)}} for tip in fingertip_positions]
    script += [{"right": None}] * 26
    return [line | {"time": frame_index / ANIMATION_FPS} for frame_index, line in enumerate(script)]


def render_animation(work_directory):
    run_script(work_directory, build_animation_script(), "--eye-size", "1032x1120", "--capture", work_directory / "run")
    crop_box = (270, 190, 1010, 800)  # in the left eye
    first_frame, *later_frames = (
        Image.open(path).resize((640, 528), Image.Resampling.LANCZOS, crop_box)
        for path in sorted(work_directory.glob("run/*_left.png"))
    )
    first_frame.save(
        OUTPUT_DIRECTORY / "demo.webp",
        save_all=True,
        append_images=later_frames,
        duration=1000 // ANIMATION_FPS,
        quality=50,
    )


RENDERERS = {
    "gallery": render_gallery,
    "stereo": render_stereo_pair,
    "animation": render_animation,
    "paintings": render_paintings,
}

OUTPUT_DIRECTORY.mkdir(exist_ok=True)
for name in sys.argv[2:] or RENDERERS:
    with tempfile.TemporaryDirectory() as temporary_directory:
        RENDERERS[name](Path(temporary_directory))
