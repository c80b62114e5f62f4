"""Saves every frame of a run as colour images, depth, object ids and matrices. docs/scripts.md has the format."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from viewer.core.errors import UserError
from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Matrix
from viewer.core.resource_scope import ResourceScope
from viewer.io.images import encode_image
from viewer.io.outputs import Outputs
from viewer.recording.saving import AppendOnlyFile
from viewer.render.gbuffer import GBuffer
from viewer.scene.data import SKY, Scene

_CAPTURE_FILE = re.compile(r"state\.jsonl|(\d{5,}_)?objects\.json|\d{5,}(_left\.png|_right\.png|\.npz)", re.IGNORECASE)


def check_capture_directory(directory: Path) -> Outputs:
    if directory.is_dir() and any(_CAPTURE_FILE.fullmatch(path.name) for path in directory.iterdir()):
        raise UserError(f"{directory} already contains a capture. Choose another --capture directory, or delete it.")
    return Outputs(derived_paths=[directory / "state.jsonl"])


class CaptureWriter(ResourceScope):
    """Blocks on the GPU and the disk in every frame. Each frame's files are saved atomically."""

    def __init__(self, directory: Path) -> None:
        self._directory = Path(directory)
        self._outputs = check_capture_directory(self._directory)
        self._state_file = self.own(AppendOnlyFile(self._directory / "state.jsonl"))
        self._encoders = self.own(ThreadPoolExecutor(3, "stylevr-capture"))
        self._frame_index = 0
        self._scene: Scene | None = None

    def write_frame(
        self,
        images: Sequence[GBuffer],
        snapshot: SceneSnapshot,
        scene: Scene,
        world_from_objects: Matrix,
        state: Mapping[str, object],
    ) -> None:
        """Saves one frame. `world_from_objects` has one matrix per object id."""
        stem = f"{self._frame_index:05d}"
        depths, object_ids = zip(*(image.read_depth_and_object_ids(scene) for image in images), strict=True)
        arrays = {
            "depth": np.stack(depths),
            "view": np.linalg.inv([eye.pose for eye in snapshot.eyes]),
            "projection": np.stack([eye.fov.compute_projection() for eye in snapshot.eyes]),
            "object_id": np.stack(object_ids),
            "world_from_object": world_from_objects,
        }
        futures = {f"{stem}.npz": self._encoders.submit(_encode_npz, arrays)}
        for side, image in zip(("left", "right"), images, strict=True):
            colour_image = Image.fromarray(image.read_colour())
            futures[f"{stem}_{side}.png"] = self._encoders.submit(
                encode_image, colour_image, "PNG", compress_type=zlib.Z_RLE
            )
        files = {name: future.result() for name, future in futures.items()}
        if scene is not self._scene:  # a reload may renumber the objects, and earlier frames need the old names
            names = {object_id: item.name for object_id, item in enumerate(scene.objects) if object_id != SKY}
            files[f"{stem}_objects.json" if self._frame_index else "objects.json"] = json.dumps(
                names, indent=1
            ).encode()
        with ExitStack() as rollback:
            for name, content in files.items():
                self._outputs.write_file(self._directory / name, content)
                rollback.callback((self._directory / name).unlink)
            self._state_file.append_chunk(json.dumps({"frame": self._frame_index, **state}).encode() + b"\n")
            rollback.pop_all()
        self._frame_index = self._frame_index + 1
        self._scene = scene


def _encode_npz(arrays: Mapping[str, NDArray]) -> bytes:
    """Equivalent to `numpy.savez_compressed`, which does not expose the compression level."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return content.getvalue()
