"""Runs an image through a net: the scale pass, inference in stages, and the unscale pass."""

import math
import time
from collections.abc import Callable, Collection
from functools import partial

import numpy as np
from OpenGL import GL

from viewer.core.errors import UserError
from viewer.core.frame import SceneSnapshot
from viewer.core.geometry import Size
from viewer.core.resource_scope import ResourceScope
from viewer.gl.objects import Buffer, Texture
from viewer.gl.program import Program
from viewer.inference.backends.interop import BufferInterop
from viewer.inference.model import SIDE_MULTIPLE_CANDIDATES, pad_size
from viewer.inference.self_test import Pixels
from viewer.inference.session import NetSession
from viewer.inference.session_cache import SessionCache
from viewer.inference.tensor_layout import RECURRENT_CHANNEL_COUNT, RGB_CHANNEL_COUNT, get_pixel_pair_grid
from viewer.inference.weights import Weights
from viewer.render.gbuffer import GBuffer
from viewer.render.image_source import ImageSource
from viewer.render.view_source import NO_MOTION, Motion
from viewer.stylize.lens_warp import get_lens_uniforms
from viewer.stylize.scale_pass import ScalePass, ScalePassOptions, allocate_local_mean_texture

_GRAPH_CAPTURE_INTERVAL_FRAMES = 5  # a frame that captures a stage's graph runs no inference


class _SharedTensors(ResourceScope):
    """The input and output buffers that all nets of one resolution share."""

    def __init__(self, size: Size, interop: BufferInterop) -> None:
        channel_bytes = (
            max(math.prod(pad_size(size, multiple)) for multiple in SIDE_MULTIPLE_CANDIDATES) * np.float32().nbytes
        )
        if channel_bytes * RECURRENT_CHANNEL_COUNT > int(GL.glGetInteger64v(GL.GL_MAX_SHADER_STORAGE_BLOCK_SIZE)):
            raise UserError(
                f"A net resolution of {size} exceeds this OpenGL driver's storage buffer size limit. "
                "Lower --style-scale."
            )
        self.buffers = [
            self.own(interop.allocate_buffer(channel_bytes * channels))
            for channels in (RECURRENT_CHANNEL_COUNT, RGB_CHANNEL_COUNT)
        ]
        self.output_colour = self.own(Texture(size, GL.GL_RGBA8))
        self.local_mean = self.own(allocate_local_mean_texture(size))
        self._interop = interop
        self._weight_buffers: list[Buffer] = []
        self._uploaded_weights: Weights | None = None

    def has_buffers_for(self, session: NetSession) -> bool:
        return bool(self._weight_buffers or not session.weights)

    def allocate_weight_buffer(self, session: NetSession) -> None:
        """All nets in live training have the same architecture, and share one weight buffer."""
        if session.weights and not self._weight_buffers:
            byte_count = session.weights.packed.size * np.float32().nbytes  # enough for either precision
            self._weight_buffers = [self.own(self._interop.allocate_buffer(byte_count))]
            self._staging_buffer = self.own(Buffer(byte_count))  # a shared buffer cannot be written from the host

    def upload_weights(self, weights: Weights) -> None:
        """GL orders the copy after all earlier inference runs."""
        if weights is not self._uploaded_weights:
            self._staging_buffer.write_data(weights.packed)
            GL.glCopyNamedBufferSubData(
                self._staging_buffer.name, self._weight_buffers[0].name, 0, 0, weights.packed.nbytes
            )
            self._uploaded_weights = weights

    def get_shared_buffers(self, session: NetSession) -> list[Buffer]:
        return self.buffers + (self._weight_buffers if session.weights else [])


class Stylizer(ResourceScope):
    """Processes one image at a time, from `run_scale_pass` to `run_unscale_pass`."""

    def __init__(self, session_cache: SessionCache) -> None:
        self._session_cache = session_cache
        self._scale_pass = self.own(ScalePass())
        self._warp_program = self.own(Program("warp_source.comp"))
        self._unscale_program = self.own(Program("unscale.comp", CHANNELS=RGB_CHANNEL_COUNT))
        self._tensors: dict[Size, _SharedTensors] = {}
        self._is_running = False
        self._frame_count = 0
        self.inference_time_s = 0.0  # the host time of the most recent stages, on the thread that ran them
        self.on_close(self._release_tensors, ())
        self.on_close(self.finish_inference, True)

    def prepare_sessions(self, wait: bool) -> bool:
        """Installs new sessions and does their render-thread set-up. Returns whether it captured a CUDA graph."""
        self._session_cache.poll_jobs(wait, self._stylize_test_pattern)
        self._frame_count += 1
        if self._is_running:
            return False
        has_captured = self._allocate_and_capture(self._session_cache.sessions.values(), wait)
        self._session_cache.clear_crash_marker_if_warm()
        return has_captured

    def warp_source(self, planar: GBuffer, image: GBuffer, snapshot: SceneSnapshot) -> None:
        """Resamples `planar` into `image`, in the lens-matched projection of `snapshot`."""
        self._warp_program.dispatch(
            image.colour.size,
            reads={"planar_colour": planar.colour, "planar_depth_id": planar.depth_id},
            writes={"colour": image.colour, "depth_id": image.depth_id},
            **get_lens_uniforms(snapshot),
        )

    def run_scale_pass(
        self,
        session: NetSession,
        image: GBuffer,
        snapshot: SceneSnapshot,
        motion: Motion,
        options: ScalePassOptions,
        history: Texture | None,
    ) -> None:
        tensors = self._tensors[session.size]
        if session.weights:  # uploaded here, so that all stages of one image use the same weights
            tensors.upload_weights(session.weights)
        self._scale_pass.write_tensor(
            image, snapshot, motion, options, tensors.buffers[0], session.input_format, tensors.local_mean, history
        )

    def start_inference(self, session: NetSession, stages: range) -> None:
        self._start_job(session, partial(session.run_stages, stages))

    def finish_inference(self, wait: bool) -> bool:
        """Returns whether inference is complete, so that later GL commands see its output."""
        if self._is_running:
            self._is_running = False  # stays false if `finish_job` raises
            self._is_running = not self._session_cache.backend.interop.finish_job(wait)
        return not self._is_running

    def run_unscale_pass(self, session: NetSession) -> Texture:
        """Returns the net's output, sRGB-encoded. Alpha is 0 where it is NaN or infinite."""
        tensors = self._tensors[session.size]
        self._unscale_program.dispatch(
            get_pixel_pair_grid(session.size),
            reads={"Tensor": tensors.buffers[1]},
            writes={"net_output": tensors.output_colour},
            **session.output_format.uniforms,
        )
        return tensors.output_colour

    def is_ready(self, session: NetSession) -> bool:
        return session.size in self._tensors and self._tensors[session.size].has_buffers_for(session)

    def _stylize_pixels(self, session: NetSession, pixels: Pixels) -> Pixels:
        """Stylizes RGB `pixels` of `session.size`, with no grain or history, and returns RGBA."""
        with ImageSource(session.size) as source, ResourceScope() as scope:
            image = GBuffer.allocate(scope, session.size)
            source.set_image(pixels)
            source.write_gbuffer(image)
            snapshot = source.get_snapshot(0.0, (source.eye,))
            self.run_scale_pass(session, image, snapshot, NO_MOTION, ScalePassOptions(), None)
            self.start_inference(session, range(session.stage_count))
            self.finish_inference(wait=True)
        return self.run_unscale_pass(session).read_pixels()

    def _stylize_test_pattern(self, session: NetSession, pattern: Pixels) -> Pixels:
        """Captures the graphs and runs a different image first, so that stale output cannot pass the self-test."""
        try:
            self._allocate_and_capture([session], wait=True)
            self._stylize_pixels(session, 255 - pattern)
            return self._stylize_pixels(session, pattern)
        finally:
            self._release_tensors(())

    def _allocate_and_capture(self, sessions: Collection[NetSession], wait: bool) -> bool:
        """Allocates the tensors of `sessions`, and captures their CUDA graphs: all with `wait`, else at most one.

        Returns True if it stopped after one capture.
        """
        sizes = {session.size for session in sessions}
        self._release_tensors(sizes)
        for size in sizes - self._tensors.keys():
            self._tensors[size] = _SharedTensors(size, self._session_cache.backend.interop)
        for session in sessions:
            self._tensors[session.size].allocate_weight_buffer(session)
        if self._session_cache.is_busy or not (wait or self._frame_count % _GRAPH_CAPTURE_INTERVAL_FRAMES == 0):
            return False
        for session in sessions:
            while session.needs_graph_capture:
                self._start_job(session, session.capture_next_graph)
                self.finish_inference(wait=True)
                if not wait:
                    return True
        return False

    def _release_tensors(self, retained_sizes: Collection[Size]) -> None:
        for size in self._tensors.keys() - set(retained_sizes):
            self._tensors.pop(size).close()

    def _start_job(self, session: NetSession, run_job: Callable[[list[int]], None]) -> None:
        def run_timed_job(addresses: list[int]) -> None:
            start_s = time.perf_counter()
            run_job(addresses)
            self.inference_time_s = time.perf_counter() - start_s

        self._session_cache.backend.interop.start_job(
            self._tensors[session.size].get_shared_buffers(session), run_timed_job
        )
        self._is_running = True
