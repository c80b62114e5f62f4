"""Fakes of the training process's cached downloads and clips, and of the models that it writes."""

import os
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import psutil
from PIL import Image

from viewer.inference.colour_transform import build_initial_model
from viewer.live_training.store import STEPS_KEY

BLUES = ((10, 20, 90), (120, 200, 255))
REDS = ((90, 10, 10), (255, 190, 120))


def write_style_image(path, colours=BLUES, **options):
    """Writes diagonal stripes in two `colours`. Returns `path`."""
    Image.fromarray(np.array(colours, np.uint8)[np.add(*np.indices((96, 128))) // 9 % 2]).save(path, **options)
    return path


def write_model_version(model_path, image_path, steps):
    """Replaces `model_path` atomically, as training does, with the starter model in the palette of `image_path`."""
    model = build_initial_model(Image.open(image_path))
    onnx.helper.set_model_props(model, {STEPS_KEY: str(steps)})
    model_path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, model_path.with_name("next"), format="protobuf")
    model_path.with_name("next").replace(model_path)


@contextmanager
def restore_worker_priority():
    """Resets each training process to this process's priority, if permitted. Yields their own niceness, by pid.

    At its own priority it gets a tenth of a core while other tests run.
    """
    niceness_by_pid = {}
    stop_event = threading.Event()
    this_process = psutil.Process()

    def poll_children():
        while sys.platform == "linux" and not stop_event.wait(0.5):
            for child in this_process.children(recursive=True):
                with suppress(psutil.Error):
                    if "train.live.worker" in child.cmdline() and child.nice() > this_process.nice():
                        niceness_by_pid[child.pid] = child.nice()
                        child.nice(this_process.nice())

    thread = threading.Thread(target=poll_children)
    thread.start()
    try:
        yield niceness_by_pid
    finally:
        stop_event.set()
        thread.join()


def reduce_worker_style_statistics(directory, monkeypatch):
    """Makes each training process compute its style targets from a small image, through a module in `directory`."""
    (directory / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'train.live.worker' in sys.orig_argv:\n"
        "    from train.data import style_image\n"
        "    style_image.STYLE_PIXELS = 128**2\n"
        "    style_image.STYLE_CROP_COUNT = 8\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)


def populate_clip_cache():
    from train.data.clip_cache import write_clip_cache
    from train.data.clips import Clip

    clip_images = np.random.default_rng(0).integers(0, 256, (2, 1, 24, 24, 4), np.uint8).repeat(8, 2).repeat(8, 3)
    ones = np.ones((2, 192, 192))
    identity_poses = np.tile(np.eye(4), (2, 1, 1, 1))
    write_clip_cache(
        [
            Clip(images.repeat(2, 0), ones.astype(np.float16), 0 * ones.astype(np.uint8), identity_poses)
            for images in clip_images
        ]
    )


def populate_training_caches():
    """Caches two clips of random blocks and a random loss network, so training renders and downloads nothing."""
    import safetensors.torch

    from tests.train.conftest import create_random_vgg
    from train.live.downloads import get_tensor_cache_path

    populate_clip_cache()
    weights = dict(list(create_random_vgg("vgg16").state_dict().items())[:14])
    safetensors.torch.save_file(weights, get_tensor_cache_path("timm/vgg16.tv_in1k", len(weights)))
