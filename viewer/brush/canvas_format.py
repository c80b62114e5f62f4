"""Reads and writes a canvas: an SQLite database, so every save is atomic. docs/painting.md specifies the format."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from viewer.core.errors import UserError
from viewer.io.outputs import translate_write_errors

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"StVR")


class DabRow(NamedTuple):
    """A row of `dabs`. The fields with defaults are NULL in rows written by format 1."""

    scene: str  # a scene key
    stroke: int
    style: str | None  # empty for the eraser; None for a clear
    anchor: str
    x0: float
    y0: float
    z0: float
    radius: float
    x1: float
    y1: float
    z1: float
    style_id: str | None = None
    surface: Literal["mesh", "sky"] | None = None
    nx: float | None = None
    ny: float | None = None
    nz: float | None = None


class SceneRow(NamedTuple):
    """A row of `scenes`: a scene with this fingerprint shows the dabs of this key, translated by the offset."""

    scene: str
    name: str
    path_digest: str
    fingerprint: str
    offset_x: float
    offset_y: float
    offset_z: float


class UndoRow(NamedTuple):
    """A row of `undone`. Format 1 rows may belong to another scene of the same name, so undo only hides them."""

    scene: str
    stroke: int


Row = DabRow | SceneRow | UndoRow
_TABLES: dict[type[Row], str] = {SceneRow: "scenes", UndoRow: "undone", DabRow: "dabs"}
_FORMAT_1_COLUMNS = [name for name in DabRow._fields if name not in DabRow._field_defaults]
# Entry n upgrades format n to n + 1. Format 0 is an empty file.
_MIGRATIONS = [
    [
        f"CREATE TABLE dabs (id INTEGER PRIMARY KEY, {', '.join(_FORMAT_1_COLUMNS)})",
        "CREATE INDEX by_stroke ON dabs (stroke)",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ],
    [
        *(f"ALTER TABLE dabs ADD COLUMN {name}" for name in DabRow._field_defaults),
        f"CREATE TABLE scenes ({', '.join(SceneRow._fields)}, UNIQUE (scene, path_digest, fingerprint))",
        f"CREATE TABLE undone ({', '.join(UndoRow._fields)}, UNIQUE (scene, stroke))",
    ],
]
Detail = Literal["scenes", "strokes", "dabs"]  # no dabs; the first dab of each stroke; every dab
_DAB_FILTERS: dict[Detail, str] = {
    "scenes": "WHERE 0",
    "strokes": "WHERE id IN (SELECT min(id) FROM dabs GROUP BY stroke)",
    "dabs": "",
}


class InvalidCanvas(UserError):
    """The file is corrupt, or is not a canvas."""


@dataclass
class CanvasData:
    scenes: list[SceneRow] = field(default_factory=list)
    undone: list[UndoRow] = field(default_factory=list)
    dabs: list[DabRow] = field(default_factory=list)
    error: UserError | None = None  # why reading stopped early

    def add_rows(self, rows: list[Row]) -> None:
        for row in rows:
            getattr(self, _TABLES[type(row)]).append(row)

    def list_rows(self) -> list[Row]:
        return [*self.scenes, *self.dabs, *self.undone]


def read_canvas(path: Path | None, detail: Detail = "dabs") -> CanvasData:
    """Returns every row that is readable. Never raises for the file's content, and never migrates it."""
    data = CanvasData()
    try:
        if path and path.is_file():
            with _open_database(path) as database:
                database.execute("BEGIN")
                _read_tables(database, _get_version(database, path), detail, data)
    except UserError as error:
        data.error = error
    except OSError as error:
        data.error = UserError(f"The canvas {path} cannot be read: {error.strerror}.")
    return data


def write_rows(path: Path, rows: list[Row]) -> None:
    """Creates or migrates the canvas and adds `rows`, in one transaction. Raises UserError on failure."""
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _open_database(path) as database:
        _get_version(database, path)  # before the write lock, which would initialise a one-byte file
        database.execute("BEGIN IMMEDIATE")
        for statements in _MIGRATIONS[_get_version(database, path) :]:
            for statement in [*statements, f"PRAGMA user_version = {FORMAT_VERSION}"]:
                database.execute(statement)
        for row_type, table in _TABLES.items():
            placeholders = ", ".join("?" * len(row_type._fields))
            statement = f"INSERT OR IGNORE INTO {table} ({', '.join(row_type._fields)}) VALUES ({placeholders})"
            database.executemany(statement, [row for row in rows if isinstance(row, row_type)])
        undone_strokes = [(row.stroke,) for row in rows if isinstance(row, UndoRow)]
        database.executemany("DELETE FROM dabs WHERE stroke = ? AND surface IS NOT NULL", undone_strokes)
        database.execute("COMMIT")


def _read_tables(database: sqlite3.Connection, version: int, detail: Detail, data: CanvasData) -> None:
    if version >= 2:
        for row_type in (SceneRow, UndoRow):
            query = f"SELECT {', '.join(row_type._fields)} FROM {_TABLES[row_type]} ORDER BY rowid"
            data.add_rows([row_type(*values) for values in database.execute(query)])
    if version >= 1:
        columns = DabRow._fields if version >= 2 else _FORMAT_1_COLUMNS
        for values in database.execute(f"SELECT {', '.join(columns)} FROM dabs {_DAB_FILTERS[detail]} ORDER BY id"):
            data.dabs.append(DabRow(*values))  # one at a time, to keep the rows before a corrupt page


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path.absolute(), isolation_level=None)) as database:
            database.text_factory = partial(bytes.decode, errors="replace")
            yield database
    except (sqlite3.Error, UnicodeError) as error:
        error_type = UserError if isinstance(error, sqlite3.OperationalError) else InvalidCanvas
        raise error_type(f"The canvas {path} cannot be used: {error}.") from error


def _get_version(database: sqlite3.Connection, path: Path) -> int:
    """Returns 0 for an empty file. Raises UserError unless the file is a canvas in a supported format."""
    (application_id,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if application_id != _APPLICATION_ID and not path.stat().st_size:
        return 0
    # A view or a trigger could run an unbounded query.
    has_code = database.execute("SELECT 1 FROM sqlite_master WHERE type NOT IN ('table', 'index')").fetchone()
    if application_id != _APPLICATION_ID or version < 1 or has_code:
        raise InvalidCanvas(f"{path} is not a canvas.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} is a canvas of version {version}, and this StyleVR reads {FORMAT_VERSION}. Update it.")
    return int(version)
