"""Preview images that show the progress of a training run."""

import io
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torch import Tensor, nn

from train.data.dataset import TrainingSet
from viewer.inference.model import SIDE_MULTIPLE


def render_preview_sheet(
    net: nn.Module, style_image: Image.Image, held_out_set: TrainingSet, device: torch.device
) -> Image.Image:
    """Returns a row of `style_image` and of uncropped held-out images, each above its stylized version."""
    columns = []
    for sample in held_out_set.get_preview_images():
        height, width = (side - side % SIDE_MULTIPLE for side in sample.shape[2:])
        sample = sample[..., :height, :width].to(device)
        with torch.no_grad():
            columns.append(_convert_to_image(torch.cat([sample, net(sample)], 2)))
    height = max(column.height for column in columns)
    columns.insert(0, ImageOps.contain(style_image, (height, height)))
    sheet = Image.new("RGB", (sum(column.width for column in columns), height))
    left = 0
    for column in columns:
        sheet.paste(column, (left, (height - column.height) // 2))
        left += column.width
    return sheet


def _convert_to_image(image: Tensor) -> Image.Image:
    return Image.fromarray(image[0].permute(1, 2, 0).clamp(0, 255).round().byte().cpu().numpy())


def render_loss_plot(history: Sequence[dict[str, float]]) -> bytes:
    """Returns a PNG plot of each weighted loss term against the step."""
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for term in [name for name in history[-1] if name != "step"]:
        axes.plot(
            *zip(*((row["step"], row[term]) for row in history if term in row), strict=True), ".-", ms=2, label=term
        )
    axes.set(xlabel="step", ylabel="weighted loss", yscale="log")
    axes.legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
