"""Which strokes a scene shows after it is moved, edited or migrated, and after a failed save. No GL."""

import random
import shutil
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.tiny_nets import write_affine_net
from viewer.app.assets import load_assets
from viewer.brush import canvas_file
from viewer.brush.canvas_file import CanvasFile
from viewer.brush.canvas_format import read_canvas, write_rows
from viewer.brush.dab_grid import SKY_RADIUS_M
from viewer.brush.strokes import Strokes, StyleReference
from viewer.core.directories import get_data_directory
from viewer.core.errors import UserError
from viewer.core.settings import Settings
from viewer.inference.style_archive import get_style_id
from viewer.io.outputs import compute_digest
from viewer.scene.data import BUILT_IN_OBJECTS, SKY, Lighting
from viewer.scene.identity import get_fingerprint, transform_points
from viewer.scene.load import load_scene

FIRST_OBJECT = len(BUILT_IN_OBJECTS)
UTM_ORIGIN = (500_000, 120, 5_400_000)


@pytest.fixture(autouse=True)
def _use_private_temporary_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))


@pytest.fixture(autouse=True)
def _skip_ambient_occlusion(monkeypatch):
    """It takes most of the time to load a scene."""
    monkeypatch.setattr("viewer.scene.load.choose_lighting", lambda *_, **__: Lighting())


def write_room(path, width=8.0, origin=(0, 0, 0), seed=0, has_crate=False):
    """An OBJ box whose floor is centred on `origin`. `seed` shuffles its triangles and assigns their materials."""
    mesh = trimesh.creation.box((width, 3, 6)).apply_translation((0, 1.5, 0))
    if has_crate:
        mesh += trimesh.creation.box((1, 1, 1)).apply_translation((2, 0.5, 2))
    generator = np.random.default_rng(seed)
    lines = ["v {:.6f} {:.6f} {:.6f}".format(*vertex) for vertex in mesh.vertices + origin]
    for face in generator.permutation(mesh.faces + 1):
        lines += [f"usemtl material{generator.integers(seed + 1)}", "f {} {} {}".format(*face)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
    return path


@contextmanager
def open_strokes(scene_path, canvas=None, **options):
    """Loads a scene and its strokes as a real-time run does."""
    options = {"start": (0, 0, 0), "styles": ["ink"]} | options
    assets = load_assets(Settings(str(scene_path), canvas=canvas, use_default_canvas=True, **options))
    with CanvasFile(assets.canvas_path) as file:
        yield Strokes(assets.scene, file), assets


def paint_dab(strokes, scene, file_point, style=None):
    point = transform_points(scene.rest_from_file, np.array(file_point, float))
    strokes.add_segment(style or StyleReference("ink"), FIRST_OBJECT, point, point, 0.3)
    strokes.end_stroke()


def list_file_points(strokes, scene, origin=(0, 0, 0)):
    """Returns each visible dab's start point, in file coordinates relative to `origin`."""
    grid = strokes.grid
    dabs = grid.dabs[np.unique(grid.links[grid.first_link : grid.link_count, 0])]
    points = transform_points(np.linalg.inv(scene.rest_from_file), dabs[:, :3].astype(float)) - origin
    return [tuple(point) for point in points.round(2).tolist()]


def paint_room(scene_path, canvas, point=(1, 0, 1)):
    with open_strokes(scene_path, canvas) as (strokes, assets):
        paint_dab(strokes, assets.scene, point)


def read_points(scene_path, canvas=None):
    with open_strokes(scene_path, canvas) as (strokes, assets):
        return list_file_points(strokes, assets.scene)


def write_format_1(path, rows):
    """Each row is a scene name, stroke id, style, point and radius."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"""
            CREATE TABLE dabs (id INTEGER PRIMARY KEY, scene, stroke, style, anchor, x0, y0, z0, radius, x1, y1, z1);
            CREATE INDEX by_stroke ON dabs (stroke);
            PRAGMA application_id = {int.from_bytes(b"StVR")};
            PRAGMA user_version = 1;
        """)
        values = [(name, stroke, style, "", *point, radius, *point) for name, stroke, style, point, radius in rows]
        database.executemany(f"INSERT INTO dabs VALUES (NULL{', ?' * 11})", values)
        database.commit()
    return path


@pytest.mark.parametrize(("seed", "is_default"), [(0, True), (1, True), (2, False)])
def test_no_sequence_of_painting_moving_and_reopening_loses_or_mixes_strokes(tmp_path, seed, is_default):
    generator = random.Random(seed)
    canvas = None if is_default else tmp_path / "all.canvas"
    widths = [8.0, 8.4, 5.0]
    paths = [write_room(tmp_path / f"{index}/textured.obj", width) for index, width in enumerate(widths)]
    origins = [(0, 0, 0)] * 3
    histories = [[[]] for _ in widths]  # the expected visible points after each edit
    for step in range(24):
        index = generator.randrange(3)
        operation = generator.choice(["none", "move", "swap", "export"])
        if operation == "move":
            (tmp_path / f"moved{step}").mkdir()
            paths[index] = paths[index].rename(tmp_path / f"moved{step}" / generator.choice(["textured.obj", "é.obj"]))
        elif operation == "swap":
            paths[index], paths[index - 1] = paths[index - 1], paths[index]
            write_room(paths[index - 1], widths[index - 1], origins[index - 1])
        if operation in ("swap", "export"):
            origins[index] = generator.choice([(0, 0, 0), (3, -1, 7), UTM_ORIGIN])
            write_room(paths[index], widths[index], origins[index], seed=step)
        placement = {
            "start": tuple(np.add(origins[index], (generator.random(), 0, 1))),
            "heading_deg": generator.uniform(-180, 180),
            "scene_scale": generator.choice([0.5, 1, 3]),
            "up": generator.choice("xyz"),
        }
        history = histories[index]
        with open_strokes(paths[index], canvas, **placement) as (strokes, assets):
            assert list_file_points(strokes, assets.scene, origins[index]) == history[-1]
            for edit in generator.choices(["paint", "undo", "clear"], [5, 2, 1], k=2):
                if edit == "paint":
                    point = (step / 10, 0, index)
                    paint_dab(strokes, assets.scene, np.add(point, origins[index]))
                    history.append([*history[-1], point])
                elif edit == "undo" and strokes.undo_stroke():
                    history.pop()
                elif edit == "clear" and history[-1]:
                    strokes.clear_strokes()
                    history.append([])
    assert any(history[-1] for history in histories)


def test_an_edited_scene_keeps_its_strokes_and_a_replacement_does_not(tmp_path, caplog):
    path = write_room(tmp_path / "house.obj")
    paint_room(path, None)
    assert read_points(write_room(path, has_crate=True)) == [(1, 0, 1)]
    assert read_points(shutil.copy(path, tmp_path / "copy.obj")) == [(1, 0, 1)]
    assert read_points(write_room(path, width=8.4)) == []
    assert "holds strokes for another scene: 'copy'" in caplog.text


def test_a_fingerprint_survives_a_change_of_format_and_placement_but_not_a_mirroring(tmp_path):
    mesh = trimesh.load(write_room(tmp_path / "room.obj", has_crate=True), force="mesh").apply_scale(0.2)
    for suffix in ("obj", "glb", "stl"):
        mesh.export(tmp_path / f"model.{suffix}")
    mesh.apply_scale((-1, 1, 1)).export(tmp_path / "mirrored.glb")
    expected = get_fingerprint(load_scene(str(tmp_path / "model.obj"), start=(0, 0, 0)))
    names = ["model.glb", "model.stl", "mirrored.glb"]
    assert [get_fingerprint(load_scene(str(tmp_path / name))).is_same_content(expected) for name in names] == [
        True,
        True,
        False,
    ]


def test_strokes_on_a_renamed_panorama_turn_with_the_heading(tmp_path):
    for name, seed in (("a", 0), ("other", 1)):
        pixels = np.random.default_rng(seed).integers(0, 255, (4, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((256, 128)).save(tmp_path / f"{name}.png")
    forward_point = np.array([0, 0, -SKY_RADIUS_M])
    with open_strokes(tmp_path / "a.png", projection="360") as (strokes, _):
        strokes.add_segment(StyleReference("ink"), SKY, forward_point, forward_point, 10)
    renamed = (tmp_path / "a.png").rename(tmp_path / "b.png")
    with open_strokes(renamed, projection="360", heading_deg=90) as (strokes, _):
        assert strokes.grid.dabs[0, :4] == pytest.approx([SKY_RADIUS_M, 0, 0, 10], abs=1e-3)
    with open_strokes((tmp_path / "other.png").rename(tmp_path / "a.png"), projection="360") as (strokes, _):
        assert strokes.grid.dab_count == 0


def test_sky_strokes_stay_on_the_sky_at_another_scale_and_start(tmp_path):
    path = write_room(tmp_path / "house.obj")
    canvas = write_format_1(tmp_path / "a.canvas", [("house", 1, "ink", (0, SKY_RADIUS_M, 0), 10)])
    forward_point = np.array([0, 0, -SKY_RADIUS_M])
    with open_strokes(path, canvas) as (strokes, _):
        strokes.add_segment(StyleReference("ink"), SKY, forward_point, forward_point, 10)
    with open_strokes(path, canvas, scene_scale=0.1, start=(2, 0, 0)) as (strokes, _):
        assert strokes.grid.dabs[:2, :4] == pytest.approx(
            np.array([[0, SKY_RADIUS_M, 0, 10], [*forward_point, 10]]), abs=3
        )


def test_format_1_strokes_below_the_horizon_land_on_the_generated_ground(tmp_path):
    trimesh.creation.icosphere(1, 0.5).export(tmp_path / "ball.glb")
    canvas = write_format_1(tmp_path / "a.canvas", [("ball", 1, "ink", (0, -90, -120), 15)])
    with open_strokes(tmp_path / "ball.glb", canvas, start=None, heading_deg=0) as (strokes, assets):
        assert assets.scene.has_generated_ground
        assert strokes.grid.dabs[0, :4] == pytest.approx([0, 0, -2.2, 0.27], abs=0.15)


def test_format_1_is_migrated_with_every_row_and_undo_does_not_affect_a_scene_of_the_same_name(tmp_path):
    rows = [("house", 1, "ink", (1, 0, 1), 0.3), ("barn", 2, "ink", (0, 0, 0), 0.3), ("house", 3, "", (2, 0, 1), 0.3)]
    canvas = write_format_1(tmp_path / "a.canvas", rows)
    expected_rows = read_canvas(canvas).dabs
    with open_strokes(write_room(tmp_path / "b/house.obj", width=8.4), canvas) as (strokes, _):
        assert strokes.undo_stroke()
    original = write_room(tmp_path / "a/house.obj")
    assert read_points(original, canvas) == [(1, 0, 1), (2, 0, 1)]
    assert read_points(original.rename(tmp_path / "renamed.obj"), canvas) == [(1, 0, 1), (2, 0, 1)]
    assert read_points(tmp_path / "b/house.obj", canvas) == [(1, 0, 1)]
    assert read_points(write_room(tmp_path / "c/house.obj", origin=(0, 1, 0), width=5), canvas) == []
    assert read_points(write_room(tmp_path / "barn.obj", width=4), canvas) == [(0, 0, 0)]
    assert read_canvas(canvas).dabs == expected_rows


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_format_1_default_canvas_is_found(tmp_path, has_moved):
    path = write_room(tmp_path / "house.obj")
    path_digest = compute_digest(bytes(tmp_path / "elsewhere" if has_moved else path.resolve()))[:8]
    write_format_1(get_data_directory() / f"canvases/house-{path_digest}.canvas", [("house", 1, "ink", (4, 1, 1), 0.3)])
    assert read_points(write_room(tmp_path / "other/house.obj", width=5)) == []
    assert read_points(path) == [(4, 1, 1)]
    assert read_points(path.rename(tmp_path / "renamed.obj")) == [(4, 1, 1)]


def test_format_1_strokes_are_kept_until_a_matching_export_is_loaded(tmp_path, caplog):
    canvas = write_format_1(tmp_path / "a.canvas", [("site", 1, "ink", UTM_ORIGIN, 0.3)])
    assert read_points(write_room(tmp_path / "site.obj"), canvas) == []
    assert "another scene: 'site'" in caplog.text
    with open_strokes(write_room(tmp_path / "site.obj", origin=UTM_ORIGIN), canvas, start=UTM_ORIGIN) as (strokes, _):
        assert strokes.grid.dab_count == 1
    assert read_points(write_room(tmp_path / "site.obj"), canvas) == [(0, 0, 0)]


@pytest.mark.parametrize(
    ("statement", "dab_count", "message"),
    [
        ("UPDATE dabs SET x1 = 9999 WHERE id = 1", 1, "1 dabs that are invalid"),
        ("UPDATE dabs SET radius = 'wide', style = x'00' WHERE id = 1", 1, "1 dabs that are invalid"),
        ("UPDATE dabs SET x0 = 1e999, nx = NULL WHERE id = 1", 1, "1 dabs that are invalid"),
        ("UPDATE dabs SET style_id = '../../styles'", 2, "not installed"),
        ("UPDATE scenes SET fingerprint = '[1'", 0, "another scene"),
        ("DROP TABLE undone", 0, "cannot be used"),
        ("CREATE VIEW extra AS SELECT 1", 0, "is not a canvas"),
        ("PRAGMA user_version = 3", 0, "of version 3"),
        ("PRAGMA application_id = 7", 0, "is not a canvas"),
    ],
)
def test_a_scene_opens_whatever_its_canvas_contains(tmp_path, caplog, statement, dab_count, message):
    path = write_room(tmp_path / "house.obj")
    canvas = tmp_path / "a.canvas"
    for _ in range(2):
        paint_room(path, canvas)
    with closing(sqlite3.connect(canvas, isolation_level=None)) as database:
        database.execute(statement)
    expected_bytes = canvas.read_bytes()
    assert len(read_points(path, canvas)) == dab_count
    assert message in caplog.text
    assert canvas.read_bytes() == expected_bytes


def test_a_corrupt_default_canvas_is_renamed_and_replaced(tmp_path):
    paint_room(path := write_room(tmp_path / "house.obj"), None)
    (canvas,) = (get_data_directory() / "canvases").iterdir()
    canvas.write_bytes(bytes(4096))
    paint_room(path, None, (2, 0, 2))
    assert read_points(path) == [(2, 0, 2)]
    assert sorted(file.suffix for file in canvas.parent.iterdir()) == [".canvas", ".damaged"]


def fail_writes_below(monkeypatch, directory):
    def write_unless_full(path, rows):
        if path.is_relative_to(directory):
            raise UserError("The disk is full.")
        write_rows(path, rows)

    monkeypatch.setattr(canvas_file, "write_rows", write_unless_full)


def test_edits_on_a_full_disk_are_saved_elsewhere_and_merged_once(tmp_path, monkeypatch):
    paint_room(path := write_room(tmp_path / "house.obj"), None)
    with monkeypatch.context() as patch:
        fail_writes_below(patch, get_data_directory())
        with pytest.raises(UserError, match="return at the next start"), open_strokes(path) as (strokes, assets):
            strokes.undo_stroke()
            paint_dab(strokes, assets.scene, (2, 0, 2))
        with pytest.raises(UserError, match="return at the next start"):
            paint_room(path, None, (3, 0, 2))
        assert read_points(path) == [(2, 0, 2), (3, 0, 2)]
    assert read_points(path) == [(2, 0, 2), (3, 0, 2)]
    assert list(tmp_path.iterdir()) == [path]
    assert read_points(path) == [(2, 0, 2), (3, 0, 2)]


def test_strokes_that_no_disk_accepts_are_reported_as_lost(tmp_path, monkeypatch):
    fail_writes_below(monkeypatch, Path(tmp_path.anchor))
    with pytest.raises(UserError, match=r"are lost \(strokes: 1\)"):
        paint_room(write_room(tmp_path / "house.obj"), None)


def test_a_canvas_that_cannot_be_written_is_viewed_without_a_warning(tmp_path, monkeypatch, caplog):
    canvas = write_format_1(tmp_path / "a.canvas", [("house", 1, "ink", (1, 0, 1), 0.3)])
    fail_writes_below(monkeypatch, tmp_path)
    assert read_points(write_room(tmp_path / "house.obj"), canvas) == [(1, 0, 1)]
    assert "saved" not in caplog.text


def test_a_style_learnt_from_an_image_is_found_after_the_image_is_deleted(tmp_path):
    path = write_room(tmp_path / "house.obj")
    Image.new("RGB", (64, 64), "red").save(tmp_path / "wave.png")
    with open_strokes(path, styles=[str(tmp_path / "wave.png")]) as (strokes, assets):
        (expected,) = assets.styles
        expected.path.parent.mkdir(parents=True, exist_ok=True)
        write_affine_net(expected.path, (1, 0, 1))
        strokes.file.archive_style(expected)
        paint_dab(strokes, assets.scene, (1, 0, 1), StyleReference("wave", get_style_id(expected)))
    (tmp_path / "wave.png").unlink()
    with open_strokes(path) as (_, assets):
        restored = assets.styles[-1]
        assert (restored.name, restored.path, restored.is_training) == ("wave", expected.path, False)
