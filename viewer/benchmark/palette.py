"""How close a style brings a scene to its style image's colours, over a full turn."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from viewer.app.assets import LoadedAssets, load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.paths import EYE_HEIGHT_M
from viewer.benchmark.report import Row
from viewer.core.errors import UserError
from viewer.core.frame import ScriptFrame
from viewer.core.geometry import Size, create_look_pose
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.io.images import read_image

_VIEW_COUNT = 8
_MAX_IMAGE_SIZE = 1024, 1024


def measure_palette(settings: Settings, optics: Optics, eye_size: Size | None) -> list[Row]:
    """A distance is the mean absolute difference, in levels, between one view's deciles and the style image's."""
    assets = load_assets(settings)
    unstyled = _compute_view_deciles(replace(settings, start_disabled=True), assets, optics, eye_size)
    rows: list[Row] = []
    for style in tqdm(assets.styles, unit="style"):
        if not style.image_path:
            raise UserError(f"{style.path} has no style image beside it to compare with.")
        expected = _compute_deciles(np.asarray(read_image(style.image_path, _MAX_IMAGE_SIZE).convert("RGB")))
        styled = _compute_view_deciles(settings, replace(assets, styles=[style]), optics, eye_size)
        unstyled_distance = float(np.abs(unstyled - expected).mean())
        styled_distance = float(np.abs(styled - expected).mean())
        rows.append(
            {
                "style": style.name,
                "unstyled distance": unstyled_distance,
                "styled distance": styled_distance,
                "ratio": styled_distance / unstyled_distance,
            }
        )
    return rows


def _compute_deciles(image: NDArray) -> NDArray:
    """Returns the nine deciles of each of red, green and blue."""
    return np.percentile(image.reshape(-1, 3), range(10, 100, 10), axis=0)


def _compute_view_deciles(settings: Settings, assets: LoadedAssets, optics: Optics, eye_size: Size | None) -> NDArray:
    """Returns the left eye's deciles for each of `_VIEW_COUNT` level views from the start."""
    script = [
        ScriptFrame(float(index), create_look_pose((0, EYE_HEIGHT_M, 0), 360 * index / _VIEW_COUNT, 0))
        for index in range(_VIEW_COUNT)
    ]
    display = OffscreenDisplay(optics, eye_size, script)
    deciles = []
    with Viewer(settings, assets) as viewer:
        for frame in display.iter_frames():
            viewer.draw_frame(frame, display)
            deciles.append(_compute_deciles(viewer.images[0].read_colour()))
    return np.array(deciles)
