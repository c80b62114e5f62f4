"""`python -m tests.monado.swaps OPTIONS` runs `stylevr-view`, and prints a line for each frame that swaps weights.

The line gives the median time of those frames as a multiple of two other medians: that of all styled frames, and that
of frames that start inference with unchanged weights. Time spent waiting for the display is excluded.
"""

import math
import sys
import time
from collections import defaultdict
from statistics import median

from OpenGL import GL

from viewer.app.viewer import Viewer
from viewer.cli.view import main
from viewer.stylize import stylizer

draw_frame = Viewer.draw_frame
upload_weights = stylizer._SharedTensors.upload_weights
times_s = defaultdict(list)
frame_categories = set()


def record_weight_upload(tensors, weights):
    frame_categories.add("unchanged" if tensors._uploaded_weights in (None, weights) else "swap")
    upload_weights(tensors, weights)


def time_frame(viewer, *arguments):
    start_s = time.perf_counter()
    is_styled = viewer.pipeline.has_history
    frame_categories.clear()
    draw_frame(viewer, *arguments)
    GL.glFinish()
    if not is_styled:
        return
    for category in ("all", *frame_categories):
        times_s[category].append(time.perf_counter() - start_s)
    if "swap" in frame_categories:
        # At a low frame rate every job may take new weights.
        swap_s, all_s, unchanged_s = (median(times_s[name] or [math.nan]) for name in ("swap", "all", "unchanged"))
        print(
            f"Swap: {swap_s / all_s:.2f}x all, {swap_s / unchanged_s:.2f}x unchanged; "
            f"worst {max(times_s['swap']) / all_s:.2f}x all; torch: {'torch' in sys.modules}",
            flush=True,
        )


Viewer.draw_frame = time_frame
stylizer._SharedTensors.upload_weights = record_weight_upload
sys.exit(main())
