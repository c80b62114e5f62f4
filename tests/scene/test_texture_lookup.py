"""Textures are found whichever Windows code page stored their names, and in a download's texture directory."""

import zipfile

import pytest

from tests.scene.gltf_files import encode_png, get_only_mesh, load_at_origin

OBJ = "mtllib m.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"


def load_archive(path, reference, member_name, scene_directory="house"):
    """`reference` and `member_name` are bytes. As in Windows Explorer's archives, no UTF-8 flag is set."""
    placeholder = "X" * len(member_name)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{scene_directory}/m.obj", OBJ)
        archive.writestr(f"{scene_directory}/m.mtl", b"newmtl a\r\nKd 1 1 1\r\nmap_Kd " + reference + b"\r\n")
        archive.writestr(placeholder, encode_png([[7]]))
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), member_name))
    return get_only_mesh(load_at_origin(path)).material.colour_texture


@pytest.mark.parametrize("is_mtl_utf8", [True, False])
@pytest.mark.parametrize(
    ("name", "ansi_code_page", "oem_code_page"),
    [
        ("木目", "cp932", "cp932"),
        ("表面/カラー", "cp932", "cp932"),  # contains the bytes 0x5C (backslash) and 0x81 (unassigned in cp1252)
        ("дерево", "cp1251", "cp866"),
        ("chão", "cp1252", "cp850"),
        ("podłoga", "cp1250", "cp852"),
        ("木纹", "cp936", "cp936"),
        ("나무", "cp949", "cp949"),
    ],
)
def test_a_texture_in_a_windows_archive_is_found(tmp_path, name, ansi_code_page, oem_code_page, is_mtl_utf8):
    reference = f"{name}.png".encode("utf-8" if is_mtl_utf8 else ansi_code_page)
    texture = load_archive(tmp_path / "a.zip", reference, f"house/{name}.png".encode(oem_code_page))
    assert texture.pixels[0, 0, 0] == 7


def test_another_non_ascii_name_is_not_substituted(tmp_path, caplog):
    assert load_archive(tmp_path / "a.zip", "камень.png".encode(), "house/дерево.png".encode("cp866")) is None
    assert "камень.png is missing" in caplog.text


@pytest.mark.parametrize("member_name", [b"textures/oak.png", b"source/Textures/oak.png"])
def test_a_texture_is_found_in_the_texture_directory(tmp_path, member_name):
    assert load_archive(tmp_path / "a.zip", b"C:\\work\\oak.png", member_name, "source").pixels[0, 0, 0] == 7
