"""Selects a net's precision and layout: the fastest variant on this GPU whose output matches the reference."""

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress

import numpy as np
import onnxruntime as ort

from viewer.core.directories import get_state_directory
from viewer.core.errors import UserError
from viewer.core.geometry import Size
from viewer.inference.backends.base import Backend, Variant
from viewer.inference.model import Net, summarise_error
from viewer.inference.session import NetSession

log = logging.getLogger(__name__)

BENCHMARK_SIZE = Size(1024, 1024)  # typical of a headset; fixed, so that timings do not depend on the first run
# Mean absolute error as a fraction of the range. Rounding is far below it; overflow and driver faults far above.
TOLERANCE = 0.01
_OUT_OF_MEMORY_MARKERS = ("out of memory", "failed to allocate", "alloc_failed", "bad_alloc", "bad allocation")


class OutOfDeviceMemory(UserError):
    """A net does not fit in memory at any permitted size."""


def build_session(backend: Backend, net: Net, sizes: Sequence[Size]) -> NetSession:
    """Returns a warmed-up session at the first of `sizes` that fits in memory."""
    path = net.style.path
    variants = list(get_variant_timings_ms(backend, net))
    sizes = [net.fixed_size] if net.fixed_size else sizes
    for size in sizes:
        try:
            session = _build_fastest_accurate_session(backend, net, size, variants)
        except Exception as error:  # ONNX Runtime's errors share no base class
            if not _is_out_of_memory(error):
                raise UserError(
                    f"{path} fails on {backend.name}: {summarise_error(error)}\nTry another --backend."
                ) from error
            log.warning("%s does not fit in memory at %s.", net.style.name, size)
        else:
            if size != sizes[-1] and backend.is_low_on_memory():
                session.close()
                log.warning("%s leaves too little video memory at %s.", net.style.name, size)
                continue
            del session.warmup_output
            return session
    raise OutOfDeviceMemory(
        f"There is too little memory to run {path}.\nLower --style-scale, or pass fewer styles to --style."
    )


def get_variant_timings_ms(backend: Backend, net: Net) -> dict[Variant, float]:
    """Returns each variant's run time, fastest first: infinite if it fails, and 0 if the backend has only one."""
    if len(backend.variants) == 1:
        return {backend.variants[0]: 0.0}
    path = get_state_directory() / "timings" / f"{_compute_cache_key(backend, net)}.json"
    try:
        cached = json.loads(path.read_bytes())
        timings = {variant: float(cached[str(variant)]) for variant in backend.variants}
    except (OSError, ValueError, LookupError, TypeError):
        log.info("Benchmarking the precisions and layouts of %s on this GPU. This is done once.", net.style.name)
        timings, is_cacheable = _measure_variants(backend, net)
        with suppress(OSError):  # then the next start measures again
            if is_cacheable:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps({str(variant): time_ms for variant, time_ms in timings.items()}, indent=1))
    return dict(sorted(timings.items(), key=lambda timing: timing[1]))


def _compute_cache_key(backend: Backend, net: Net) -> str:
    """Hashes everything that affects timing. Weight values are excluded, so the shipped styles share one entry."""
    graph = net.model.graph
    nodes = [(node.op_type, [str(attribute) for attribute in node.attribute]) for node in graph.node]
    shapes = [list(tensor.dims) for tensor in graph.initializer]
    key: tuple[object, ...] = (backend.name, backend.driver_description, ort.__version__, nodes, shapes)
    if net.style.is_training:
        key += ("weights as inputs",)
    return hashlib.sha256(repr(key).encode()).hexdigest()[:20]


def _measure_variants(backend: Backend, net: Net) -> tuple[dict[Variant, float], bool]:
    """Returns (timings in ms, is_cacheable). Timings taken while memory is low are not cacheable."""
    timings = dict.fromkeys(backend.variants, math.inf)
    is_cacheable = True
    for variant in timings:
        if backend.shutdown_requested.is_set():
            raise CancelledError
        try:
            with NetSession(backend, net, net.fixed_size or BENCHMARK_SIZE, variant) as session:
                timings[variant] = session.measure_time_ms()
                is_cacheable &= not backend.is_low_on_memory()
            log.debug("%s in %s: %.2f ms", net.style.name, variant, timings[variant])
        except Exception as error:
            log.debug("%s does not run in %s: %s", net.style.name, variant, error)
            is_cacheable &= not _is_out_of_memory(error)
    return timings, is_cacheable and min(timings.values()) < math.inf


def _build_fastest_accurate_session(backend: Backend, net: Net, size: Size, variants: Sequence[Variant]) -> NetSession:
    reference = NetSession(backend, net, size, backend.variants[0])
    for variant in variants[: variants.index(reference.variant)]:
        try:
            session = NetSession(backend, net, size, variant)
        except Exception as error:
            log.debug("%s does not run in %s: %s", net.style.name, variant, error)
            continue
        difference = np.abs(session.warmup_output - reference.warmup_output).mean()
        log.debug("%s: %s differs from %s by %.2f levels", net.style.name, variant, reference.variant, difference * 255)
        if difference < TOLERANCE:  # NaN fails this too
            return session
    return reference


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(marker in str(error).lower() for marker in _OUT_OF_MEMORY_MARKERS)
