"""Plays head paths with and without the stabiliser, and computes comfort metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from viewer.app.assets import LoadedAssets, load_assets
from viewer.app.viewer import Viewer
from viewer.benchmark.metrics import (
    Correspondences,
    RgbImage,
    ViewGeometry,
    crop_centre,
    find_correspondences,
    measure_edge_width_px,
    measure_outlier_rate,
)
from viewer.benchmark.paths import create_head_script
from viewer.benchmark.report import Row
from viewer.core.geometry import Size
from viewer.core.settings import Settings
from viewer.display.offscreen import OffscreenDisplay
from viewer.display.optics import Optics
from viewer.inference.style_files import Style

# Played before the first measured frame: enough for the initial results to be replaced.
SETTLING_FRAME_COUNT = 40
DRIFT_FRAME_COUNT = 45
_PATH_FRAME_COUNT = SETTLING_FRAME_COUNT + DRIFT_FRAME_COUNT + 1
UNSTYLED = "unstyled"
ORIGINAL = "original"
REFERENCE = "unstabilised"
STABILISED = "stabilised"
_METHOD_COUNT = 3


@dataclass
class _PathBenchmark:
    """One head path. Its geometry is the same for every method, so correspondences are computed once."""

    path_name: str
    frame_count: int
    optics: Optics
    eye_size: Size | None
    objects_only: bool  # excludes the sky from the errors
    stereo: list[list[Correspondences]] = field(default_factory=list)  # by frame, then eye
    temporal: list[list[Correspondences]] = field(default_factory=list)

    def play_path(self, settings: Settings, assets: LoadedAssets) -> Iterator[tuple[str, Viewer]]:
        """Yields (role, viewer) after each measured frame, and after the reference frame of the drift metric."""
        drift_reference_index = SETTLING_FRAME_COUNT + self.frame_count - 1 - DRIFT_FRAME_COUNT
        frame_indices = sorted(
            {drift_reference_index, *range(SETTLING_FRAME_COUNT, SETTLING_FRAME_COUNT + self.frame_count)}
        )
        if settings.stabilise and not settings.start_disabled:
            frame_indices = list(range(frame_indices[0] - SETTLING_FRAME_COUNT, frame_indices[-1] + 1))
        display = OffscreenDisplay(
            self.optics, self.eye_size, [create_head_script(self.path_name, 1, index)[0] for index in frame_indices]
        )
        with Viewer(settings, assets) as viewer:
            for frame_index, frame in zip(frame_indices, display.iter_frames(), strict=True):
                viewer.pipeline.compositor.history_uniforms.is_counting = frame_index >= SETTLING_FRAME_COUNT
                if frame_index == drift_reference_index or frame_index >= SETTLING_FRAME_COUNT:
                    viewer.draw_frame(frame, display)
                else:
                    viewer.advance_frame(frame, display)
                if frame_index == drift_reference_index:
                    yield "drift reference", viewer
                if frame_index >= SETTLING_FRAME_COUNT:
                    yield "measured", viewer

    def compute_correspondences(self, settings: Settings, assets: LoadedAssets) -> None:
        previous_views: list[ViewGeometry] = []
        objects = assets.scene.objects
        previous_s = 0.0
        object_mask = np.array([bool(item.meshes) for item in objects]) if self.objects_only else None
        for role, viewer in self.play_path(replace(settings, start_disabled=True), assets):
            world_from_objects = assets.scene.compute_object_transforms(viewer.snapshot.group_transforms)
            snapshot = viewer.snapshot
            depths_and_ids = [image.read_depth_and_object_ids(assets.scene) for image in viewer.images]
            views = [
                ViewGeometry(1 / depth, object_ids, eye, world_from_objects)
                for (depth, object_ids), eye in zip(depths_and_ids, snapshot.eyes, strict=True)
            ]
            if role == "drift reference":
                reference_views = views
                reference_s = snapshot.time_s
                continue
            self.stereo.append(
                [find_correspondences(views[eye], views[1 - eye], object_mask=object_mask) for eye in (0, 1)]
            )
            self.temporal.append(_match_earlier_views(viewer, views, previous_views, previous_s, object_mask))
            previous_views = views
            previous_s = snapshot.time_s
            if len(self.stereo) == self.frame_count:
                self.drift_correspondences = _match_earlier_views(
                    viewer, views, reference_views, reference_s, object_mask
                )
        self.interior_masks = [view.interior_mask for view in views]

    def measure_method(self, settings: Settings, assets: LoadedAssets) -> tuple[Row, list[float]]:
        """Returns the metrics for one method, and its detail in each frame."""
        stereo: list[tuple[float, float]] = []
        flicker: list[tuple[float, float]] = []
        previous_images: list[RgbImage] = []
        details: list[float] = []
        pixel_counts = np.zeros(2)
        for role, viewer in self.play_path(settings, assets):
            images = [np.ascontiguousarray(image.read_colour()) for image in viewer.images]
            if role == "drift reference":
                reference_images = images
                continue
            stereo_pairs = self.stereo[len(details)]
            temporal_pairs = self.temporal[len(details)]
            stereo += map(Correspondences.compute_errors, stereo_pairs, images, images[::-1])
            flicker += map(Correspondences.compute_errors, temporal_pairs, images, previous_images)
            details.append(float(np.mean(list(map(Correspondences.measure_detail, stereo_pairs, images)))))
            pixel_counts += viewer.pipeline.compositor.history_uniforms.take_counts()
            previous_images = images
            eyes = viewer.snapshot.eyes
        row: Row = {}
        for name, errors in {"stereo error": stereo, "flicker": flicker}.items():
            row[name], row[f"{name} with silhouettes"] = np.mean(errors, axis=0)
        drift_errors = list(map(Correspondences.compute_errors, self.drift_correspondences, images, reference_images))
        row["drift"] = np.mean(drift_errors, axis=0)[1]
        row |= {"detail": np.mean(details), "edge width px": np.mean(list(map(measure_edge_width_px, images)))}
        row["centre edge width px"] = np.mean(
            [measure_edge_width_px(crop_centre(image, eye.fov)) for image, eye in zip(images, eyes, strict=True)]
        )
        row["specks"] = np.mean(list(map(measure_outlier_rate, images, self.interior_masks)))
        row["specks near silhouettes"] = np.mean(
            list(map(measure_outlier_rate, images, np.invert(self.interior_masks)))
        )
        row["filled %"], row["unpainted %"] = 100 * pixel_counts / (2 * self.frame_count * images[0][..., 0].size)
        row["mask %"] = 100 * np.mean([correspondences.coverage for pair in self.stereo for correspondences in pair])
        return row, details

    def measure_standing_detail(self, settings: Settings, assets: LoadedAssets) -> float:
        """Returns the detail of a head that has stood at the path's last pose for as long as the path lasts."""
        last_index = SETTLING_FRAME_COUNT + self.frame_count - 1
        (last_frame,) = create_head_script(self.path_name, 1, last_index)
        script = [
            replace(frame, head=last_frame.head)
            for frame in create_head_script(self.path_name, _PATH_FRAME_COUNT, last_index + 1 - _PATH_FRAME_COUNT)
        ]
        display = OffscreenDisplay(self.optics, self.eye_size, script)
        *frames, measured_frame = display.iter_frames()
        with Viewer(settings, assets) as viewer:
            for frame in frames:
                viewer.advance_frame(frame, display)
            viewer.draw_frame(measured_frame, display)
            images = [np.ascontiguousarray(image.read_colour()) for image in viewer.images]
        return float(np.mean(list(map(Correspondences.measure_detail, self.stereo[-1], images))))


def _match_earlier_views(
    viewer: Viewer,
    views: list[ViewGeometry],
    earlier_views: list[ViewGeometry],
    earlier_s: float,
    object_mask: NDArray | None,
) -> list[Correspondences]:
    """Returns each eye's correspondences with the frame at `earlier_s`, or none if `earlier_views` is empty."""
    moved_points = _read_moved_points(viewer, earlier_s)
    return [
        find_correspondences(view, earlier_view, points, object_mask)
        for view, earlier_view, points in zip(views, earlier_views, moved_points, strict=False)
    ]


def _read_moved_points(viewer: Viewer, time_s: float) -> list[NDArray | None]:
    skinning = viewer.world.source.skinning
    snapshot = viewer.snapshot
    pairs = zip(viewer.images, snapshot.eyes, strict=True)
    return [
        skinning.read_moved_points(image.depth_id, eye, snapshot.time_s, time_s) if skinning else None
        for image, eye in pairs
    ]


def measure_comfort(
    settings: Settings,
    optics: Optics,
    eye_size: Size | None,
    path_names: Sequence[str],
    frame_count: int,
    include_sky: bool = True,
) -> list[Row]:
    """Returns a row per path, style and method. Detail is relative to the same net and input, unstabilised."""
    assets = load_assets(settings)
    rows: list[Row] = []
    cycled_styles = [style for style in assets.styles if style.is_in_cycle]
    with tqdm(total=len(path_names) * (1 + len(cycled_styles) * _METHOD_COUNT), unit="run") as progress:
        for path_name in path_names:
            benchmark = _PathBenchmark(path_name, frame_count, optics, eye_size, not include_sky)
            single_style_assets = assets.select_single_style(assets.styles[0])
            benchmark.compute_correspondences(settings, single_style_assets)
            unstyled_row, _ = benchmark.measure_method(replace(settings, start_disabled=True), single_style_assets)
            rows.append({"path": path_name, "style": "", "method": UNSTYLED, **unstyled_row})
            progress.update()
            for style in cycled_styles:
                details = {}
                for method, variant in _create_method_settings(settings, style).items():
                    row, details[method] = benchmark.measure_method(variant, assets.select_single_style(style))
                    rows.append({"path": path_name, "style": style.name, "method": method, **row})
                    progress.update()
                detail_ratios = np.divide(details[STABILISED], details[REFERENCE])
                largest_step = np.abs(np.diff(details[STABILISED])).max() / np.mean(details[STABILISED])
                rows[-1] |= {
                    "kept %": 100 * detail_ratios.mean(),
                    "least kept %": 100 * detail_ratios.min(),
                    "largest step %": 100 * largest_step,
                }
                if path_name == "walking":
                    standing_detail = benchmark.measure_standing_detail(settings, assets.select_single_style(style))
                    rows[-1]["of standing %"] = 100 * details[STABILISED][-1] / standing_detail
    return rows


def _create_method_settings(settings: Settings, style: Style) -> dict[str, Settings]:
    unstabilised = replace(settings, stabilise=False, cadence=1)
    return {
        ORIGINAL: replace(unstabilised, grain=0.0, shape_cues=0.0, motifs=0.0),
        REFERENCE: replace(
            unstabilised,
            shape_cues=settings.get_shape_cue_strength(settings.stabilise),
            motifs=style.motif_strength if settings.motifs is None else settings.motifs,
        ),
        STABILISED: settings,
    }
