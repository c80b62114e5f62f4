"""Stylizes image and video files."""

import logging
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from viewer.core.errors import UnreadableMediaError, UserError
from viewer.gl.headless import create_headless_context
from viewer.inference.style_files import Style, find_styles
from viewer.io.image_rewriter import ImageHeader, read_image_header, rewrite_image
from viewer.io.images import IMAGE_SUFFIXES, WRITABLE_SUFFIXES, get_image_format, list_images, report_skipped
from viewer.io.outputs import OutputContent, Outputs, has_valid_checksum
from viewer.io.panorama_metadata import (
    build_360_boxes,
    build_photo_sphere_keys,
    read_video_metadata,
    write_video_metadata,
)
from viewer.io.videos import VIDEO_SUFFIXES, rewrite_video
from viewer.live_training.supervisor import train_styles_blocking
from viewer.scene.formats import spherical_errors
from viewer.scene.formats.spherical import read_equirect_media
from viewer.scene.formats.spherical_detection import ASPECT_TOLERANCE
from viewer.scene.formats.spherical_metadata import read_embedded_right_eye
from viewer.stylize.equirect_stylizer import FrameLayout, create_layout_stylizer
from viewer.stylize.image_stylizer import ImageStylizer

log = logging.getLogger(__name__)

_SUFFIXES = tuple({*IMAGE_SUFFIXES, *WRITABLE_SUFFIXES, *VIDEO_SUFFIXES})
_MIN_WRAPPING_SPAN_DEG = 359.5
_IMAGE_CIRCLE_COUNTS = {spherical_errors.FISHEYE: 1, spherical_errors.DUAL_FISHEYE: 2}  # by error message


def plan_outputs(source: Path, target: Path, overwrite: bool, style: Path) -> tuple[dict[Path, Path], Outputs]:
    """Returns the output path of each input. Raises UserError if an output would overwrite a protected file."""
    style_files = [style] if style.is_file() else []
    if source.is_dir():
        output_paths = {
            path: _get_output_path(path, target / path.relative_to(source)) for path in _list_inputs(source, target)
        }
        if not output_paths:
            raise UserError(f"{source} contains no images or videos ({', '.join(sorted(_SUFFIXES))}).")
    elif not source.exists():
        raise UserError(f"There is no file or directory {source}.")
    elif target.is_dir() or not target.suffix:
        output_paths = {source: _get_output_path(source, target / source.name)}
    else:
        if not _is_video(source):
            get_image_format(target)
            suffixes = _get_output_suffixes(source)
            if target.suffix.lower() not in suffixes:
                raise UserError(
                    f"{source} has several frames, which {target} cannot hold. End its name in {' or '.join(suffixes)}."
                )
        elif target.suffix.lower() != ".mp4":
            raise UserError(f"{target} would be an MP4 video. Give it a name that ends in .mp4.")
        return {source: target}, Outputs([target], overwrite=overwrite, inputs=[source, *style_files])
    return output_paths, Outputs(
        derived_paths=output_paths.values(), overwrite=overwrite, inputs=[*output_paths, *style_files]
    )


def _list_inputs(source: Path, target: Path) -> list[Path]:
    """Lists the files in `source`, except those in `target` if it is a subdirectory: earlier outputs are not inputs."""
    paths = list_images(source, _SUFFIXES)
    output_directory = target.resolve()
    if source.resolve() not in output_directory.parents:
        return paths
    excluded_paths = {path for path in paths if output_directory in path.resolve().parents}
    report_skipped(
        [path for path in excluded_paths if not has_valid_checksum(path)], "image(s) in the output directory"
    )
    return [path for path in paths if path not in excluded_paths]


def _get_output_path(source: Path, path: Path) -> Path:
    """Appends a suffix to `path` if needed. The old one stays, since phones export IMG_1.HEIC beside IMG_1.jpg."""
    suffixes = _get_output_suffixes(source)
    return path if path.suffix.lower() in suffixes else path.with_name(path.name + suffixes[0])


def _get_output_suffixes(source: Path) -> tuple[str, ...]:
    """Returns the suffixes of the formats that can hold every frame of `source`, the default first."""
    if _is_video(source):
        return (".mp4",)
    try:
        return read_image_header(source).required_suffixes or WRITABLE_SUFFIXES
    except UnreadableMediaError:  # `apply_style` reports it and continues with the other files.
        return WRITABLE_SUFFIXES


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def load_single_style(name: str, steps: int | None) -> Style:
    """If `name` is a style image, first trains a net on it for `steps` steps."""
    styles = find_styles([name])
    if len(styles) > 1:
        raise UserError(f"{name} contains {len(styles)} styles. Pass one of them as --style.")
    return train_styles_blocking(styles, steps, raise_on_failure=True)[0]


def apply_style(
    style: Style,
    output_paths: dict[Path, Path],
    outputs: Outputs,
    backend: str,
    scale: float | None,
    grain: float,
    motif_strength: float | None,
) -> Iterator[Path]:
    """Yields each output once it is written. A file that cannot be read does not stop the others."""
    unreadable_count = 0
    with create_headless_context(), ImageStylizer(style, backend, scale, grain, motif_strength) as stylizer:
        for source, target in tqdm(output_paths.items(), unit="file"):
            try:
                outputs.write_file(target, _stylize_file(source, target, stylizer))
            except UnreadableMediaError as error:
                if len(output_paths) == 1:
                    raise
                log.warning("%s", error)
                unreadable_count += 1
            else:
                yield target
    if unreadable_count:
        raise UserError(f"{unreadable_count} of {len(output_paths)} files could not be read; the others were written.")


def _stylize_file(source: Path, target: Path, stylizer: ImageStylizer) -> OutputContent:
    if _is_video(source):
        return partial(_stylize_video, source, stylizer)
    header = read_image_header(source)
    layout = _detect_layout(source) if _may_be_panorama(header) else FrameLayout()
    right_eye = read_embedded_right_eye(source) if header.photo_sphere_keys and not layout.stereo else None
    if layout.latitudes_deg and not (header.photo_sphere_keys or layout.stereo):  # Photo Sphere has no stereo mode.
        header = header._replace(photo_sphere_keys=build_photo_sphere_keys(header.size, layout.latitudes_deg))
    needs_stabiliser = header.is_animated or layout.stereo or right_eye
    stylizer.is_equirect = layout.wraps
    stylize_frames = create_layout_stylizer(
        layout, stylizer.stylize_video if needs_stabiliser else partial(map, stylizer.stylize_image)
    )
    return rewrite_image(source, header, target, stylize_frames, right_eye)


def _stylize_video(source: Path, stylizer: ImageStylizer, output_file: BinaryIO) -> None:
    metadata = read_video_metadata(source)
    layout = _detect_layout(source)
    layout = layout._replace(stereo=metadata.stereo or layout.stereo, swap_eyes=metadata.is_right_eye_first)
    if layout.latitudes_deg and not metadata.has_projection:
        metadata = metadata._replace(video_entry_boxes=build_360_boxes(layout.stereo, layout.latitudes_deg))
    stylizer.is_equirect = layout.wraps
    rewrite_video(source, output_file, create_layout_stylizer(layout, stylizer.stylize_video))
    write_video_metadata(output_file, metadata)


def _may_be_panorama(header: ImageHeader) -> bool:
    """Avoids decoding 4:3 and 3:2 photos twice: an untagged panorama is near 1:2, 1:1 or 2:1, or wider."""
    if len(header.frame_indices) > 1 and not header.is_animated:
        return False  # Pages may differ in size.
    octaves = abs(math.log2(header.size[0] / header.size[1]))
    return bool(header.photo_sphere_keys) or not 0.25 < octaves < 0.75


def _detect_layout(source: Path) -> FrameLayout:
    """Returns the layout in which the viewer would show `source`, or a flat or fisheye one if it would reject it."""
    try:
        panorama, _ = read_equirect_media(source, None, 0)
    except UserError as error:
        return FrameLayout(image_circle_count=_IMAGE_CIRCLE_COUNTS.get(str(error), 0))
    layout = panorama.layout
    wraps = layout.right - layout.left > _MIN_WRAPPING_SPAN_DEG
    height, width = panorama.first_frame.pixels.shape[:2]
    # A mono 2:1 image may be a flat one with plain borders, which must not be tagged. The viewer needs no tag for it.
    is_ambiguous = not layout.stereo and abs(width / height / 2 - 1) < ASPECT_TOLERANCE
    latitudes_deg = (layout.bottom, layout.top) if wraps and not is_ambiguous else None
    return FrameLayout(layout.stereo, wraps, latitudes_deg=latitudes_deg)
