"""A fork server that runs `stylevr-view` on the stub libraries, and marks each frame in their call log.

Each line of standard input is a JSON request, `{"options": [...], "environment": {...}, "directory": "..."}`. It runs
in a new process, which writes stdout.txt and stderr.txt in `directory`. The reply is one line with its exit status.
Forking saves the imports, which take most of a run's time.

The stubs' kernels do nothing, so the self-test's output is black; a first option of `--ignore-self-test` accepts that.
FASTEST_VARIANT names the variant that wins the benchmark. If WEIGHTS_IMAGE is an image's path, the style gets new
weights before each frame, and the number of versions uploaded to the GPU so far is printed after it.
"""

import ctypes
import gc
import json
import math
import os
import sys

from tests.live_training.fixtures import write_model_version
from viewer.app.viewer import Viewer
from viewer.cli.view import main
from viewer.inference import autotune, self_test
from viewer.inference.backends import base
from viewer.inference.style_files import refresh_training_state


def run_traced_viewer(options):
    if options[0] == "--ignore-self-test":
        self_test.TOLERANCE_LEVELS = math.inf
        options = options[1:]
    if fastest_variant := os.environ.get("FASTEST_VARIANT"):
        autotune._measure_variants = lambda backend, net: (
            {variant: 1 + (str(variant) != fastest_variant) for variant in backend.variants},
            True,
        )
    base.ort.preload_dlls = lambda directory: None  # it would load the real libraries from their wheels
    log_call = ctypes.CDLL("libstubs.so").log_call
    draw_frame = Viewer.draw_frame
    uploaded_weights = set()

    def draw_marked_frame(viewer, *arguments):
        if (image_path := os.environ.get("WEIGHTS_IMAGE")) and uploaded_weights:
            write_model_version(viewer.style.path, image_path, 10 ** len(uploaded_weights))
            viewer.pipeline.update_weights([refresh_training_state(viewer.style)])
        log_call(b"frame")
        draw_frame(viewer, *arguments)
        log_call(b"end of frame")
        if image_path:
            stylizer = viewer.pipeline._stylizer
            uploaded_weights.update(tensors._uploaded_weights for tensors in stylizer._tensors.values())
            print(len(uploaded_weights))

    Viewer.draw_frame = draw_marked_frame
    return main(options)


gc.freeze()
for line in sys.stdin:
    request = json.loads(line)
    if child_pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), flush=True)
        continue
    os.chdir(request["directory"])
    os.environ.update(request["environment"])
    for stream, name in ((sys.stdout, "stdout.txt"), (sys.stderr, "stderr.txt")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), stream.fileno())
    sys.exit(run_traced_viewer(request["options"]))
