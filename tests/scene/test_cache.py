"""A scene from the cache equals a newly loaded one, and an entry is never used once it is stale or damaged."""

import dataclasses
import logging
import os
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest

from tests.scene.gltf_files import GltfBuilder, encode_png, get_file_objects, get_only_mesh
from viewer.scene import cache
from viewer.scene.load import load_scene

OBJ = "mtllib m.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"


@pytest.fixture(autouse=True)
def loader(tmp_path, monkeypatch):
    """Counts the cache misses, in an empty cache."""
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "cache")
    monkeypatch.setattr(cache, "load_scene", Mock(wraps=load_scene))
    return cache.load_scene


def open_scene(path, **options):
    scene = cache.load_cached_scene(str(path), **options)
    cache.wait_for_cache_writes()
    return scene


def write_obj(directory, texture="t.png", name="m.obj"):
    (directory / "m.mtl").write_text(f"newmtl a\nKd 1 1 1\nmap_Kd {texture}\n")
    (directory / name).write_text(OBJ)
    return directory / name


def read_texel(path):
    texture = get_only_mesh(open_scene(path, start=(0, 0, 0))).material.colour_texture
    return texture and texture.pixels[0, 0, 0]


def list_entries(tmp_path):
    return sorted((tmp_path / "cache/opened-scenes").iterdir())


def assert_equal_graphs(actual, expected, copies):
    """`copies` maps the id of each visited array or dataclass to its copy, so that lost sharing fails too."""
    if isinstance(expected, np.ndarray):
        assert copies.setdefault(id(expected), actual) is actual
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif dataclasses.is_dataclass(expected):
        assert copies.setdefault(id(expected), actual) is actual
        for field in dataclasses.fields(expected):
            assert_equal_graphs(getattr(actual, field.name), getattr(expected, field.name), copies)
    elif isinstance(expected, tuple | list):
        assert type(actual) is type(expected)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal_graphs(actual_item, expected_item, copies)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", ["test_room", "garden", "animated"])
def test_a_cached_scene_equals_the_loaded_one(tmp_path, loader, name):
    if name == "animated":
        gltf = GltfBuilder()
        mesh = gltf.add_mesh()
        nodes = [gltf.add_item("nodes", mesh=mesh, translation=[x, 0, 0]) for x in range(3)]
        gltf.add_animation((nodes[0], "translation", [0, 1], [(0, 0, 0), (0, 1, 0)]))
        name = gltf.save_file(tmp_path / "animated.gltf")
    expected = open_scene(name)
    assert_equal_graphs(open_scene(name), expected, {})
    assert loader.call_count == 1


def test_a_cached_scene_logs_the_same_messages(tmp_path, loader, caplog):
    caplog.set_level(logging.INFO)
    path = write_obj(tmp_path)
    open_scene(path)
    expected = [(record.levelno, record.message) for record in caplog.records]
    caplog.clear()
    open_scene(path)
    assert [(record.levelno, record.message) for record in caplog.records] == expected
    assert "t.png is missing" in caplog.text and "Y is up" in caplog.text and loader.call_count == 1


def test_an_edited_added_or_deleted_texture_is_shown(tmp_path, loader):
    path = write_obj(tmp_path, "C:\\work\\t.png")
    (tmp_path / "textures").mkdir()
    assert read_texel(path) is None
    for relative_path, value in [("textures/t.png", 1), ("textures/t.png", 2), ("T.PNG", 3)]:
        (tmp_path / relative_path).write_bytes(encode_png([[value]]))
        assert read_texel(path) == read_texel(path) == value
    (tmp_path / "T.PNG").unlink()
    assert read_texel(path) == 2
    assert loader.call_count == 5 and len(list_entries(tmp_path)) == 1


def test_an_archive_is_cached_until_it_changes(tmp_path, loader):
    for value in (1, 2):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("m.obj", OBJ)
            archive.writestr("m.mtl", "newmtl a\nKd 1 1 1\nmap_Kd t.png\n")
            archive.writestr("t.png", encode_png([[value]]))
        assert read_texel(tmp_path / "a.zip") == read_texel(tmp_path / "a.zip") == value
    assert loader.call_count == 2


def test_other_options_and_other_code_load_the_file_again(tmp_path, loader, monkeypatch):
    path = write_obj(tmp_path)
    for scale in (1, 2, 1):
        (scene_object,) = get_file_objects(open_scene(path, start=(0, 0, 0), scale=scale))
        assert scene_object.rest_from_object[0, 0] == scale
    assert loader.call_count == 2
    monkeypatch.setattr(cache, "_compute_code_digest", lambda: bytes(32))
    open_scene(path, start=(0, 0, 0), scale=1)
    assert loader.call_count == 3


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("is_truncated", [False, True])
def test_a_damaged_entry_is_rebuilt(tmp_path, loader, fraction, is_truncated):
    path = write_obj(tmp_path)
    expected = open_scene(path, start=(0, 0, 0), unlit=True)
    (entry,) = list_entries(tmp_path)
    content = bytearray(entry.read_bytes())
    offset = int(fraction * len(content))
    content[offset] ^= 1
    entry.write_bytes(content[:offset] if is_truncated else content)
    for _ in range(2):
        assert_equal_graphs(open_scene(path, start=(0, 0, 0), unlit=True).objects, expected.objects, {})
    assert loader.call_count == 2


def test_the_least_recently_used_entry_is_evicted(tmp_path, loader, monkeypatch):
    first, second, third = (write_obj(tmp_path, name=f"{name}.obj") for name in "abc")
    read_texel(first)
    read_texel(second)
    for entry in list_entries(tmp_path):
        os.utime(entry, (0, 0))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2.5 * entry.stat().st_size)
    for path in (first, third, first, third):
        read_texel(path)
    assert loader.call_count == 3 and len(list_entries(tmp_path)) == 2


def test_a_scene_opens_if_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("")
    (tmp_path / "t.png").write_bytes(encode_png([[7]]))
    assert read_texel(write_obj(tmp_path)) == 7
