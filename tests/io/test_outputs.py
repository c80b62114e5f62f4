"""`Outputs` validates paths, writes atomically, and protects the user's files with checksums."""

import io
import tomllib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.recording.saved import limit_file_size
from tests.tiny_nets import run_reference, write_affine_net
from viewer.core.errors import UserError
from viewer.io.outputs import Outputs, has_valid_checksum

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8))


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".jfif", ".webp", ".bmp", ".tif"])
def test_checksum_leaves_pixels_unchanged_and_any_modification_invalidates_it(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    plain = tmp_path / f"plain{suffix}"
    IMAGE.save(plain)
    Outputs([path]).write_file(path, plain.read_bytes())
    content = path.read_bytes()
    Image.open(io.BytesIO(content)).verify()
    assert np.array_equal(Image.open(io.BytesIO(content)), Image.open(plain))
    assert (has_valid_checksum(path), has_valid_checksum(plain)) == (True, False)
    bit_flips = [
        content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :] for offset in range(0, len(content), 7)
    ]
    for modified_content in [*bit_flips, content + b" ", content[:-1], b""]:
        path.write_bytes(modified_content)
        assert not has_valid_checksum(path)


def test_model_and_settings_with_checksums_still_load(tmp_path):
    net = tmp_path / "a.onnx"
    settings = tmp_path / "a.toml"
    outputs = Outputs([net], [settings])
    outputs.write_file(net, write_affine_net(tmp_path / "plain.onnx", (1, 0, 1)).read_bytes())
    outputs.write_file(settings, b'title = "A"\n')
    assert onnx.load(net).doc_string.startswith("Written by StyleVR")
    assert np.array_equal(run_reference(net, IMAGE), np.asarray(IMAGE) * (1, 0, 1))
    settings.write_bytes(settings.read_bytes().replace(b"\n", b"\r\n"))
    assert tomllib.loads(settings.read_text("utf-8")) == {"title": "A"}
    assert (has_valid_checksum(net), has_valid_checksum(settings)) == (True, True)


def test_overwrite_replaces_explicit_and_generated_files_and_the_error_lists_all_conflicts(tmp_path):
    explicit, generated, user_file = paths = [
        tmp_path / name for name in ("explicit.txt", "generated.toml", "user.toml")
    ]
    Outputs().write_file(generated, b"")
    for path in (explicit, user_file):
        path.write_bytes(b"user data")
    for overwrite, expected_paths in [(None, paths), (False, paths), (True, [user_file])]:
        with pytest.raises(UserError) as error:
            Outputs([explicit], [generated, user_file], overwrite=overwrite)
        assert [path for path in paths if str(path) in str(error.value)] == expected_paths
    outputs = Outputs([explicit], [generated], overwrite=True)
    for path in (explicit, generated):
        outputs.write_file(path, b"new")
    assert [path.read_bytes()[:3] for path in paths] == [b"new", b"new", b"use"]


@pytest.mark.parametrize("existed", [False, True])
def test_file_modified_after_validation_is_kept(tmp_path, existed):
    path = tmp_path / "a.txt"
    if existed:
        path.write_bytes(b"old")
    outputs = Outputs([path], overwrite=True)
    path.write_bytes(b"user data")
    with pytest.raises(UserError, match="was kept"):
        outputs.write_file(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"user data"]


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["file/deeper/a.png"], "is not a directory"),
        (["directory"], "not a file"),
        (["a.png", "directory/../a.png"], "Two outputs"),
        (["new", "new/a.png"], "both a file and a directory"),
        (["n" * 300], "cannot be written"),
    ],
)
def test_invalid_path_is_rejected_before_anything_is_written(tmp_path, names, expected_message):
    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()
    with pytest.raises(UserError, match=expected_message):
        Outputs([tmp_path / name for name in names], overwrite=True).write_file(tmp_path / names[0], b"")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["directory", "file"]


def test_read_only_directory_is_detected_during_validation(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr("pathlib.Path.open", raise_permission_error)
    with pytest.raises(UserError, match=r"a\.png cannot be written: Access is denied"):
        Outputs([tmp_path / "new" / "a.png"])


def test_full_disk_keeps_the_previous_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "new" / "a.txt"
    outputs = Outputs([path])
    outputs.write_file(path, b"earlier")
    with pytest.raises(UserError, match="disk"), limit_file_size(99):
        outputs.write_file(path, bytes(999))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("lock_duration_s", [3, 60])
def test_locked_file_is_replaced_after_the_lock_is_released(tmp_path, monkeypatch, lock_duration_s):
    delays_s = []
    replace_file = Path.replace

    def replace_unless_locked(source, target):
        if sum(delays_s) < lock_duration_s:
            raise PermissionError(13, "Access is denied")
        return replace_file(source, target)

    monkeypatch.setattr("time.sleep", delays_s.append)
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    path = tmp_path / "checkpoint.bin"
    path.write_bytes(b"old")
    is_permanent = lock_duration_s > 10
    with pytest.raises(UserError, match="Close any program") if is_permanent else nullcontext():
        Outputs([path], overwrite=True).write_file(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old" if is_permanent else b"new"]
