"""Benchmark results as tables and plots."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from viewer.core.errors import UserError

Row = dict[str, Any]


def format_table(rows: Sequence[Row]) -> str:
    """Returns a Markdown table, padded so that its columns align as plain text."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([_format_cell(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def get_plot_format(path: Path) -> str:
    from matplotlib.backend_bases import FigureCanvasBase

    format = path.suffix.lower().removeprefix(".")
    if format not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"{path} has an unsupported extension for --plot. Use .png, .svg or .pdf.")
    return format


def plot_stages(stages_ms: Mapping[str, Mapping[str, float]], title: str, format: str) -> bytes:
    """Returns an encoded bar chart with one bar per method, stacked by stage."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.5 * len(stages_ms)), layout="constrained")
    axes = figure.subplots()
    ends = [0.0] * len(stages_ms)
    for stage in dict.fromkeys(stage for stages in stages_ms.values() for stage in stages):
        lengths = [stages.get(stage, 0.0) for stages in stages_ms.values()]
        bars = axes.barh(list(stages_ms), lengths, left=ends, label=stage)
        ends = [end + length for end, length in zip(ends, lengths, strict=True)]
    axes.bar_label(bars, [f"{end:.3g}" for end in ends], padding=3)
    axes.set(xlabel="mean milliseconds a frame, both eyes", title=title, xlim=(0, 1.1 * max(ends)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=format, dpi=110)
    return buffer.getvalue()
