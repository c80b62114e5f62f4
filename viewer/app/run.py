"""A complete viewer run: display selection, the frame loop, and its output files."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from PIL import Image

from viewer.app.assets import load_assets, train_pending_styles
from viewer.app.viewer import Viewer
from viewer.brush.canvas_format import InvalidCanvas, read_canvas
from viewer.core.errors import UserError
from viewer.core.frame import ExportKind, Frame
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.display.protocol import Display, MirrorOptions
from viewer.display.spectator_camera import SpectatorCamera
from viewer.display.window import run_in_window
from viewer.gl.headless import create_headless_context
from viewer.gl.window import NoDisplayError
from viewer.io.images import encode_image
from viewer.io.outputs import Outputs, get_file_version
from viewer.recording.capture import CaptureWriter, check_capture_directory
from viewer.recording.script import ScriptWriter, play_script, read_script, resize_script
from viewer.recording.video_recorder import VideoRecorder

log = logging.getLogger(__name__)


@dataclass
class ViewerRun:
    settings: Settings
    script: Path | None = None
    frames: int | None = None
    capture: Path | None = None
    record: Path | None = None
    save_script: Path | None = None
    view: Literal["single", "stereo"] | None = None  # None: single in the window, and stereo in the video

    def run_on_display(
        self, display_kind: Literal["auto", "headset", "desktop", "offscreen"], optics: Optics, eye_size: Size | None
    ) -> Path | None:
        """Runs the frame loop to its end. Returns the path of the preview image, if one was written.

        A preview is written if `display_kind` is "auto", there is no screen, and no capture or video is requested.
        """
        self._check_outputs()
        script = read_script(self.script) if self.script else []
        self._script_frames = resize_script(script, self.frames)
        self.settings = replace(self.settings, use_default_canvas=display_kind != "offscreen" and not self.script)
        self._assets = load_assets(self.settings)
        needs_full_images = self.capture or (self.record and self.view != "single")
        mirror_options = MirrorOptions(self.view != "stereo", is_crop_only=not needs_full_images)
        if display_kind != "offscreen":
            try:
                run_loop = partial(self._run_frame_loop, is_realtime=True)
                run_in_window(display_kind, optics.resize_eyes(eye_size), eye_size, run_loop, mirror_options)
                return None
            except NoDisplayError as error:
                if display_kind != "auto":
                    raise
                log.info("No headset or desktop view, so drawing offscreen. %s", str(error).splitlines()[0])
        needs_preview = display_kind == "auto" and not (self.capture or self.record)
        preview_path = _find_unused_preview_path() if needs_preview else None
        self._outputs = Outputs(derived_paths=[preview_path] if preview_path else [])
        self._assets = train_pending_styles(self._assets, self.settings)
        with create_headless_context():
            display = OffscreenDisplay(optics, eye_size, self._script_frames)
            self._run_frame_loop(display, is_realtime=False, preview_path=preview_path)
        has_export = any(set(line.keyboard_mouse.actions) & set(get_args(ExportKind)) for line in script)
        if not (preview_path or self.capture or self.record or self.save_script or self.settings.canvas or has_export):
            log.warning(
                "The frames were drawn offscreen, and nothing was saved. Add --capture DIR or --record FILE.mp4."
            )
        return preview_path

    def _check_outputs(self) -> None:
        """Raises one UserError that lists every unusable output path, before a scene is read or a headset is opened."""
        files = [path for path in (self.record, self.save_script) if path]
        checks: list[Callable[[], object]] = [partial(Outputs, files)]
        if self.capture:
            checks.append(partial(check_capture_directory, self.capture))
        if canvas := self.settings.canvas:
            checks.append(partial(_check_canvas, canvas, files, self.capture))
        error_messages = []
        for check in checks:
            try:
                check()
            except UserError as error:
                error_messages.append(str(error))
        if error_messages:
            raise UserError("\n".join(error_messages))

    def _iter_frames(self, display: Display, is_realtime: bool) -> Iterator[Frame]:
        if is_realtime and self.script:
            return play_script(display.iter_frames(), self._script_frames)
        return itertools.islice(display.iter_frames(), self.frames)

    def _run_frame_loop(self, display: Display, is_realtime: bool, preview_path: Path | None = None) -> None:
        with ExitStack() as stack:
            viewer = stack.enter_context(Viewer(self.settings, self._assets))
            capture = self.capture and stack.enter_context(CaptureWriter(self.capture))
            recorder = self.record and stack.enter_context(VideoRecorder(self.record, is_realtime=is_realtime))
            script_writer = self.save_script and stack.enter_context(ScriptWriter(self.save_script))
            camera = SpectatorCamera()
            for frame in self._iter_frames(display, is_realtime):
                viewer.draw_frame(frame, display)
                if capture:
                    transforms = viewer.world.read_object_transforms(viewer.snapshot)
                    state = _get_capture_state(viewer)
                    capture.write_frame(viewer.images, viewer.snapshot, viewer.assets.scene, transforms, state)
                if recorder:
                    crop = camera.update_crop(frame) if self.view == "single" else None
                    recorder.write_frame(viewer.images, frame.time_s, crop)
                if script_writer:
                    script_writer.write_frame(frame)
            if preview_path:
                preview = Image.fromarray(np.hstack([image.read_colour() for image in viewer.images]))
                self._outputs.write_file(preview_path, encode_image(preview, "PNG", compress_level=1))
                log.info("Wrote a preview of both eyes:")


def _find_unused_preview_path() -> Path:
    suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
    paths = (Path(f"stylevr-preview{suffix}.png") for suffix in suffixes)
    return next(path.resolve() for path in paths if not path.exists())


def _check_canvas(canvas: Path, output_files: list[Path], capture_directory: Path | None) -> None:
    """Raises UserError if `canvas` is also another output, cannot be created, or is a file of another type.

    An existing canvas need not be writable or intact.
    """
    resolved = canvas.resolve()
    if any(path.resolve() == resolved for path in [*output_files, capture_directory] if path):
        raise UserError(f"--canvas and another output both name {canvas}. Give one of them another name.")
    if not (get_file_version(canvas) and canvas.is_file()):
        Outputs([canvas], overwrite=True)
    elif canvas.suffix.lower() != ".canvas" and isinstance(read_canvas(canvas, "scenes").error, InvalidCanvas):
        raise UserError(f"{canvas} is not a canvas, and was not modified.\nName another file with --canvas.")


def _get_capture_state(viewer: Viewer) -> dict[str, object]:
    state = viewer.state
    return {
        "time": viewer.snapshot.time_s,
        "style": viewer.style.name,
        "enabled": state.enabled,
        "target": state.target,
        "strength": state.strength,
        "stabilized": state.stabilised,
        "scene": viewer.assets.scene.name,
        "menu": viewer.ui.overlays.menu.is_open,
        "painted": viewer.pipeline.has_history,
    }
