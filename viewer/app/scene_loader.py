"""Loads other scenes and reloads files while frames continue: reads them on a worker, then uploads them in slices."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from viewer.app.assets import AssetLoader, LoadedAssets
from viewer.app.world import GpuScene, World
from viewer.core.errors import UserError
from viewer.core.resource_scope import ResourceScope
from viewer.core.settings import Settings
from viewer.scene.correction import PlacementEdit
from viewer.scene.files import get_scene_title

log = logging.getLogger(__name__)

_UPLOAD_BUDGET_S = 0.002  # in each frame
_PROGRESS_AFTER_READING = 0.9


class LoadResult(NamedTuple):
    assets: LoadedAssets | None = None  # the world displays these from now on
    has_failed: bool = False  # another scene could not be opened


@dataclass
class _ReadRequest:
    """A requested read. It starts once the running read ends, whose result may be stale and is discarded."""

    dropped_paths: list[str] = field(default_factory=list)
    placement_edits: list[PlacementEdit] = field(default_factory=list)


@dataclass
class _Upload:
    gpu_scene: GpuScene
    future: Future[None]


class SceneLoader(ResourceScope):
    """A load goes from queued to reading to uploading. The current scene is displayed until the upload is complete.

    A new request restarts the first two states. An upload continues until the new read replaces it.
    """

    def __init__(self, settings: Settings, assets: LoadedAssets, world: World) -> None:
        self._world = world
        self._asset_loader = AssetLoader(settings)
        self._read_worker = self.own(ThreadPoolExecutor(1, "stylevr-reload"))
        self._latest_assets = assets  # displayed, or next to be displayed
        self._requested_scene_index: int | None = None
        self._queued_request: _ReadRequest | None = None
        self._read_future: Future[LoadedAssets] | None = None
        self._has_pending_assets = False
        self._upload: _Upload | None = None
        self.on_close(self.cancel_upload)

    @property
    def is_uploading(self) -> bool:
        return self._upload is not None

    def get_progress(self, displayed: LoadedAssets) -> tuple[str, float] | None:
        """The title of another scene that is loading, and the fraction that is done."""
        latest = self._latest_assets
        if not self._asset_loader.progress and self._has_pending_assets and latest.scene_index != displayed.scene_index:
            return get_scene_title(Path(latest.scene_names[latest.scene_index])), _PROGRESS_AFTER_READING
        return self._asset_loader.progress

    def request_reload(self, dropped_paths: Sequence[str] = ()) -> None:
        self._queued_request = self._queued_request or _ReadRequest()
        self._queued_request.dropped_paths += dropped_paths

    def request_placement_edit(self, edit: PlacementEdit) -> None:
        self._queued_request = self._queued_request or _ReadRequest()
        self._queued_request.placement_edits.append(edit)

    def request_scene(self, scene_index: int) -> None:
        if scene_index != self._latest_assets.scene_index or self._requested_scene_index is not None:
            self._requested_scene_index = scene_index
            self.request_reload()

    def advance_loading(self, displayed: LoadedAssets, failed_styles: Collection[Path], wait: bool) -> LoadResult:
        """Call this in every frame. With `wait`, a load is complete on return."""
        if not self._has_pending_assets:
            self._latest_assets = displayed
        if self._queued_request and (wait or not self._read_future or self._read_future.done()):
            self._start_reading(self._queued_request, failed_styles)
        has_failed = False
        if self._read_future and not self._queued_request and (wait or self._read_future.done()):
            self._finish_reading(self._read_future.result())
            has_failed = self._asset_loader.has_scene_error
        if not self._has_pending_assets:
            return LoadResult()
        assets = self._latest_assets
        if assets.scene is not displayed.scene:
            try:
                if not self._advance_upload(assets, wait):
                    return LoadResult(has_failed=has_failed)
            except UserError as error:
                log.warning("Keeping the previous scene. %s", error)
                assets = replace(displayed, styles=assets.styles, added_style_path=assets.added_style_path)
                has_failed = True
        if assets.scene is displayed.scene:
            self._world.assign_styles(assets)
        self._latest_assets = assets
        self._has_pending_assets = False
        return LoadResult(assets, has_failed)

    def cancel_upload(self) -> None:
        """The next `advance_loading` starts it again, at the world's current eye size."""
        if self._upload:
            self._upload.gpu_scene.close()
            self._upload = None

    def _start_reading(self, request: _ReadRequest, failed_styles: Collection[Path]) -> None:
        latest = self._latest_assets
        working_styles = [style for style in latest.styles if style.path not in failed_styles]
        scene_index = latest.scene_index if self._requested_scene_index is None else self._requested_scene_index
        previous = replace(latest, styles=working_styles)
        self._read_future = self._read_worker.submit(
            self._asset_loader.reload_assets, previous, scene_index, request.dropped_paths, request.placement_edits
        )
        self._queued_request = None

    def _finish_reading(self, assets: LoadedAssets) -> None:
        previous = self._latest_assets
        if assets.scene is not previous.scene:
            selection = previous.selection.transfer_to_scene(assets.scene)
            if assets.scene_index != previous.scene_index:
                selection.clear_touched()
            assets = replace(assets, selection=selection)
        self.cancel_upload()
        self._latest_assets = assets
        self._has_pending_assets = True
        self._read_future = None
        self._requested_scene_index = None
        self._asset_loader.progress = None

    def _advance_upload(self, assets: LoadedAssets, wait: bool) -> bool:
        """Returns True once the world displays `assets`."""
        self._world.deactivate_brush()
        if not self._upload:
            self._world.save_canvases()
            self._upload = _start_upload(self._world.create_gpu_scene(assets), wait)
        upload = self._upload
        upload.gpu_scene.gl_tasks.run_pending_tasks(_UPLOAD_BUDGET_S)
        if not upload.future.done():
            return False
        if error := upload.future.exception():
            self.cancel_upload()
            raise error
        self._upload = None
        self._world.set_scene(upload.gpu_scene)
        return True


def _start_upload(gpu_scene: GpuScene, on_this_thread: bool) -> _Upload:
    if not on_this_thread:
        worker = ThreadPoolExecutor(1, "stylevr-upload")
        future = worker.submit(gpu_scene.create_gl_objects)
        worker.shutdown(wait=False)
        return _Upload(gpu_scene, future)
    future = Future[None]()
    try:
        gpu_scene.create_gl_objects()
        future.set_result(None)
    except Exception as error:
        future.set_exception(error)
    return _Upload(gpu_scene, future)
