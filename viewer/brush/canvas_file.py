"""Saves brush strokes on a worker thread, and keeps those that their canvas rejects in a recovery file."""

import logging
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from viewer.brush.canvas_format import CanvasData, DabRow, Detail, Row, SceneRow, read_canvas, write_rows
from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.core.resource_scope import ResourceScope
from viewer.inference.style_archive import archive_style
from viewer.inference.style_files import Style
from viewer.io.outputs import compute_digest
from viewer.scene.data import Scene

log = logging.getLogger(__name__)

_RETRY_FRAMES = 180


def list_recovery_paths(path: Path, scene: Scene) -> list[Path]:
    """Where unsaved rows of the canvas at `path` may be, in order of preference. The directories may be on any disk."""
    directories = [get_data_directory() / "recovery"]
    if not scene.is_shipped:
        directories += [scene_path.absolute().parent for scene_path in list(scene.files)[:1]]
    with suppress(OSError):  # raised if no temporary directory is writable
        directories.append(Path(tempfile.gettempdir()))
    return [
        directory / f"stylevr-recovery-{compute_digest(bytes(path.resolve()))[:12]}.canvas" for directory in directories
    ]


def read_with_recovery(path: Path, scene: Scene, detail: Detail) -> CanvasData:
    data = read_canvas(path, detail)
    for recovery_path in list_recovery_paths(path, scene):
        data.add_rows(read_canvas(recovery_path, detail).list_rows())
    return data


class CanvasFile(ResourceScope):
    """Rows that cannot be saved stay queued and are retried. If `path` is None, they last only for the run."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.save_error = ""  # why the last save failed
        self._pending_rows: list[Row] = []
        self._recovered_rows: list[Row] = []  # from `_merged_paths`, which are deleted once these are saved
        self._merged_paths: list[Path] = []
        self._recovery_paths: list[Path] = []
        self._archived_styles: set[Style] = set()
        self._save_job: Future[None] | None = None
        self._submitted_row_count = 0
        self._retry_countdown = 0
        self._worker = self.own(ThreadPoolExecutor(1, "stylevr-canvas"))
        self.on_close(self._flush_rows)

    def read_data(self, scene: Scene) -> CanvasData:
        """The file's rows, followed by those in recovery files and those still queued."""
        self._collect_save_job(wait=True)
        recovery_paths = list_recovery_paths(self.path, scene) if self.path else []
        for recovery_path in recovery_paths:
            if recovery_path not in self._recovery_paths:
                self._recovery_paths.append(recovery_path)
                self._merge_recovery_file(recovery_path)
        data = read_canvas(self.path)
        if data.error:
            log.warning("%s\nThe scene opens with the %d dabs that are readable.", data.error, len(data.dabs))
        data.add_rows(self._recovered_rows + self._pending_rows)
        return data

    def queue_rows(self, rows: list[Row]) -> None:
        self._pending_rows += rows

    def archive_style(self, style: Style) -> None:
        """Keeps a copy of `style`, so that its strokes can be shown without --style."""
        if self.path and style not in self._archived_styles:
            self._archived_styles.add(style)
            self._worker.submit(archive_style, style)

    def save_pending_rows(self) -> None:
        """Call in every frame. Does not block."""
        self._collect_save_job(wait=False)
        self._retry_countdown -= 1
        if self._retry_countdown < 0:
            self._submit_save_job()

    def _merge_recovery_file(self, recovery_path: Path) -> None:
        data = read_canvas(recovery_path)
        if not data.error and data.list_rows():
            log.warning("Merging the unsaved strokes in %s into %s.", recovery_path, self.path)
            self._recovered_rows += data.list_rows()
            self._merged_paths.append(recovery_path)

    def _submit_save_job(self) -> None:
        if self.path and not self._save_job and (self._pending_rows or self._recovered_rows):
            self._submitted_row_count = len(self._pending_rows)
            self._save_job = self._worker.submit(write_rows, self.path, self._recovered_rows + self._pending_rows)

    def _collect_save_job(self, wait: bool) -> None:
        job = self._save_job
        if not job or not (wait or job.done()):
            return
        self._save_job = None
        try:
            job.result()
        except UserError as error:
            self._retry_countdown = _RETRY_FRAMES
            if self._has_unsaved_edits():
                if not self.save_error:
                    log.warning("Brush strokes are not being saved. %s", error)
                self.save_error = str(error)
            return
        del self._pending_rows[: self._submitted_row_count]
        self.save_error = ""
        self._recovered_rows = []
        while self._merged_paths:
            with suppress(OSError):
                self._merged_paths.pop().unlink()

    def _has_unsaved_edits(self) -> bool:
        """Scene rows alone are not edits: viewing a read-only canvas queues them."""
        return any(not isinstance(row, SceneRow) for row in self._pending_rows)

    def _flush_rows(self) -> None:
        self._collect_save_job(wait=True)
        self._submit_save_job()
        self._collect_save_job(wait=True)
        if not (self.path and self._has_unsaved_edits()):
            return
        for recovery_path in self._recovery_paths:
            try:
                write_rows(recovery_path, self._pending_rows)
            except UserError:
                with suppress(OSError):
                    if not recovery_path.stat().st_size:
                        recovery_path.unlink()
            else:
                raise UserError(
                    f"{self.save_error}\nThe unsaved strokes are in {recovery_path}, and return at the next start."
                )
        stroke_count = len({row.stroke for row in self._pending_rows if isinstance(row, DabRow)})
        raise UserError(
            f"{self.save_error}\nNo recovery file could be written either, so the edits since the last save are lost "
            f"(strokes: {stroke_count}). Free some disk space, or name a --canvas on another disk."
        )
