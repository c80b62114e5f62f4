"""The dab grid, strokes and the canvas file, without GL."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.render.stage import FIRST_OBJECT_ID, create_object, create_quad, create_scene
from viewer.brush.canvas_file import CanvasFile
from viewer.brush.canvas_format import read_canvas
from viewer.brush.dab_grid import GRID_DEFINES, DabGrid
from viewer.brush.strokes import Strokes, StyleReference

SCENE = create_scene(create_object(create_quad()))
EDITS = st.lists(st.sampled_from(["ink", "ink", "mosaic", "", "undo", "clear"]), max_size=12)


def query_dabs(grid, point):
    """Returns the indices of the dabs that the shader would test at the static `point`."""
    dab_indices = set()
    primes = [GRID_DEFINES[f"PRIME_{axis}"] for axis in "XYZW"]
    for level in range(8):
        cell = np.floor(point / (GRID_DEFINES["FINEST_CELL_M"] * GRID_DEFINES["CELL_GROWTH"] ** level)).astype(np.int64)
        link = grid.heads[np.bitwise_xor.reduce(np.append(cell, level) * primes) % len(grid.heads)]
        while link >= grid.first_link:
            dab_indices.add(int(grid.links[link, 0]))
            link = grid.links[link, 1]
    return dab_indices


@given(st.integers(0, 99), st.floats(0.002, 60))
def test_a_query_finds_a_dab_at_each_of_its_points_until_it_is_truncated(seed, radius):
    generator = np.random.default_rng(seed)
    grid = DabGrid()
    directions, offsets = (
        vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in generator.normal(size=(2, 20, 3))
    )
    starts = generator.normal(size=(20, 3)) * 3 * radius
    ends = starts + 2 * radius * directions * generator.random((20, 1))
    grid.add_dabs(np.column_stack([starts, np.full(20, radius), ends, np.zeros((20, 5))]))
    grid.truncate_dabs(12)
    for dab, point in enumerate(starts + (ends - starts) * generator.random((20, 1)) + 0.99 * radius * offsets):
        assert (dab in query_dabs(grid, point)) == (dab < 12)


def apply_edits(strokes, edits):
    for index, name in enumerate(edits):
        if name == "undo":
            strokes.undo_stroke()
        elif name == "clear":
            strokes.clear_strokes()
        else:
            strokes.add_segment(
                StyleReference(name), FIRST_OBJECT_ID, np.array([index, 0, 0]), np.array([index, 0.5, 0]), 0.1
            )
            strokes.end_stroke()


def get_visible_state(strokes):
    grid = strokes.grid
    dabs = grid.dabs[np.unique(grid.links[grid.first_link : grid.link_count, 0])]
    style_names = list(strokes.style_indices)
    rows = [(*dab[:7].round(4).tolist(), style_names[int(dab[7]) // 16]) for dab in dabs]
    return rows, len(strokes.bounding_spheres)


@given(EDITS)
def test_reopening_restores_the_visible_dabs_and_the_undo_history(tmp_path_factory, edits):
    with CanvasFile(path := tmp_path_factory.mktemp("canvas") / "a.canvas") as file:
        apply_edits(strokes := Strokes(SCENE, file), edits)
    with CanvasFile(path) as file:
        reopened = Strokes(SCENE, file)
        assert get_visible_state(reopened) == get_visible_state(strokes)
        for _ in edits:
            apply_edits(reopened, ["undo"])
            apply_edits(strokes, ["undo"])
            assert get_visible_state(reopened) == get_visible_state(strokes)


def test_two_viewers_on_one_file_lose_nothing(tmp_path):
    with CanvasFile(tmp_path / "a.canvas") as first, CanvasFile(tmp_path / "a.canvas") as second:
        for file, edits in ((first, ["ink", "ink", "undo"]), (second, ["mosaic"])):
            apply_edits(Strokes(SCENE, file), edits)
            file.save_pending_rows()
    assert sorted(row.style for row in read_canvas(first.path).dabs) == ["ink"] * 3 + ["mosaic"] * 3
    with CanvasFile(first.path) as file:
        assert Strokes(SCENE, file).grid.dab_count == 6
