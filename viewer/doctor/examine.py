"""Runs the checks in order. Each is imported lazily, since the import itself may be what fails."""

import logging
import platform
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from typing import TYPE_CHECKING

from viewer.core.errors import UserError
from viewer.doctor.findings import CheckResult
from viewer.windows import require_redistributable

if TYPE_CHECKING:
    from viewer.doctor.display import DisplayChecker

log = logging.getLogger(__name__)


def run_checks(time_stages: bool) -> Iterator[CheckResult]:
    system_description = (
        f"StyleVR {metadata.version('stylevr')}, Python {platform.python_version()}, {platform.platform()}"
    )
    yield CheckResult("System", True, system_description)
    try:
        require_redistributable()
    except UserError as error:
        yield CheckResult("Visual C++", False, str(error))
        return  # the other checks would crash, or report a misleading cause
    from viewer.doctor.display import DisplayChecker

    with DisplayChecker() as display_checker:
        yield from _run_guarded("OpenGL", display_checker.check_gl)
        yield from _run_guarded("OpenXR", display_checker.check_openxr)
        if display_checker.has_gl:
            yield from _run_guarded("Style", lambda: _check_styling(display_checker, time_stages))


def _check_styling(display_checker: "DisplayChecker", time_stages: bool) -> Iterator[CheckResult]:
    from viewer.doctor.styling import check_compute_stack, check_stylization, measure_stage_times

    yield from check_compute_stack()
    result = check_stylization()
    yield result
    if time_stages and result.passed:
        yield measure_stage_times(display_checker.eye_size)


def _run_guarded(topic: str, check: Callable[[], Iterable[CheckResult]]) -> Iterator[CheckResult]:
    """Converts an exception in `check` into a failed result, so that the remaining checks still run."""
    try:
        yield from check()
    except Exception as error:
        log.debug("The %s check failed", topic, exc_info=True)
        unexpected_message = (
            f"{type(error).__name__}: {error}\nReinstall StyleVR and the GPU's driver; --verbose shows more."
        )
        yield CheckResult(topic, False, str(error) if isinstance(error, UserError) else unexpected_message)
