"""`stylevr-doctor`: checks everything that the viewer needs, and prints a fix for each failure."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from viewer.cli.reporting import run_command
from viewer.doctor.examine import run_checks
from viewer.doctor.report import Report

log = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="stylevr-doctor",
        description="Checks OpenGL, the OpenXR runtime, the headset and the GPU, then stylizes one frame and times it.",
    )
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help="also time each stage, and save the results as text for a bug report",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    return run_command(parser, _run_doctor, argv, check=False)  # `run_checks` includes the redistributable check


def _run_doctor(arguments: argparse.Namespace) -> int:
    report = arguments.report and Report(arguments.report, arguments.overwrite)
    failure_count = 0
    for result in run_checks(time_stages=bool(report)):
        print(result, flush=True)
        log.debug("%s", result)
        if not result.passed:
            failure_count += 1
        if report:
            report.add_result(result)
    summary = f"{failure_count} to fix." if failure_count else "Ready for VR."
    print(f"\n{summary}")
    if report:
        report.write_summary(summary)
        log.info("Wrote %s. It contains no user name or home path.", arguments.report)
    return int(failure_count > 0)
