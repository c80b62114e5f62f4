"""Compares a GPU backend's output with the CPU's before any style runs on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from viewer.core.geometry import Size
from viewer.inference.autotune import build_session, get_variant_timings_ms
from viewer.inference.backends.base import Backend
from viewer.inference.backends.interop import BackendUnusable
from viewer.inference.model import load_net, summarise_error
from viewer.inference.session import NetSession
from viewer.inference.style_files import DEFAULT_STYLE_NAME, SHIPPED_MODELS_DIRECTORY, read_style
from viewer.inference.tensor_layout import TensorFormat

TEST_PATTERN_SIZE = Size(256, 192)
# The tolerance applies to each tile's mean error, so a local fault is not averaged away. float16 is under 1 level.
TILE_PX = 16
TOLERANCE_LEVELS = 8.0

Pixels = NDArray[np.uint8]  # (height, width, RGB or RGBA)


@dataclass(frozen=True)
class BackendSelfTest:
    backend: Backend
    session: NetSession
    pattern: Pixels
    expected: NDArray[np.floating]
    timings_text: str

    def compare_with_reference(self, stylize: Callable[[NetSession, Pixels], Pixels]) -> str:
        """Runs the test pattern through GL with `stylize`. Returns a summary, or raises BackendUnusable."""
        try:
            actual = stylize(self.session, self.pattern)[..., :3]
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise BackendUnusable(
                f"its self-test failed: {summarise_error(error)}\nUpdate the GPU's driver."
            ) from error
        finally:
            self.session.close()
        errors = np.abs(actual - self.expected).reshape(TEST_PATTERN_SIZE.height // TILE_PX, TILE_PX, -1, TILE_PX * 3)
        max_tile_error = errors.mean((1, 3)).max()
        if not max_tile_error < TOLERANCE_LEVELS:
            raise BackendUnusable(
                f"its self-test output is wrong, {max_tile_error:.0f} levels from the CPU's.\nUpdate the GPU's driver."
            )
        configuration = str(self.session.variant)
        if self.session.used_graph_replay:
            configuration += ", as a replayed graph"
        return (
            f"A test pattern from OpenGL through {self.backend.name} ({configuration}) and back "
            f"is within {max_tile_error:.2f} levels of the CPU's.{self.timings_text}"
        )


def prepare_self_test(backend: Backend) -> BackendSelfTest | None:
    """Slow, and needs no GL context. Returns None for the CPU backend, which is the reference."""
    backend.run_smoke_test()
    if not backend.uses_gpu:
        return None
    net = load_net(read_style(SHIPPED_MODELS_DIRECTORY / f"{DEFAULT_STYLE_NAME}.onnx"))
    try:
        session = build_session(backend, net, [TEST_PATTERN_SIZE])
    except Exception as error:
        raise BackendUnusable(f"{str(error).splitlines()[0]}\n{backend.fix_hint}") from error
    pattern = TensorFormat(TEST_PATTERN_SIZE, net.input_layout).create_test_pattern().round()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    cpu_session = ort.InferenceSession(net.model.SerializeToString(), options, ["CPUExecutionProvider"])
    (expected,) = cpu_session.run(None, {cpu_session.get_inputs()[0].name: pattern})
    pattern = pattern[0, :3].transpose(1, 2, 0)
    expected = expected[0, :3].transpose(1, 2, 0)
    timings_text = "".join(
        f"\n{variant}: {time_ms:.2f} ms" for variant, time_ms in get_variant_timings_ms(backend, net).items() if time_ms
    )
    return BackendSelfTest(backend, session, pattern.astype(np.uint8), expected.clip(0, 255), timings_text)
