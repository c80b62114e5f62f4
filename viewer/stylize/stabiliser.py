"""Keeps a style fixed to surfaces: reprojects the history for the net, and accumulates each result into it."""

from collections.abc import Sequence
from functools import partial

from viewer.core.frame import LEFT, RIGHT, SceneSnapshot
from viewer.core.geometry import Matrix, create_look_pose
from viewer.core.resource_scope import ResourceScope
from viewer.gl.bindings import Resources
from viewer.gl.objects import Texture
from viewer.gl.program import Program
from viewer.render.history_layout import HISTORY_LAYOUT
from viewer.render.view_source import NO_MOTION, HistoryKey, MotionKind, MotionProvider
from viewer.stylize.history import HistoryBuffer, HistoryUniforms, StereoBuffers, StereoHistory
from viewer.stylize.lens_warp import get_lens_uniforms
from viewer.stylize.targets import StyleResult

BAND_GROUP_COUNT = 2  # with a feed-forward net, each band of the view is updated by one result in this many
_BAND_ROTATION_DEG = 0.4  # for each result, so that no band's border stays in one position


class Stabiliser(ResourceScope):
    def __init__(self, has_image_flow: bool = False) -> None:
        """With `has_image_flow`, the passes are compiled for a flat video, whose motion is `MotionKind.IMAGE_FLOW`."""
        self._has_image_flow = has_image_flow
        create_sampling_program = partial(Program, layouts=[HISTORY_LAYOUT], IMAGE_FLOW=has_image_flow)
        self._dilate_depth = self.own(Program("dilate_depth.comp"))
        self._occluder_depth = self.own(Program("occluder_depth.comp"))
        self._downsample_colour = self.own(Program("downsample_colour.comp"))
        self._local_colour_range = self.own(Program("local_colour_range.comp"))
        self._reproject = self.own(create_sampling_program("reproject_history.comp"))
        self._accumulate_recurrent = self.own(Program("accumulate_recurrent.comp", IMAGE_FLOW=has_image_flow))
        self._accumulate_feedforward = {
            is_stabilised: self.own(create_sampling_program("accumulate_feedforward.comp", STABILISED=is_stabilised))
            for is_stabilised in (False, True)
        }
        self._fade = self.own(Program("fade.comp"))
        self._uniforms = self.own(HistoryUniforms())

    def dilate_depth(self, result: StyleResult) -> None:
        """The part of a stabilised accumulation that does not need the net's output, and so can run a frame earlier."""
        targets = result.targets
        depth_id = targets.sources[result.eye_index].depth_id
        self._dilate_depth.dispatch(
            targets.dilated_depth.size, reads={"depth_id": depth_id}, writes={"dilated_depth": targets.dilated_depth}
        )
        self._occluder_depth.dispatch(
            targets.size,
            reads={"depth_id": depth_id, "dilated_depth": targets.dilated_depth},
            writes={"occluder_depth": targets.occluder_depth},
            slot=result.slot,
        )

    def reproject_history(
        self, history: StereoHistory, provider: MotionProvider, result: StyleResult, now: SceneSnapshot
    ) -> Texture | None:
        """A recurrent net's history input: `history` in the view of `result`. None if there is none to continue."""
        buffers = _find_continuable_buffers(history, result)
        if not buffers:
            return None
        targets = result.targets
        (view,) = result.snapshot.eyes
        previous = buffers[result.eye_index].result
        translation = (view.pose - previous.snapshot.eyes[0].pose)[:3, 3] @ view.pose[:3, :3]
        history_reads = self._upload_view(buffers, provider, result, now)
        self._reproject.dispatch(
            targets.size,
            reads={
                **history_reads,
                "current_colour": targets.fade_target,
                "depth_id": targets.sources[result.eye_index].depth_id,
            },
            writes={"reprojected_history": targets.reprojected_history, **self._uniforms.writes},
            **get_lens_uniforms(result.snapshot),
            eye_translation=translation if previous.eye_index == result.eye_index else (0, 0, 0),
        )
        return targets.reprojected_history

    def accumulate_result(
        self,
        history: StereoHistory,
        provider: MotionProvider,
        result: StyleResult,
        output: Texture,
        now: SceneSnapshot,
        fade: tuple[float, float],
        keys: Sequence[HistoryKey],
    ) -> None:
        """Adds the net's `output` to `history`, which is complete once it has all of `keys`.

        `fade` is the start time and the duration of the cross-fade, in seconds.
        """
        previous = history.get_previous_buffer(result.key)
        image_from_rest = result.snapshot.eyes[0].image_from_space @ result.snapshot.group_transforms
        sequence_index = previous.sequence_index + 1 if previous else 0
        buffer = HistoryBuffer(
            result, image_from_rest, sequence_index, fade if previous and result.is_stabilised else None
        )
        if result.used_history:
            self._accumulate_recurrent_output(buffer, output, bool(_find_continuable_buffers(history, result)))
        else:
            buffers = history.get_stereo_buffers(result.key.kind) if previous else (buffer, buffer)
            history_reads = self._upload_view(buffers, provider, result, now)
            self._accumulate_feedforward_output(buffer, output, previous, history_reads)
        history.add_buffer(buffer, keys)

    def advance_fades(self, history: StereoHistory, time_s: float) -> None:
        """Computes the current colour of each displayed buffer whose cross-fade is in progress."""
        for buffer in history.displayed.values():
            if not buffer.fade or buffer.fade_evaluated_s == time_s:
                continue
            targets = buffer.result.targets
            start_s, duration_s = buffer.fade
            phase = min((time_s - start_s) / duration_s, 1.0) if duration_s else 1.0
            local_mean = targets.local_colour_range if buffer.result.used_history else targets.local_mean
            self._fade.dispatch(
                targets.size,
                reads={
                    "fade_source": targets.fade_source,
                    "fade_target": targets.fade_target,
                    "local_mean": local_mean,
                },
                writes={"current_colour": targets.current_colour},
                slot=buffer.result.slot,
                phase=phase,
            )
            buffer.fade_evaluated_s = time_s
            if phase >= 0.999:
                buffer.fade = None

    def _upload_view(
        self, buffers: StereoBuffers, provider: MotionProvider, result: StyleResult, now: SceneSnapshot
    ) -> Resources:
        motion = provider.evaluate_motion(result.snapshot, [buffer.result.snapshot for buffer in buffers])
        if motion.kind is MotionKind.EQUIRECT_FLOW and not buffers[LEFT].result.is_stabilised:
            motion = NO_MOTION
        eye_positions = _predict_eye_positions(result, now)
        styles = {0: (buffers, buffers)}
        return self._uniforms.upload_view(
            styles, result.eye_index, result.snapshot.eyes[0], result.snapshot, eye_positions, motion
        )

    def _accumulate_recurrent_output(self, buffer: HistoryBuffer, output: Texture, has_history: bool) -> None:
        result = buffer.result
        targets = result.targets
        source_colour = targets.sources[result.eye_index].colour
        self._accumulate_recurrent.dispatch(
            targets.size,
            reads={
                "net_output": output,
                "source_colour": source_colour,
                "reprojected_history": targets.reprojected_history,
                "occluder_depth": targets.occluder_depth,
            },
            writes={"fade_source": targets.fade_source, "fade_target": targets.fade_target},
            slot=result.slot,
            has_history=has_history,
        )
        if not self._has_image_flow:  # a flat video is not sharpened
            self._local_colour_range.dispatch(
                targets.size,
                reads={"fade_target": targets.fade_target},
                writes={"local_colour_range": targets.local_colour_range},
                slot=result.slot,
            )
        buffer.fade = buffer.fade or (0.0, 0.0)  # a fade of zero duration copies the target to the current colour

    def _accumulate_feedforward_output(
        self, buffer: HistoryBuffer, output: Texture, previous: HistoryBuffer | None, history_reads: Resources
    ) -> None:
        result = buffer.result
        targets = result.targets
        source = targets.sources[result.eye_index]
        (view,) = result.snapshot.eyes
        is_fading = buffer.fade is not None
        if result.is_stabilised:
            self._downsample_colour.dispatch(
                targets.local_mean.size,
                reads={"net_output": output},
                writes={"local_mean": targets.local_mean},
                slot=result.slot,
            )
        # From an unchanged view the net gives the same output, which can replace the history everywhere.
        has_view_changed = previous is not None and previous.result.snapshot.eyes[0] is not view
        band_rotation = create_look_pose((0, 0, 0), _BAND_ROTATION_DEG * buffer.sequence_index)
        self._accumulate_feedforward[result.is_stabilised].dispatch(
            targets.size,
            reads={
                **history_reads,
                "net_output": output,
                "source_colour": source.colour,
                "depth_id": source.depth_id,
                "local_mean": targets.local_mean,
            },
            writes={
                "fade_source": targets.fade_source,
                "fade_target": targets.fade_target if is_fading else targets.current_colour,
                "new_occluder_depth": targets.occluder_depth,
                **self._uniforms.writes,
            },
            slot=result.slot,
            has_history=previous is not None,
            is_fading=is_fading,
            **get_lens_uniforms(result.snapshot),
            bands_from_image=band_rotation @ view.get_space_from_image(),
            band_phase=buffer.sequence_index % BAND_GROUP_COUNT / BAND_GROUP_COUNT,
            band_fraction=1 / BAND_GROUP_COUNT if is_fading and has_view_changed else 1,
        )


def _find_continuable_buffers(history: StereoHistory, result: StyleResult) -> StereoBuffers:
    """A left and a right buffer that `result` can continue, which may be the same buffer; or none."""
    buffer_by_eye = {
        buffer.result.eye_index: buffer
        for buffer in history.buffers
        if buffer.result.key.kind is result.key.kind and buffer.result.cache_key == result.cache_key
    }
    if not (buffer_by_eye and result.used_history):
        return ()
    return [buffer_by_eye.get(eye) or buffer_by_eye[1 - eye] for eye in (LEFT, RIGHT)]


def _predict_eye_positions(result: StyleResult, now: SceneSnapshot) -> list[Matrix]:
    """Returns the positions of both eyes when the eye of `result` has reached its predicted view."""
    translation = (result.snapshot.eyes[0].pose - now.eyes[result.eye_index].pose)[:3, 3]
    return [eye.pose[:3, 3] + translation for eye in (now.eyes[0], now.eyes[-1])]
