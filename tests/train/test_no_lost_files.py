"""Runs random commands in a directory with colliding file names, while a simulated user saves and edits files."""

import random
from collections import Counter
from pathlib import Path

import pytest

from tests.tiny_nets import write_affine_net
from tests.train.conftest import create_random_vgg, create_smooth_image, reduce_run_overhead
from tests.viewing import write_boxes
from train import cli as train
from viewer.cli import apply, bench, view

IMAGE_PATHS = ["a.jpg", "b.png", "in/a.jpg", "in/sub/a.jpg", "out/a.jpg", "a.training/preview.jpg", "in/00000_left.png"]
DIRECTORIES = [".", "in", "in/sub", "out", "a.training"]
NET_PATHS = ["a.onnx", "in/a.onnx", "out/a.onnx"]
OTHER_PATHS = ["a.toml", "in/a.toml", "a.mp4", "a.jsonl", "out/state.jsonl", "a.training/checkpoint.pt"]
TIMINGS = {
    "stages": [{"method": "baseline", "stage": "net", "mean ms": 1.0}],
    "facts": [{"fact": fact, "value": "?"} for fact in ("backend", "eye size", "net size")],
}


def sample_command(rng, input_directory):
    """Returns (command module, arguments, output paths that the arguments name)."""
    choose = rng.choice
    viewer_options = ["--style", input_directory / "net.onnx", "--backend", "cpu"]
    overwrite = choose([[], ["--overwrite"], ["--overwrite"]])
    command = choose([apply, apply, train, train, bench, view])
    if command is apply:
        source = choose(choose([IMAGE_PATHS, DIRECTORIES]))
        output_path = choose(DIRECTORIES if source in DIRECTORIES else IMAGE_PATHS + DIRECTORIES)
        return apply, [*viewer_options, source, output_path, *overwrite], [output_path]
    if command is bench:
        return bench, ["speed", "--plot", output_path := choose(IMAGE_PATHS), *overwrite], [output_path]
    if command is view:
        paths_by_option = {
            "--capture": DIRECTORIES,
            "--record": ["a.mp4", "b.mp4"],
            "--save-script": OTHER_PATHS + IMAGE_PATHS,
        }
        output_options = [
            argument
            for option in rng.sample(list(paths_by_option), choose([1, 2]))
            for argument in (option, choose(paths_by_option[option]))
        ]
        return (
            view,
            [
                *viewer_options,
                "--display",
                "offscreen",
                "--eye-size",
                "8x8",
                "--scene",
                input_directory / "a.glb",
                *output_options,
            ],
            [],
        )
    training_options = ["--arch", "johnson", "--filters", "2,2,2", "--batch", 1, "--crop", 32, "--stroke-size", 0.25]
    training_options += [
        "--content",
        input_directory / "photos",
        "--device",
        "cpu",
        "--steps",
        choose([1, 2]),
        *choose([[], ["--resume"]]),
    ]
    return (
        train,
        [
            *training_options,
            "--style-image",
            choose(IMAGE_PATHS[:2]),
            "--out",
            output_path := choose(NET_PATHS),
            *overwrite,
        ],
        [output_path],
    )


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def input_directory(tmp_path, photo_directory, monkeypatch):
    """The commands' inputs. Slow work that writes no file is stubbed."""
    write_affine_net(tmp_path / "net.onnx", (0, 1, 1))
    write_boxes(tmp_path / "a.glb")
    reduce_run_overhead(monkeypatch)
    monkeypatch.setattr("train.run.load_vgg", lambda *_: create_random_vgg("vgg19"))
    monkeypatch.setattr(bench, "_run_speed", lambda arguments: TIMINGS)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path


def test_no_command_changes_a_file_that_stylevr_did_not_write_and_the_user_did_not_name(input_directory):
    rng = random.Random(0)
    stylevr_paths = set()
    outcomes = Counter()

    def save_as_user(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.write_bytes(path.read_bytes() + b"\n")
        else:
            create_smooth_image(rng.randrange(99), (512, 32)).save(path, "JPEG")
        stylevr_paths.discard(path)

    for name in IMAGE_PATHS[:4]:
        save_as_user(Path(name))
    for _ in range(120):
        if rng.random() < 0.3:
            save_as_user(rng.choice([*map(Path, IMAGE_PATHS + NET_PATHS + OTHER_PATHS), *sorted(stylevr_paths)]))
        if rng.random() < 0.4:  # otherwise every command would soon be rejected
            Path(rng.choice(IMAGE_PATHS[3:] + NET_PATHS + OTHER_PATHS)).unlink(missing_ok=True)
        command, arguments, output_paths = sample_command(rng, input_directory)
        before = read_all_files()
        status = command.main(list(map(str, arguments)))
        after = read_all_files()
        changed = {path for path in before if after.get(path) != before[path]}
        allowed = set(stylevr_paths) if {"--overwrite", "--resume"} & set(arguments) else set()
        if "--resume" in arguments and not status:  # a readable checkpoint is resumed even without a valid checksum
            allowed.add(Path(output_paths[0]).with_suffix(".training") / "checkpoint.pt")
        assert changed <= allowed | set(map(Path, output_paths if "--overwrite" in arguments else ())), arguments
        assert not [path for path in after if path.suffix == ".partial"]
        stylevr_paths |= changed | (after.keys() - before.keys())
        outcomes[command, "rejected" if status else "replaced" if changed else "wrote"] += 1
    expected = [
        (command, outcome) for command in (apply, train, bench, view) for outcome in ("rejected", "wrote", "replaced")
    ]
    assert [outcome for outcome in expected if not outcomes[outcome]] == [(view, "replaced")]
