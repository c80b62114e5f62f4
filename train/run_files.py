"""The output files of a run: the style, and a sibling directory for checkpoints and previews."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from PIL import Image

from train.checkpoints import serialise_checkpoint
from viewer.core.errors import UserError
from viewer.inference.style_files import encode_preview_image
from viewer.io.outputs import Outputs, append_checksum, compute_digest

log = logging.getLogger(__name__)

PREVIEW_FILE_NAMES = ("latest.onnx", "preview.jpg", "loss.png")


def get_checkpoint_path(net_path: Path) -> Path:
    return net_path.with_suffix(".training") / "checkpoint.pt"


class RunFiles:
    """Writes a run's files. The constructor raises UserError if the run would overwrite a protected file.

    A checkpoint lists the digests of the files that its run may replace: those that the user allowed it to overwrite,
    and the style that it wrote. So `--resume` never replaces a different net, or settings that were edited since.
    """

    def __init__(
        self, net_path: Path, style_image_path: Path, overwrite: bool, resumed_checkpoint: Mapping[str, Any] | None
    ) -> None:
        self._net_path = net_path
        self._checkpoint_path = get_checkpoint_path(net_path)
        self._style_image_path = style_image_path
        self._toml_path = net_path.with_suffix(".toml")
        thumbnail_path = net_path.with_suffix(".jpg")
        # The style image itself may be at the thumbnail's path.
        self._thumbnail_path = (
            None if thumbnail_path.exists() and thumbnail_path.samefile(style_image_path) else thumbnail_path
        )
        sidecar_paths = [self._toml_path, *([self._thumbnail_path] if self._thumbnail_path else [])]
        preview_paths = [self._checkpoint_path.with_name(name) for name in PREVIEW_FILE_NAMES]
        approved_digests = (
            [*resumed_checkpoint["may_replace"], *_compute_digests([self._checkpoint_path])]
            if resumed_checkpoint
            else []
        )
        # A resumed run skips a preview that it may not replace.
        derived_paths = [*sidecar_paths, self._checkpoint_path, *([] if resumed_checkpoint else preview_paths)]
        self._outputs = Outputs(
            [net_path],
            derived_paths,
            overwrite=overwrite,
            inputs=[style_image_path],
            replaceable_digests=approved_digests,
        )
        self._replaceable_digests = _compute_digests([net_path, *sidecar_paths])
        self._stale_preview_names: set[str] = set()

    def write_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._outputs.write_file(
            self._checkpoint_path, serialise_checkpoint(checkpoint | {"may_replace": self._replaceable_digests})
        )

    def write_previews(self, *contents: bytes) -> None:
        """Writes `contents` in the order of PREVIEW_FILE_NAMES.

        A preview that was edited, or is locked by an image viewer on Windows, is skipped with a warning.
        """
        for name, content in zip(PREVIEW_FILE_NAMES, contents, strict=True):
            path = self._checkpoint_path.with_name(name)
            try:
                Outputs(derived_paths=[path], overwrite=True, inputs=[self._style_image_path]).write_file(path, content)
            except UserError as error:
                if name not in self._stale_preview_names:
                    log.warning("A preview was not updated: %s", str(error).splitlines()[0])
                self._stale_preview_names.add(name)

    def write_style(
        self, model: bytes, style_image: Image.Image, description: dict[str, Any], checkpoint: dict[str, Any]
    ) -> None:
        files = {self._toml_path: tomli_w.dumps(description).encode(errors="replace")}
        if self._thumbnail_path:
            files[self._thumbnail_path] = encode_preview_image(style_image)
        files[self._net_path] = model
        self._replaceable_digests += [compute_digest(append_checksum(path, content)) for path, content in files.items()]
        self.write_checkpoint(checkpoint)
        try:
            self._outputs.write_files(files)
        except UserError as error:
            raise UserError(f"{error} Then --resume writes the style.") from error


def _compute_digests(paths: Collection[Path]) -> list[str]:
    return [compute_digest(path.read_bytes()) for path in paths if path.is_file()]
