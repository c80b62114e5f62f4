"""Stylizes flat images and videos with the same job and stabiliser as the viewer's eyes."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from viewer.core.errors import UserError
from viewer.core.frame import LEFT, SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Texture
from viewer.gl.timers import BlockingTimer
from viewer.inference.self_test import Pixels
from viewer.inference.session_cache import SessionCache
from viewer.inference.style_files import Style
from viewer.io.frame_transforms import Frames
from viewer.motifs.grade import SkyDetection, create_photo_probe
from viewer.render.image_source import ImageSource
from viewer.render.view_source import SCENE_KEYS, HistoryKey
from viewer.stylize.history import StereoHistory
from viewer.stylize.job import JobContext, StylizeJob
from viewer.stylize.job_queue import JobQueue, WorkBudget
from viewer.stylize.motif_cache import MotifCache
from viewer.stylize.motif_pass import MotifPass
from viewer.stylize.scale_pass import GRAIN_CELL_PX, ScalePassOptions
from viewer.stylize.stabiliser import Stabiliser
from viewer.stylize.stylizer import Stylizer
from viewer.stylize.targets import StyleResult, StyleTargets

if TYPE_CHECKING:
    from viewer.render.image_flow import ImageFlow

# Strokes have a fixed size in the net's pixels, and in a larger image they would look like fine noise.
MAX_NET_SIDE_PX = 2048
_PROBE_SIZE = 192, 144
_ONE_BLOCKING_JOB = WorkBudget(work_fraction=1.0, max_job_count=1, wait=True)


class ImageStylizer(ResourceScope):
    """Needs a current GL context. Images are resized by `scale` for the net or, if None, to fit `MAX_NET_SIDE_PX`."""

    def __init__(
        self, style: Style, backend: str, scale: float | None, grain: float, motif_strength: float | None = None
    ) -> None:
        self._style = style
        self._motif_strength = style.motif_strength if motif_strength is None else motif_strength
        self._motif_cache = self.own(MotifCache())
        self.is_equirect = False  # whether the next images are whole panoramas, padded by `create_layout_stylizer`
        self._scale = scale
        self._grain = grain
        self.session_cache = self.own(SessionCache(backend))
        self._stylizer = self.own(Stylizer(self.session_cache))
        self._stabiliser = self.own(Stabiliser(has_image_flow=True))
        self._timer = self.own(BlockingTimer())
        self._motif_passes = {is_grade_only: self.own(MotifPass(is_grade_only)) for is_grade_only in (False, True)}
        self._sized_resources = self.own(ResourceScope())  # those that depend on the net's resolution
        self._net_size: Size | None = None
        self._history = StereoHistory()

    def stylize_image(self, image: Image.Image) -> Image.Image:
        """Returns `image` stylized, at its original size."""
        pixels = _resize_input(image, self._prepare_resources(image.size))
        self._fit_motifs(pixels, SkyDetection.IN_FLAT_IMAGE)
        self._source.set_image(pixels)
        options = ScalePassOptions(self._grain)
        _, output = self._run_job(options, lambda *_: None)
        if self._session.net.is_recurrent:  # Given its first output as history, it completes partly drawn strokes.
            output.copy_to(self._targets.reprojected_history)
            _, output = self._run_job(options, lambda *_: self._targets.reprojected_history)
        return _resize_output(output, image.size)

    def stylize_video(self, images: Frames) -> Frames:
        """Stylizes consecutive frames. A worker estimates the next frame's flow while the net runs on this one."""
        from viewer.render.image_flow import FlowTracker  # OpenCV is slow to load

        def track_image(tracker: FlowTracker, image: Image.Image) -> "tuple[Pixels, Pixels, ImageFlow | None]":
            pixels = _resize_input(image, tracker.size)
            return pixels, *tracker.track_frame(pixels)

        with ThreadPoolExecutor(1, "stylevr-flow") as worker:
            for size, same_size_images in itertools.groupby(images, attrgetter("size")):
                tracker = FlowTracker(self._prepare_resources(size), self._grain, GRAIN_CELL_PX)
                futures = (worker.submit(track_image, tracker, image) for image in same_size_images)
                future: Future | None = next(futures)
                while future:
                    next_future = next(futures, None)
                    yield _resize_output(self._stylize_tracked_frame(*future.result()), size)
                    future = next_future

    def _stylize_tracked_frame(self, pixels: Pixels, grainy_pixels: Pixels, flow: "ImageFlow | None") -> Texture:
        self._source.set_image(grainy_pixels)
        if flow:
            self._source.set_flow(flow.offsets_uv, flow.confidence)
        else:
            self._history = StereoHistory()
            self._fit_motifs(pixels, SkyDetection.NONE)
        history = self._history
        result, output = self._run_job(
            ScalePassOptions(has_effects=False), partial(self._stabiliser.reproject_history, history, self._source)
        )
        no_fade = (0.0, 0.0)
        self._stabiliser.accumulate_result(
            history, self._source, result, output, result.snapshot, no_fade, [result.key]
        )
        if flow or result.used_history:  # otherwise it was written directly
            self._targets.fade_target.copy_to(self._targets.current_colour)
        history.displayed = dict.fromkeys(SCENE_KEYS, history.displayed[result.key])  # one buffer for both eyes
        return self._targets.current_colour

    def _prepare_resources(self, image_size: tuple[int, int]) -> Size:
        """Loads the session and allocates the targets for `image_size`. Returns the net's resolution."""
        scale = self._scale or min(1, MAX_NET_SIDE_PX / max(image_size))
        self.session_cache.load_styles([self._style], [Size(*image_size).scale_by(scale)])
        self._stylizer.prepare_sessions(wait=True)
        self._session = self.session_cache.sessions[self._style.path]
        size = self._session.size
        if size != self._net_size:
            self._sized_resources.close()
            self._targets = self._sized_resources.own(StyleTargets(size, slot_count=1))
            self._source = self._sized_resources.own(ImageSource(size))
            self._net_size = size
        return size

    def _fit_motifs(self, pixels: Pixels, flat_sky_detection: SkyDetection) -> None:
        """Fits the colour grade to an image, or to the first frame of a video's shot."""
        if self._motif_strength:
            thumbnail = Image.fromarray(pixels).resize(_PROBE_SIZE, Image.Resampling.BOX)
            sky_detection = SkyDetection.IN_EQUIRECT_IMAGE if self.is_equirect else flat_sky_detection
            self._motif_cache.set_scene_probe(create_photo_probe(np.asarray(thumbnail), sky_detection))
            self._motif_cache.request_motifs(self._session.net, self._style.image_path, wait=True)

    def _run_job(
        self, options: ScalePassOptions, reproject_history: Callable[[StyleResult, SceneSnapshot], Texture | None]
    ) -> tuple[StyleResult, Texture]:
        """Stylizes the source's image. Returns the job's result and the net's output, which must be finite."""
        session = self._session
        snapshot = self._source.get_snapshot(0.0, (self._source.eye,))
        result = StyleResult(
            self._targets, 0, HistoryKey(LEFT), snapshot, True, session.palette, session.net.is_recurrent, session.size
        )
        outputs: list[Texture] = []
        motifs = self._motif_cache.get_motifs(self._style.path, self._motif_strength)
        job = StylizeJob(
            owner=self,
            source=self._source,
            result=result,
            session=session,
            options=options,
            start_time_s=0.0,
            display_duration_s=0.0,  # skips the depth dilation, since the depth is constant
            reproject_history=reproject_history,
            on_complete=lambda _, output: outputs.append(output),
            motifs=motifs,
        )
        motif_pass = self._motif_passes[bool(motifs and motifs.probe.sky_detection is SkyDetection.NONE)]
        queue = JobQueue(JobContext(self._stylizer, self._stabiliser, motif_pass, self._timer))
        self._timer.begin_frame()
        queue.run_jobs(_ONE_BLOCKING_JOB, snapshot, lambda: job)
        (output,) = outputs
        if not output.read_pixels()[..., 3].all():
            raise UserError(f"{self._style.path} gives NaN for this image. Use another style.")
        return result, output


def _resize_input(image: Image.Image, size: Size) -> Pixels:
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS).convert("RGB"))


def _resize_output(colour: Texture, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(colour.read_pixels()).convert("RGB").resize(size, Image.Resampling.LANCZOS)
