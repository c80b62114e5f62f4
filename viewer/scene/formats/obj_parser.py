"""Parses OBJ text into arrays. Vertex and face lines are tokenised with numpy, one block of lines at a time."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.scans import has_scanner_comment
from viewer.scene.formats.source import Source
from viewer.scene.formats.text import replace_decimal_commas

BLOCK_LENGTH = 1 << 20  # characters
# The numbers that each vertex statement requires, in the order of a face's `v/vt/vn`.
REQUIRED_COUNTS = {"v": 3, "vt": 1, "vn": 3}
# A backslash at the end of a comment or a name belongs to a Windows path, and does not continue the line.
CONTINUED_LINES = re.compile(r"^[^\S\n]*(?:v[tn]?|[flp])\s(?:[^\n#\\]*+\\[^\S\n]*\n)+", re.MULTILINE)
GEOMETRY_LINE = re.compile(r"^(?:v[tn]?|f)[^\S\n].*", re.MULTILINE)
INDENTATION = re.compile(r"\n[^\S\n]+")
FACE_LINES = re.compile(rb"\nf[ \t][^\n#\\]*+(?:\nf[ \t][^\n#\\]*+)*+")
SPACE, NEWLINE, SLASH = b" \n/"
MAX_INDEX = np.iinfo(np.int32).max


class Part(NamedTuple):
    name: str = ""
    group: str = ""
    material: str = ""


class FaceLayout(NamedTuple):
    corner_count: int
    has_uvs: bool
    has_normals: bool


class Faces(NamedTuple):
    corners: NDArray[np.int32]  # (faces, corners, 3): zero-based position, UV and normal indices; -1 if absent
    part_indices: NDArray[np.intp]


@dataclass(frozen=True)
class ObjData:
    positions: NDArray
    colours: NDArray | None  # NaN for a vertex without a colour
    uvs: NDArray
    normals: NDArray
    faces: dict[FaceLayout, Faces]  # in order of first use
    parts: list[Part]  # those that have faces, in order of first use
    libraries: list[str]
    is_scan: bool


def parse_obj(source: Source) -> ObjData:
    _check_size(source.path)
    text = source.read_text(source.path)
    if "\\" in text:
        text = CONTINUED_LINES.sub(lambda lines: re.sub(r"\\\s*", " ", lines[0]), text)
    parser = _Parser(source)
    start = 0
    while start < len(text):
        end = text.find("\n", start + BLOCK_LENGTH) + 1 or len(text)
        parser.parse_block(text[start:end])
        start = end
    return parser.build_data(has_scanner_comment(text))


def _check_size(path: Path) -> None:
    """Counts the tokens of the face lines without parsing them, so that an oversized file is rejected quickly."""
    size = path.stat().st_size
    limits.check_text_size(size)
    if size <= len("f 1 2 3\n") * limits.MAX_TRIANGLES:  # rarely over the limit, which the parser also checks
        return
    triangle_count = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            faces = b"".join(FACE_LINES.findall(chunk))
            is_blank = np.frombuffer(faces, np.uint8) <= SPACE
            triangle_count += int(np.count_nonzero(is_blank[:-1] > is_blank[1:])) - 3 * faces.count(b"\n")
            limits.check_limit(triangle_count, limits.MAX_TRIANGLES, "triangles or more")


class _Block:
    """Whole lines of text, classified by keyword."""

    def __init__(self, text: str) -> None:
        text = INDENTATION.sub("\n", f"\n{text}\n")
        if not text.isascii():  # such as no-break spaces between numbers
            text = GEOMETRY_LINE.sub(lambda line: " ".join(line[0].split()), text)
        self._data = text.encode(errors="replace")
        self._bytes = np.frombuffer(self._data, np.uint8)[1:]
        self._ends = np.flatnonzero(self._bytes == NEWLINE) + 1
        self._lengths = np.diff(self._ends, prepend=0)
        self._starts = self._ends - self._lengths
        prefix = [self._bytes.take(self._starts + column, mode="clip") for column in range(3)]
        self.line_masks: dict[str, NDArray[np.bool_]] = {}
        for keyword in (*REQUIRED_COUNTS, "f"):
            matches = [column == byte for column, byte in zip(prefix, keyword.encode(), strict=False)]
            self.line_masks[keyword] = np.all([*matches, prefix[len(keyword)] <= SPACE], axis=0)
        is_ignored = (prefix[0] == ord("#")) | (prefix[0] == NEWLINE)
        self.other_line_indices = np.flatnonzero(~np.any([is_ignored, *self.line_masks.values()], axis=0))

    def get_line(self, index: int) -> str:
        return self._data[self._starts[index] + 1 : self._ends[index]].decode()

    def extract_arguments(self, keyword: str) -> bytes:
        """Returns the lines of `keyword` without comments, and with spaces in place of the keyword."""
        mask = self.line_masks[keyword]
        selected = self._bytes[np.repeat(mask, self._lengths)]
        starts = np.cumsum(self._lengths[mask]) - self._lengths[mask]
        for column in range(len(keyword)):
            selected[starts + column] = SPACE
        arguments = selected.tobytes()
        return re.sub(rb"#.*", b"", arguments) if b"#" in arguments else arguments

    def quote_line(self, keyword: str, is_invalid: NDArray[np.bool_]) -> str:
        """Formats the first line of `keyword` for which `is_invalid` is set, for an error message."""
        return f"`{self.get_line(np.flatnonzero(self.line_masks[keyword])[is_invalid.argmax()]):.60}`"


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._vertices: dict[str, list[NDArray]] = {keyword: [] for keyword in REQUIRED_COUNTS}
        self._faces: dict[FaceLayout, list[Faces]] = defaultdict(list)
        self._part = Part()
        self._part_indices: dict[Part, int] = {}
        self._libraries: list[str] = []
        self._triangle_count = 0

    def parse_block(self, text: str) -> None:
        block = _Block(text)
        previous_counts = [sum(map(len, arrays)) for arrays in self._vertices.values()]
        for keyword, arrays in self._vertices.items():
            if block.line_masks[keyword].any():
                arrays.append(_parse_vertices(block, keyword))
        part_indices = self._assign_parts(block)
        if len(part_indices):
            self._parse_faces(block, part_indices, previous_counts)

    def build_data(self, is_scan: bool) -> ObjData:
        rows, uvs, normals = (np.concatenate(arrays or [np.empty((0, 6))]) for arrays in self._vertices.values())
        colours = None if np.isnan(rows[:, 3:]).all() else rows[:, 3:]
        faces = {
            layout: Faces(*(np.concatenate(arrays) for arrays in zip(*blocks, strict=True)))
            for layout, blocks in self._faces.items()
        }
        return ObjData(
            rows[:, :3].copy(), colours, uvs, normals, faces, list(self._part_indices), self._libraries, is_scan
        )

    def _assign_parts(self, block: _Block) -> NDArray[np.intp]:
        """Applies the statements other than vertices and faces. Returns the part index of each face in `block`."""
        face_lines = np.flatnonzero(block.line_masks["f"])
        parts = [self._part]
        for line_index in block.other_line_indices.tolist():
            self._apply_statement(block.get_line(line_index))
            parts.append(self._part)
        face_counts = np.diff(np.searchsorted(face_lines, block.other_line_indices), prepend=0, append=len(face_lines))
        index_by_part = self._part_indices
        indices = [
            index_by_part.setdefault(parts[run], len(index_by_part)) for run in np.flatnonzero(face_counts).tolist()
        ]
        limits.check_limit(len(index_by_part), limits.MAX_OBJECTS, "objects or more")
        return np.repeat(np.array(indices, np.intp), face_counts[face_counts > 0])

    def _apply_statement(self, line: str) -> None:
        keyword, *_ = line.partition("#")[0].split(maxsplit=1) or [""]
        value = line.strip()[len(keyword) :].strip()
        if keyword == "mtllib":
            self._libraries.append(value)
        elif keyword == "usemtl":
            self._part = self._part._replace(material=value)
        elif keyword == "o":
            self._part = self._part._replace(name=value, group="")
        elif keyword == "g":
            self._part = self._part._replace(group=value)
        elif keyword in ("l", "p", "curv"):
            self._source.ignored_features.add("points and lines")
        elif keyword == "surf":
            raise UserError("it has free-form (NURBS) surfaces. Export them as polygons.")

    def _parse_faces(self, block: _Block, part_indices: NDArray, previous_counts: list[int]) -> None:
        """`previous_counts` are the numbers of `v`, `vt` and `vn` statements before `block`."""
        corners, corner_counts = _parse_corners(block)
        self._triangle_count += len(corners) - 2 * len(corner_counts)
        limits.check_limit(self._triangle_count, limits.MAX_TRIANGLES, "triangles or more")
        first_corners = np.cumsum(corner_counts) - corner_counts
        layout_keys = 4 * corner_counts
        for column, bit in ((1, 2), (2, 1)):
            is_present = corners[:, column] != 0
            if not np.array_equal(is_present, is_present[first_corners].repeat(corner_counts)):
                raise InvalidSceneFile("a face has corners with different `v/vt/vn` layouts")
            layout_keys[is_present[first_corners]] += bit
        if corners.min() < 0:  # relative to the vertices that precede the face
            for column, keyword in enumerate(REQUIRED_COUNTS):
                counts = previous_counts[column] + np.cumsum(block.line_masks[keyword])[block.line_masks["f"]]
                is_relative = corners[:, column] < 0
                corners[is_relative, column] += counts.repeat(corner_counts)[is_relative] + 1
        zero_based = corners.clip(0, MAX_INDEX, out=corners).astype(np.int32) - 1
        keys, first_faces = np.unique(layout_keys, return_index=True)
        for key in keys[np.argsort(first_faces)].tolist():
            layout = FaceLayout(key // 4, bool(key & 2), bool(key & 1))
            mask = layout_keys == key
            selected = zero_based if len(keys) == 1 else zero_based[mask.repeat(corner_counts)]
            self._faces[layout].append(Faces(selected.reshape(-1, layout.corner_count, 3), part_indices[mask]))


def _parse_vertices(block: _Block, keyword: str) -> NDArray:
    """Returns a row for each line of `keyword`: (x, y, z, r, g, b), (u, v) or (x, y, z)."""
    arguments = block.extract_arguments(keyword)
    if b"," in arguments:
        arguments = replace_decimal_commas(arguments.decode()).encode()
    token_starts, line_ends = _find_tokens(arguments)
    counts = np.diff(np.searchsorted(token_starts, line_ends), prepend=0)
    is_invalid = counts < REQUIRED_COUNTS[keyword]
    if b"," in arguments:
        is_invalid[np.searchsorted(line_ends, arguments.index(b","))] = True
    if is_invalid.any():
        line = block.quote_line(keyword, is_invalid)
        raise InvalidSceneFile(f"{line} needs {REQUIRED_COUNTS[keyword]} numbers separated by spaces, such as 0.5")
    numbers = _parse_numbers(arguments, np.float64, len(token_starts))
    width = {"v": 6, "vt": 2, "vn": 3}[keyword]
    rows = numbers.take((np.cumsum(counts) - counts)[:, None] + np.arange(width), mode="clip")
    if keyword == "v":
        rows[counts < width, 3:] = np.nan
    elif keyword == "vt":
        rows[counts < width, 1] = 0
    return rows


def _parse_corners(block: _Block) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Returns the `v/vt/vn` indices of each corner as written, with 0 if absent, and each face's corner count."""
    arguments = block.extract_arguments("f")
    if b"//" in arguments:
        arguments = arguments.replace(b"//", b"/0/")
    field_text = arguments.replace(b"/", b" ")
    field_starts, line_ends = _find_tokens(field_text)
    first_fields = np.flatnonzero(np.frombuffer(arguments, np.uint8)[field_starts - 1] != SLASH)
    corner_counts = np.diff(np.searchsorted(field_starts[first_fields], line_ends), prepend=0)
    if corner_counts.min() < 3:
        raise InvalidSceneFile(f"the face {block.quote_line('f', corner_counts < 3)} has fewer than three corners")
    numbers = _parse_numbers(field_text, np.int64, len(field_starts))
    field_counts = np.diff(first_fields, append=len(numbers))
    corners = np.zeros((len(first_fields), 3), np.int64)
    if field_counts.min() == (field_count := field_counts.max()) <= 3:
        corners[:, :field_count] = numbers.reshape(-1, field_count)
        return corners, corner_counts
    for column in range(min(3, field_count)):
        corners[:, column] = np.where(field_counts > column, numbers.take(first_fields + column, mode="clip"), 0)
    return corners, corner_counts


def _find_tokens(text: bytes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the offsets at which tokens start and lines end. `text` starts with a space."""
    characters = np.frombuffer(text, np.uint8)
    is_blank = characters <= SPACE
    return np.flatnonzero(is_blank[:-1] > is_blank[1:]) + 1, np.flatnonzero(characters == NEWLINE)


def _parse_numbers(text: bytes, dtype: type[np.number], expected_count: int) -> NDArray:
    try:
        numbers = np.fromstring(text, dtype, sep=" ")
    except ValueError:
        numbers = None
    if numbers is None or len(numbers) != expected_count:  # numpy before 2.3 stops at an invalid token
        raise InvalidSceneFile("a vertex or a face has a non-numeric value")
    return numbers
