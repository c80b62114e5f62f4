"""Stylizes one view, in steps that can be spread over several frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from viewer.core.frame import SceneSnapshot
from viewer.gl.objects import Texture
from viewer.gl.timers import Timer
from viewer.inference.session import NetSession
from viewer.render.view_source import ViewSource
from viewer.stylize.motif_pass import MotifPass, Motifs
from viewer.stylize.scale_pass import ScalePassOptions
from viewer.stylize.stabiliser import Stabiliser
from viewer.stylize.stylizer import Stylizer
from viewer.stylize.targets import StyleResult

_FIRST_SLICE_FRACTION = 0.75  # the second slice has fewer rows, since its step also runs the scale pass and the net


@dataclass(frozen=True)
class JobContext:
    """The passes that every job shares."""

    stylizer: Stylizer
    stabiliser: Stabiliser
    motif_pass: MotifPass
    timer: Timer


@dataclass(eq=False)
class StylizeJob:
    """Step 1 draws the source and writes the net's input. Each later step runs one stage of the net.

    If the source `draws_in_slices`, step 2 completes it and writes the input.
    """

    owner: object  # the key by which `JobQueue.cancel_jobs` finds it
    source: ViewSource
    result: StyleResult
    session: NetSession
    options: ScalePassOptions
    start_time_s: float
    display_duration_s: float  # how long the result is expected to be displayed; 0 if it will be discarded
    reproject_history: Callable[[StyleResult, SceneSnapshot], Texture | None]  # called once the source is drawn
    on_complete: Callable[["StylizeJob", Texture], None]  # called with the net's output
    motifs: Motifs | None = None
    _progress: float = 0.0
    _completed_step_count: int = 0

    def run_steps(self, work_fraction: float, wait: bool, now: SceneSnapshot, context: JobContext) -> Texture | None:
        """Runs `work_fraction` of the job unless inference is in progress. Returns the output after the last step."""
        stylizer = context.stylizer
        if not stylizer.finish_inference(wait):
            return None
        step_count = self.session.stage_count + 1
        first_step = self._completed_step_count
        self._progress += work_fraction
        end_step = min(math.ceil(self._progress * step_count - 1e-6), step_count)
        self._completed_step_count = end_step
        row_fractions = (0, _FIRST_SLICE_FRACTION, 1) if self.source.draws_in_slices else (0, 1)
        bounds = row_fractions[first_step : end_step + 1]
        if len(bounds) > 1:
            self._draw_source(bounds[0], bounds[-1], context)
            context.timer.end_stage("canvas")
            if bounds[-1] == 1:
                self._write_input_tensor(now, context)
        if first_step < min(3, step_count) <= end_step and self.display_duration_s and self.result.is_stabilised:
            context.stabiliser.dilate_depth(self.result)
            context.timer.end_stage("survey")
        if stages := range(max(first_step - 1, 0), end_step - 1):
            stylizer.start_inference(self.session, stages)
            if not stylizer.finish_inference(wait):
                return None
            context.timer.end_stage("net")
        if end_step < step_count:
            return None
        output = stylizer.run_unscale_pass(self.session)
        if self.motifs:
            result = self.result
            image = result.targets.sources[result.eye_index]
            output = context.motif_pass.grade_output(
                self.motifs, image, output, result.snapshot, result.targets.motif_targets
            )
        context.timer.end_stage("unscale")
        return output

    def _draw_source(self, start_fraction: float, stop_fraction: float, context: JobContext) -> None:
        result = self.result
        targets = result.targets
        image = targets.sources[result.eye_index]
        height = targets.samples.size.height
        if rows := range(int(start_fraction * height), int(stop_fraction * height)):
            self.source.draw_view(result.snapshot, result.key, rows, targets.samples, targets.planar_source or image)
        if targets.planar_source and stop_fraction == 1:
            context.stylizer.warp_source(targets.planar_source, image, result.snapshot)

    def _write_input_tensor(self, now: SceneSnapshot, context: JobContext) -> None:
        result = self.result
        history = self.reproject_history(result, now)
        if result.used_history:
            context.timer.end_stage("recall")
        motion = self.source.evaluate_motion(result.snapshot)
        image = result.targets.sources[result.eye_index]
        if self.motifs:
            image, history = context.motif_pass.guide_input(
                self.motifs, image, history, result.snapshot, result.targets.motif_targets
            )
        context.stylizer.run_scale_pass(self.session, image, result.snapshot, motion, self.options, history)
        context.timer.end_stage("scale")
