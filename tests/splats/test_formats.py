"""Every splat format gives the splats that were written, and a damaged file gives a message."""

import gzip
import io
import json
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import KDTree

from tests.splats import generated_scans as scans
from tests.splats.generated_scans import read_splats
from tests.splats.reference_rasteriser import compute_covariances
from viewer.core.errors import UserError
from viewer.scene.files import find_dropped_scenes, find_scenes, get_scene_title
from viewer.scene.formats import limits
from viewer.scene.load import load_scene
from viewer.scene.splats.data import concatenate_splats

SPLATS = scans.create_random_splats(300)


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def assert_same_splats(actual, expected, matrix=None):
    """Allows for 8-bit quantisation. `matrix` is the transform that `actual` should have."""
    matrix = np.eye(4) if matrix is None else matrix
    linear = matrix[:3, :3]
    np.testing.assert_allclose(actual.positions, expected.positions @ linear.T + matrix[:3, 3], atol=2e-3)
    np.testing.assert_allclose(actual.colours, expected.colours, atol=0.01)
    np.testing.assert_allclose(actual.opacities, expected.opacities, atol=0.01)
    covariances = linear @ compute_covariances(expected) @ linear.T
    errors = np.linalg.norm(compute_covariances(actual) - covariances, axis=(1, 2))
    assert np.percentile(errors / np.linalg.norm(covariances, axis=(1, 2)), 95) < 0.08


@pytest.mark.parametrize("name", scans.ENCODERS)
def test_format_round_trips(tmp_path, name):
    assert_same_splats(read_splats(tmp_path / name, scans.ENCODERS[name](SPLATS)), SPLATS)


@pytest.mark.parametrize("name", scans.ENCODERS)
def test_truncated_file_is_refused_with_a_message(tmp_path, name):
    content = scans.ENCODERS[name](SPLATS)
    for size in (7, 41, len(content) // 2 + 1, len(content) - 31):
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(UserError, match=r"Cannot load .*damaged"):
            load_scene(str(tmp_path / name))


@given(name=st.sampled_from(list(scans.ENCODERS)), seed=st.integers(0, 10**6))
def test_corrupted_file_loads_finite_splats_or_is_refused(tmp_path_factory, name, seed):
    rng = np.random.default_rng(seed)
    content = np.frombuffer(scans.ENCODERS[name](SPLATS.select_rows(np.arange(12))), np.uint8).copy()
    content[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content)
    try:
        scene = load_scene(str(path))
    except UserError as error:
        assert str(error).startswith(f"Cannot load {path}: ")
    else:
        assert np.isfinite(scene.splat_scan.splats.positions).all()
        assert all(np.isfinite(mesh.positions).all() for item in scene.objects for mesh in item.meshes)


@given(st.lists(st.floats(0.2, 3) | st.floats(-3, -0.2), min_size=3, max_size=3), st.booleans())
def test_gltf_node_transform_applies_to_the_covariances(tmp_path_factory, scale, is_uniform):
    scale = np.copysign(scale[0], scale) if is_uniform else np.array(scale)
    matrix = np.array([[0.6, 0, 0.8, 1], [0, 1, 0, 2], [-0.8, 0, 0.6, 3], [0, 0, 0, 1]]) * [*scale, 1]
    content = scans.encode_glb(SPLATS, {"matrix": matrix.T.ravel().tolist()})
    assert_same_splats(read_splats(tmp_path_factory.getbasetemp() / "node.glb", content), SPLATS, matrix)


def test_spz_with_left_handed_axes_is_not_mirrored(tmp_path):
    right_up_front = struct.pack("<II4x", 0x12340001, 4) + struct.pack("<III", 0xADBE0003, 4, 8)
    splats = read_splats(tmp_path / "unity.spz", scans.encode_spz(SPLATS, 4, right_up_front))
    assert_same_splats(splats, SPLATS, np.diag([1, 1, -1, 1]))


def test_flat_splats_and_non_finite_rows_load(tmp_path):
    content = scans.encode_plain_ply(SPLATS).replace(b"scale_2", b"unknown")
    splats = read_splats(tmp_path / "flat.ply", content[:-4] + struct.pack("<f", np.nan))
    assert (splats.scales[:, 2] < 0.01 * splats.scales[:, 0]).all()
    np.testing.assert_allclose(np.linalg.norm(splats.rotations, axis=1), 1, atol=1e-5)
    start = content.index(b"end_header\n") + 11
    splats = read_splats(tmp_path / "nan.ply", content[:start] + struct.pack("<f", np.inf) + content[start + 4 :])
    np.testing.assert_array_equal(splats.positions, SPLATS.positions[1:])


def create_level_files():
    """Two regions, with 300 splats at level 0 and 100 at level 1, and an environment of 10."""
    sets = {"fine": SPLATS, "coarse": SPLATS.select_rows(np.arange(100)), "sky": SPLATS.select_rows(np.arange(10))}
    files = {f"{name}/{file}": data for name in sets for file, data in scans.encode_sog_files(sets[name]).items()}
    leaves = [
        {"lods": {"0": {"file": 0, "offset": 150 * n, "count": 150}, "1": {"file": 1, "offset": 50 * n, "count": 50}}}
        for n in (0, 1)
    ]
    index = {"filenames": ["fine/meta.json", "coarse/meta.json"], "environment": "sky/meta.json"}
    return files | {"lod-meta.json": json.dumps(index | {"tree": {"children": leaves}}).encode()}


@pytest.mark.parametrize(("budget", "row_count"), [(300, 300), (299, 100), (50, 100)])
def test_finest_level_of_detail_within_the_budget_is_read(tmp_path, monkeypatch, budget, row_count):
    monkeypatch.setattr(limits, "MAX_SPLATS", budget)
    splats = read_splats(write_files(tmp_path, create_level_files()) / "lod-meta.json")
    assert_same_splats(splats, concatenate_splats([SPLATS.select_rows(np.arange(n)) for n in (row_count, 10)]))


def test_directory_lists_each_scan_once(tmp_path):
    write_files(tmp_path / "garden", create_level_files())
    write_files(tmp_path / "shed", scans.encode_sog_files(SPLATS))
    write_files(tmp_path, {"porch.spz": b"", "porch.splat": b"", "cameras.json": b"[]", "meta.json": b'{"author": 1}'})
    assert [get_scene_title(Path(name)) for name in find_scenes(str(tmp_path))] == ["porch", "garden", "shed"]
    assert find_dropped_scenes(tmp_path / "shed" / "meta.json") == [str(tmp_path / "shed" / "meta.json")]
    assert find_dropped_scenes(tmp_path / "cameras.json") == []


@pytest.mark.parametrize("files", [{"scan.spz": scans.encode_spz(SPLATS, 3)}, scans.encode_sog_files(SPLATS)])
def test_scan_in_a_zip_archive_opens(tmp_path, files):
    (tmp_path / "download.zip").write_bytes(scans.encode_zip({f"export/{name}": files[name] for name in files}))
    scene = load_scene(str(tmp_path / "download.zip"))
    assert (scene.name, len(scene.splat_scan.splats)) == ("download", len(SPLATS))


def test_missing_sog_image_is_named(tmp_path):
    (write_files(tmp_path, scans.encode_sog_files(SPLATS)) / "quats.webp").unlink()
    with pytest.raises(UserError, match=r"quats\.webp is missing"):
        load_scene(str(tmp_path))


def create_oversized_sog():
    Image.new("RGBA", (2500, 2500)).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return scans.encode_zip(scans.encode_sog_files(SPLATS) | {"means_u.webp": buffer.getvalue()})


@pytest.mark.parametrize(
    ("name", "create_content", "message"),
    [
        ("a.spz", lambda: gzip.compress(struct.pack("<4sII4x", b"NGSP", 3, 2**31) + bytes(1 << 24), 1), "the limit is"),
        ("a.spz", lambda: gzip.compress(bytes(1 << 24), 1), "no SPZ header"),
        ("a.spz", lambda: gzip.compress(struct.pack("<4sII4x", b"NGSP", 5, 1)), "version 5"),
        ("a.ply", lambda: scans.encode_plain_ply(SPLATS).replace(b"vertex 300", b"vertex 90000000"), "the limit is"),
        ("a.ply", lambda: scans.encode_plain_ply(SPLATS).replace(b"vertex 300", b"vertex 9000000"), "truncated"),
        ("a.sog", create_oversized_sog, "2500x2500, which does not fit 300 splats"),
        ("a.sog", lambda: scans.encode_zip(scans.encode_sog_files(SPLATS, 3)), "SOG version 3"),
        ("a.ksplat", lambda: b"x", "Convert them to PLY"),
    ],
)
def test_oversized_or_unknown_content_is_refused_in_little_memory(tmp_path, name, create_content, message):
    (tmp_path / name).write_bytes(create_content())
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            load_scene(str(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_largest_splats_are_kept_over_the_budget(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MAX_SPLATS", 300)
    splats = concatenate_splats([scans.create_random_splats(500, scale=1e-4), SPLATS])
    scene = load_scene(scans.write_scan(tmp_path / "large.ply", splats), scale=1.0)
    np.testing.assert_allclose(scene.splat_scan.splats.scales, SPLATS.scales, rtol=1e-4)
    assert "showing the most visible 300 of its 800 splats" in caplog.text


def test_point_cloud_in_map_coordinates_opens_upright(tmp_path):
    yard = scans.create_room_scan(has_walls=False)
    positions = yard.positions[:, [0, 2, 1]] * (1, -1, 1) + (431_000.0, 5_412_000.0, 90.0)
    colours = scans.name_columns("", ["red", "green", "blue"], np.uint8(255 * yard.colours))
    (tmp_path / "lidar.ply").write_bytes(scans.encode_ply(vertex=scans.name_columns("", "xyz", positions) | colours))
    splats = load_scene(str(tmp_path / "lidar.ply")).splat_scan.splats
    np.testing.assert_allclose(splats.positions[:, 1], yard.positions[:, 1], atol=0.02)
    np.testing.assert_allclose(splats.colours, yard.colours, atol=0.005)
    assert 0.01 < np.median(splats.scales) < 0.06


def test_robots_formats_give_the_same_scene(third_party_data):
    paths = [path for path in (third_party_data / "splats/formats").iterdir() if path.suffix != ".txt"]
    expected, *others = (load_scene(str(path)).splat_scan.splats for path in sorted(paths))
    assert len(others) == 7
    assert expected.positions[:, 1].max() == pytest.approx(1.06, abs=0.03)
    tree = KDTree(expected.positions)
    for splats in others:
        offset = expected.positions.mean(0) - splats.positions.mean(0)
        distances, indices = tree.query(splats.positions + offset)
        assert np.abs(offset).max() < 0.03 and np.median(distances) < 1e-3
        assert np.median(np.abs(splats.colours - expected.colours[indices])) < 0.005
        covariances = compute_covariances(expected)[indices]
        errors = np.linalg.norm(compute_covariances(splats) - covariances, axis=(1, 2))
        assert np.median(errors / np.linalg.norm(covariances, axis=(1, 2))) < 0.05


def test_other_writers_fixtures_open(third_party_data):
    paths = sorted((third_party_data / "splats/fixtures").iterdir())
    counts = [len(load_scene(str(path)).splat_scan.splats) for path in paths]
    assert counts == [27, 1402, 1402, 1346, 1402, 4, 4, 4, 4, 4]  # without their transparent splats
