"""Exports trained image styles as ordinary style files, which need neither the image nor the data directory."""

import tomllib
from pathlib import Path

import numpy as np
import tomli_w
from PIL import Image

from viewer.core.errors import UserError
from viewer.inference.colour_transform import build_initial_model
from viewer.inference.style_files import Style
from viewer.io.images import encode_image, read_image
from viewer.io.outputs import Outputs
from viewer.live_training.store import read_trained_step_count
from viewer.live_training.supervisor import train_styles_blocking
from viewer.motifs.textures import MAX_SOURCE_SIZE

_SUFFIXES = (".toml", ".png", ".onnx")


def export_styles(styles: list[Style], directory: Path, steps: int | None) -> list[Path]:
    """Trains the image styles in `styles`, writes them to `directory` and returns the ONNX paths. Never overwrites."""
    if not (styles := [style for style in styles if style.is_image_style]):
        raise UserError("--save-styles exports styles trained from images. Pass an image or a directory to --style.")
    output_paths = {style.path: _get_output_paths(style, directory) for style in styles}
    outputs = Outputs([path for paths in output_paths.values() for path in paths])
    for style in train_styles_blocking(styles, steps, raise_on_failure=True):
        contents = dict(zip(_SUFFIXES, _serialise_style(style), strict=True))
        outputs.write_files({path: contents[path.suffix] for path in output_paths[style.path]})
    return [paths[-1] for paths in output_paths.values()]


def _get_output_paths(style: Style, directory: Path) -> list[Path]:
    """The model's path is last. In the image's own directory, the image is the preview and its TOML file is kept."""
    toml_path, preview_path, model_path = (directory / f"{style.name}{suffix}" for suffix in _SUFFIXES)
    if style.source_path and style.source_path.parent.resolve() == directory.resolve():
        return [model_path] if toml_path.exists() else [toml_path, model_path]
    return [toml_path, preview_path, model_path]


def _serialise_style(style: Style) -> tuple[bytes, bytes, bytes]:
    assert style.image_path
    image = read_image(style.image_path)
    training_record = {"training": {"steps": read_trained_step_count(style.path)}}
    if style.path.with_suffix(".toml").exists():
        training_record = tomllib.loads(style.path.with_suffix(".toml").read_text("utf-8"))
    settings = {
        "title": style.title,
        "credit": style.credit,
        "range": [0, 255],
        "channels": "rgb",
        "motifs": style.motif_strength,
    } | training_record
    model_bytes = style.path.read_bytes() if style.path.exists() else build_initial_model(image).SerializeToString()
    # Lossless and at this size, the image gives the same motifs. Its metadata, such as a location, is omitted.
    image_bytes = encode_image(Image.fromarray(np.asarray(read_image(style.image_path, MAX_SOURCE_SIZE))), "PNG")
    return tomli_w.dumps(settings).encode(errors="replace"), image_bytes, model_bytes
