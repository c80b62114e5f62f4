"""Exports a screenshot, a video clip or a stylized panorama, all without the HUD and without stalling a frame."""

import importlib
import logging
import math
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path

from OpenGL import GL
from PIL import Image

from viewer.core.directories import get_export_directory
from viewer.core.errors import UserError
from viewer.core.frame import LEFT, ExportKind, Frame
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.display.crop_pass import CropPass
from viewer.display.spectator_camera import Crop, SpectatorCamera
from viewer.gl.objects import Texture
from viewer.gl.readback import Readback
from viewer.io.images import encode_image
from viewer.io.outputs import Outputs
from viewer.recording.video_recorder import VideoRecorder
from viewer.render.gbuffer import GBuffer
from viewer.stylize.panorama import PanoramaRenderer, ProgressSteps

log = logging.getLogger(__name__)

COUNTDOWN_S = 3.0  # gives the user time to look up from the menu
MAX_CLIP_DURATION_S = 120.0
_EXPORT_LABELS: dict[ExportKind, str] = {"picture": "The picture", "clip": "The clip", "panorama": "The 360° picture"}

ExportTask = Generator[str, None, None]  # Each step does one frame's work and yields a message for the user, or "".


class MediaExporter(ResourceScope):
    """`request_export` starts a task. Call `process_frame` in every frame, before the HUD is drawn."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory or get_export_directory()
        self._camera = SpectatorCamera()
        self._crop_pass = self.own(CropPass())
        self._worker = self.own(ThreadPoolExecutor(1, "stylevr-share"))
        self._tasks: list[tuple[ExportKind, ExportTask]] = []
        self._reserved_paths: set[Path] = set()
        self._is_closing = False
        self._is_panorama_cancelled = False
        self._has_preloaded_encoder = False
        self.is_recording_clip = False
        self.on_close(self._finish_tasks)

    @property
    def is_rendering_panorama(self) -> bool:
        return any(kind == "panorama" for kind, _ in self._tasks)

    def request_export(
        self, kind: ExportKind, use_countdown: bool, render_panorama: Callable[[Texture], ProgressSteps]
    ) -> None:
        """Starts an export. A "clip" request stops the clip if one is being recorded."""
        if kind == "clip" and self.is_recording_clip:
            self.is_recording_clip = False
        elif kind == "clip":
            self.is_recording_clip = True
            self._tasks.append((kind, self._export_clip(use_countdown)))
        elif kind == "picture":
            self._tasks.append((kind, self._export_image(use_countdown)))
        elif not self.is_rendering_panorama:
            self._tasks.append((kind, self._export_panorama(render_panorama)))

    def cancel_panorama(self) -> None:
        """Call this before the scene, the styles or the display change."""
        self._is_panorama_cancelled = self.is_rendering_panorama

    def process_frame(self, images: Sequence[GBuffer], frame: Frame) -> str:
        """Advances every export task by one step. Returns a message for the user, or ""."""
        if frame.capabilities.is_realtime and not self._has_preloaded_encoder:
            self._worker.submit(importlib.import_module, "av")  # otherwise the first clip would block on the import
            self._has_preloaded_encoder = True
        self._images = images
        self._frame = frame
        if not self._tasks:
            return ""
        self._crop: Crop = self._camera.update_crop(frame)
        return max([self._advance_task(kind, task) for kind, task in list(self._tasks)], key=bool)

    def _advance_task(self, kind: ExportKind, task: ExportTask) -> str:
        try:
            return next(task)
        except StopIteration:
            message = ""
        except UserError as error:
            log.warning("%s was not saved. %s", _EXPORT_LABELS[kind], error)
            message = f"{_EXPORT_LABELS[kind]} was not saved. {error}"
            if kind == "clip":
                self.is_recording_clip = False
        self._tasks.remove((kind, task))
        return message

    def _finish_tasks(self) -> None:
        """Runs the remaining tasks to completion, so that frames already captured are saved."""
        self._is_closing = True
        while self._tasks:
            self._advance_task(*self._tasks[0])

    def _run_countdown(self, use_countdown: bool) -> ExportTask:
        deadline_s = self._frame.time_s + (COUNTDOWN_S if use_countdown else 0.0)
        while self._frame.time_s < deadline_s and not self._is_closing:
            yield f"{math.ceil(deadline_s - self._frame.time_s)}…"

    def _export_image(self, use_countdown: bool) -> ExportTask:
        yield from self._run_countdown(use_countdown)
        if not self._is_closing:
            with Texture(self._crop.size, GL.GL_RGBA8) as texture:
                self._crop_pass.draw_crop(self._images[LEFT], self._crop, texture, texture.size)
                yield from self._save_texture(texture, self._reserve_path(".png"), "PNG")

    def _export_clip(self, use_countdown: bool) -> ExportTask:
        yield from self._run_countdown(use_countdown)
        if self._is_closing or not self.is_recording_clip:
            return
        start_s = self._frame.time_s
        path = self._reserve_path(".mp4")
        with VideoRecorder(path, is_realtime=self._frame.capabilities.is_realtime) as recorder:
            message = "Filming. Choose the clip again to stop."
            while (
                self.is_recording_clip and not self._is_closing and self._frame.time_s < start_s + MAX_CLIP_DURATION_S
            ):
                recorder.write_frame(self._images, self._frame.time_s, self._crop)
                yield message
                message = ""
            self.is_recording_clip = False
        yield self._report_saved(path)

    def _export_panorama(self, render_panorama: Callable[[Texture], ProgressSteps]) -> ExportTask:
        self._is_panorama_cancelled = False
        with (
            PanoramaRenderer.allocate_texture(self._frame.eye_size) as texture,
            closing(render_panorama(texture)) as steps,
        ):
            for progress in steps:
                if self._frame.capabilities.is_realtime:
                    yield f"Painting all round you: {progress:.0%}"
                if self._is_closing or self._is_panorama_cancelled:
                    raise UserError("The viewer closed, or its scene changed, before it was painted.")
            xmp = _build_photo_sphere_xmp(texture.size)
            yield from self._save_texture(
                texture, self._reserve_path("-360.jpg"), "JPEG", quality=93, subsampling=0, xmp=xmp
            )

    def _save_texture(self, texture: Texture, path: Path, format: str, **options: object) -> ExportTask:
        def write_image() -> None:
            image = Image.fromarray(readback.pixels).convert("RGB")
            Outputs([path]).write_file(path, encode_image(image, format, **options))

        with Readback(4 * math.prod(texture.size)) as readback:
            readback.start_copy(texture, texture.size)
            while not readback.is_complete(self._can_block):
                yield ""
            future = self._worker.submit(write_image)
            while not (self._can_block or future.done()):
                yield ""
            future.result()
        yield self._report_saved(path)

    @property
    def _can_block(self) -> bool:
        return self._is_closing or not self._frame.capabilities.is_realtime

    def _reserve_path(self, suffix: str) -> Path:
        stem = f"stylevr-{datetime.now():%Y-%m-%d-%H%M%S}"
        path = self._directory / f"{stem}{suffix}"
        copy_index = 1
        while path in self._reserved_paths or path.exists():
            copy_index += 1
            path = self._directory / f"{stem}_{copy_index}{suffix}"
        self._reserved_paths.add(path)
        return path

    def _report_saved(self, path: Path) -> str:
        log.info("Saved %s", path)
        return f"Saved in {' / '.join(path.absolute().parent.parts[-2:])}"


def _build_photo_sphere_xmp(size: Size) -> bytes:
    """Returns Google's Photo Sphere XMP, by which image viewers and websites recognise a 360° image."""
    properties = {
        "ProjectionType": "equirectangular",
        "UsePanoramaViewer": "True",
        "FullPanoWidthPixels": size.width,
        "FullPanoHeightPixels": size.height,
        "CroppedAreaImageWidthPixels": size.width,
        "CroppedAreaImageHeightPixels": size.height,
        "CroppedAreaLeftPixels": 0,
        "CroppedAreaTopPixels": 0,
        "PoseHeadingDegrees": 0,
    }
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/">'
        + "".join(f"<GPano:{key}>{value}</GPano:{key}>" for key, value in properties.items())
        + "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()
