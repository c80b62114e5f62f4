"""Remembers placement corrections by the scene's content, in one JSON file for each scene."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from viewer.core.errors import UserError
from viewer.io.outputs import Outputs, compute_digest
from viewer.scene.correction import Correction
from viewer.scene.data import Scene
from viewer.scene.identity import Fingerprint, get_fingerprint

log = logging.getLogger(__name__)


class CorrectionStore:
    """With no `directory`, corrections last only for the run."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._recent: list[tuple[Fingerprint, Correction | None]] = []  # of this run, the newest first

    def find_correction(self, scene: Scene, use_saved: bool) -> Correction | None:
        """Returns the correction made in this run or else, with `use_saved`, in an earlier one."""
        for fingerprint, correction in self._recent:
            if fingerprint.is_same_content(get_fingerprint(scene)):
                return correction
        return next((correction for _, correction in self._iter_saved(scene)), None) if use_saved else None

    def set_correction(self, scene: Scene, correction: Correction | None) -> None:
        """If it cannot be saved, it logs a warning and keeps `correction` for the run."""
        fingerprint = get_fingerprint(scene)
        self._recent.insert(0, (fingerprint, correction))
        if not self._directory:
            return
        try:
            paths = [path for path, _ in self._iter_saved(scene)]
            if correction:
                path = (
                    paths.pop(0)
                    if paths
                    else self._directory / f"{compute_digest(fingerprint.to_json().encode())}.json"
                )
                text = json.dumps({"correction": asdict(correction), "fingerprint": fingerprint.to_json()})
                Outputs([path], overwrite=True).write_file(path, text.encode())
            for path in paths:
                path.unlink()
        except (UserError, OSError) as error:
            log.warning("The placement of %s is not saved. %s", scene.name, error)

    def _iter_saved(self, scene: Scene) -> Iterator[tuple[Path, Correction]]:
        for path in sorted(self._directory.glob("*.json")) if self._directory else ():
            try:
                entry = json.loads(path.read_bytes())
                fingerprint = Fingerprint.from_json(entry["fingerprint"])
                correction = Correction(**entry["correction"] | {"up": tuple(entry["correction"]["up"])})
            except (OSError, ValueError, TypeError, LookupError) as error:
                log.warning("Ignoring the saved placement %s, which cannot be read: %s", path, error)
                continue
            if fingerprint.is_same_content(get_fingerprint(scene)):
                yield path, correction
