"""Prepares each style's motif textures and its colour grade for the current scene, on a worker."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from OpenGL import GL

from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.task_queue import GlTaskQueue
from viewer.inference.model import Net
from viewer.inference.style_files import Style
from viewer.io.outputs import get_file_version
from viewer.motifs.grade import SceneProbe, fit_grade
from viewer.motifs.store import load_motif_textures
from viewer.stylize.motif_pass import Motifs

log = logging.getLogger(__name__)

_UPLOAD_BUDGET_S = 0.001  # in each frame
_MIP_LEVEL_COUNT = 5


class _StyleTextures:
    """One image's motifs on the GPU. `gl_tasks` owns them."""

    def __init__(self, image_path: Path, gl_tasks: GlTaskQueue) -> None:
        textures = load_motif_textures(image_path)
        self.palette = textures.palette
        self.horizon = textures.horizon
        self.sky = _upload_image(textures.sky, gl_tasks)
        self.surface = _upload_image(textures.surface, gl_tasks)
        gl_tasks.run_task(self.surface.set_wrap_mode, GL.GL_REPEAT)


@dataclass
class _Entry:
    image_path: Path
    gl_tasks: GlTaskQueue
    textures: _StyleTextures | None = None  # only the worker uses this
    request_key: tuple[object, int] | None = None  # the net's version and the probe's identity
    future: Future[Motifs | None] | None = None
    is_ready: bool = False
    motifs: Motifs | None = None
    # A fit creates an inference session, which holds the GIL for milliseconds. During training the net's colours
    # change ever more slowly, so the interval between fits doubles.
    refit_interval_s: float = 2.0
    next_refit_s: float = 0.0


class MotifCache(ResourceScope):
    def __init__(self) -> None:
        self._entries: dict[Path, _Entry] = {}
        self._image_versions: dict[Path, object] = {}
        self._probe: SceneProbe | None = None
        self._worker = ThreadPoolExecutor(1, "stylevr-motifs")
        self.on_close(self._worker.shutdown, True)
        self.on_close(self.retain_styles, ())

    def set_scene_probe(self, probe: SceneProbe) -> None:
        """Every grade is fitted again, and no style is ready until then."""
        if probe is not self._probe:
            self._probe = probe
            for entry in self._entries.values():
                entry.is_ready = False
                entry.request_key = None

    def retain_styles(self, styles: Sequence[Style]) -> bool:
        """Frees the textures of every other style, and of those whose image has changed. Returns whether any were."""
        previous_count = len(self._entries)
        versions = {style.path: get_file_version(style.image_path) for style in styles if style.image_path}
        for path in list(self._entries):
            if path not in versions or versions[path] != self._image_versions[path]:
                entry = self._entries.pop(path)
                if entry.future:
                    entry.future.cancel()
                entry.gl_tasks.close()
        return len(self._entries) < previous_count

    def request_motifs(self, net: Net, image_path: Path | None, wait: bool) -> bool:
        """Starts any work that is due for the style of `net`. Returns whether `get_motifs` is valid for it."""
        style = net.style
        if not (image_path and self._probe):
            return True
        if style.path not in self._entries:
            self._entries[style.path] = _Entry(image_path, GlTaskQueue())
            self._image_versions[style.path] = get_file_version(image_path)
        entry = self._entries[style.path]
        request_key = style.version, id(self._probe)
        if entry.future and entry.future.done():
            motifs = entry.future.result()
            entry.future = None
            if entry.request_key:
                entry.motifs = motifs
                entry.is_ready = True
        is_deferred = entry.is_ready and style.is_training and not wait and time.monotonic() < entry.next_refit_s
        if not entry.future and entry.request_key != request_key and not is_deferred:
            entry.request_key = request_key
            entry.next_refit_s = time.monotonic() + entry.refit_interval_s
            entry.refit_interval_s *= 2
            if wait:
                entry.motifs = _prepare_motifs(entry, net, self._probe)
                entry.is_ready = True
            else:
                entry.future = self._worker.submit(_prepare_motifs, entry, net, self._probe)
        return entry.is_ready

    def run_uploads(self) -> None:
        """Call this in every frame. The worker blocks on its uploads, even if their style is no longer requested."""
        for entry in self._entries.values():
            if entry.future and entry.future.running():
                entry.gl_tasks.run_pending_tasks(_UPLOAD_BUDGET_S)

    def get_motifs(self, style_path: Path, strength: float) -> Motifs | None:
        entry = self._entries.get(style_path)
        return entry.motifs._replace(strength=strength) if strength and entry and entry.motifs else None


def _prepare_motifs(entry: _Entry, net: Net, probe: SceneProbe) -> Motifs | None:
    try:
        entry.textures = textures = entry.textures or _StyleTextures(entry.image_path, entry.gl_tasks)
        grade = fit_grade(net, probe, textures.palette, textures.horizon)
    except CancelledError:  # `entry.gl_tasks` is closed
        raise
    except Exception as error:  # the errors of OpenCV and ONNX Runtime share no other base class
        log.warning("%s has no motifs. %s", net.style.name, error)
        log.debug("Preparing the motifs of %s failed", entry.image_path, exc_info=error)
        return None
    return Motifs(textures.sky, textures.surface, grade, probe)


def _upload_image(pixels: NDArray[np.uint8], gl_tasks: GlTaskQueue) -> Texture:
    """The top row of `pixels` is at v = 0."""
    texture: Texture = gl_tasks.create_resource(
        Texture, Size(*pixels.shape[1::-1]), GL.GL_RGBA8, levels=_MIP_LEVEL_COUNT
    )
    gl_tasks.upload_texture(texture, np.insert(pixels, 3, 255, axis=2)[::-1])
    gl_tasks.run_task(GL.glGenerateTextureMipmap, texture.name)
    return texture
