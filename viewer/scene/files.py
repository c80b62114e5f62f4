"""Resolves scene names: shipped scenes, files, and the scenes in a directory or a ZIP archive."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

from viewer.core.errors import UserError
from viewer.io.images import IMAGE_SUFFIXES, report_skipped
from viewer.io.videos import VIDEO_SUFFIXES
from viewer.scene.formats import limits
from viewer.scene.formats.hdr_images import HDR_SUFFIXES
from viewer.scene.formats.sog import SOG_INDEX_NAMES, is_sog_index
from viewer.scene.formats.spherical import is_panoramic_photo, may_be_panorama

_SOG_INDEX_SUFFIX = ".json"  # only for SOG_INDEX_NAMES
# In order of preference.
MODEL_SUFFIXES = (".glb", ".vrm", ".gltf", ".obj", ".ply", ".stl", ".spz", ".sog", ".splat", _SOG_INDEX_SUFFIX)
EQUIRECT_SUFFIXES = (*IMAGE_SUFFIXES, *HDR_SUFFIXES, *VIDEO_SUFFIXES)
_SUFFIXES = (*MODEL_SUFFIXES, *EQUIRECT_SUFFIXES, ".zip")
_SPLAT_SUFFIXES = (".ksplat", ".lcc")  # that the viewer does not read
_UNSUPPORTED_MODEL_SUFFIXES = (".fbx", ".blend", ".usdz", ".dae", ".max", ".3ds", ".skp")
# The software that stitches each camera format.
_STITCHERS = {".insp": "Insta360 Studio", ".insv": "Insta360 Studio", ".360": "GoPro Player", ".osv": "DJI Studio"}
_UNSUPPORTED_SUFFIXES = (*_UNSUPPORTED_MODEL_SUFFIXES, *_SPLAT_SUFFIXES, *_STITCHERS)
_MAX_SEARCH_DEPTH = 4  # subdirectory levels


def list_shipped_scenes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("viewer.scenes"))).glob("*.glb"))}


def get_scene_title(path: Path) -> str:
    """Returns the file's stem, or its directory's name if the stem is generic, as in scene.gltf."""
    is_generic = path.stem.lower() in ("scene", "model") or path.name in SOG_INDEX_NAMES
    return path.absolute().parent.name if is_generic else path.stem


def find_scenes(name: str) -> list[str]:
    """Returns `name`, or the scenes in it if it is a directory. Raises UserError if there are none."""
    if name in list_shipped_scenes():
        return [name]
    if (path := Path(name)).is_dir():
        if not (scene_paths := _list_scenes(path)):
            raise UserError(f"Cannot load {path}: {_explain_missing_scene(path)}")
        _report_skipped_media(path, scene_paths)
        return list(map(str, scene_paths))
    if not path.is_file():
        formats = "a glTF, GLB, OBJ, PLY, STL or ZIP file, Gaussian splats, a 360° photo or video"
        names = ", ".join(list_shipped_scenes())
        raise UserError(f"There is no scene {name}. Specify {formats}, a directory, or one of: {names}.")
    if path.suffix.lower() not in _SUFFIXES or _is_other_json(path):
        raise UserError(f"Cannot load {path}: {_explain_unsupported_format(path)}")
    return [name]


def find_dropped_scenes(path: Path) -> list[str]:
    """Returns an empty list if `path` is a style: a net, a flat image, or a directory of those."""
    scene_paths = _list_scenes(path) if path.is_dir() else [path]
    if not scene_paths or (suffix := scene_paths[0].suffix.lower()) not in (*_SUFFIXES, *_UNSUPPORTED_SUFFIXES):
        return []
    if _is_other_json(scene_paths[0]):
        return []
    if suffix in IMAGE_SUFFIXES and not any(map(is_panoramic_photo, scene_paths)):
        return []
    return list(map(str, scene_paths))


@contextmanager
def extract_scene(path: Path) -> Iterator[Path]:
    """Yields the archive's only scene, extracted to a temporary directory. Yields `path` if it is not a ZIP file."""
    if path.suffix.lower() != ".zip":
        yield path
        return
    with TemporaryDirectory(prefix="stylevr-") as name:
        byte_budget = _extract_archive(path, directory := Path(name), limits.MAX_FILE_BYTES)
        scene_paths = _list_scenes(directory)
        # A website's download may wrap the author's archive.
        if len(scene_paths) == 1 and scene_paths[0].suffix.lower() == ".zip":
            _extract_archive(scene_paths[0], scene_paths[0].parent, byte_budget)
            scene_paths = _list_scenes(directory)
        if not (scene_paths := [entry for entry in scene_paths if entry.suffix.lower() in MODEL_SUFFIXES]):
            raise UserError(_explain_missing_scene(directory) + " Extract a photo or video first.")
        if len({entry.stem.lower() for entry in scene_paths}) > 1:
            names = ", ".join(entry.name for entry in scene_paths[:5])
            raise UserError(
                f"it holds {len(scene_paths)} scenes ({names}). Extract it, and pass one of them or the directory."
            )
        yield min(scene_paths, key=lambda entry: MODEL_SUFFIXES.index(entry.suffix.lower()))


def _extract_archive(path: Path, directory: Path, byte_budget: int) -> int:
    """Returns the remaining byte budget.

    `zipfile` confines each name to `directory`, creates no links, and stops at a member's declared size.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            limits.check_limit(len(members), limits.MAX_ARCHIVE_FILES, "files")
            limits.check_limit(size := sum(info.file_size for info in members), byte_budget, "bytes when unpacked")
            for member in members:
                if member.flag_bits & 1:
                    raise UserError("it needs a password. Extract it, and pass the directory to --scene.")
                # Other methods have no output limit.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise UserError(
                        f"it uses unsupported compression method {member.compress_type}. "
                        "Extract it, and pass the directory to --scene."
                    )
                member.filename = _decode_member_name(member).replace("\\", "/")
                archive.extract(member, directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise UserError(f"it is damaged ({error or 'truncated'}). Download it again.") from error
    except OSError as error:
        raise UserError(
            f"it cannot be unpacked ({error.strerror}). Extract it, and pass the directory to --scene."
        ) from error
    return byte_budget - size


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without setting the UTF-8 flag."""
    try:
        return member.filename if member.flag_bits & 0x800 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _report_skipped_media(directory: Path, scenes: list[Path]) -> None:
    """Lists the photos and camera files that are not among `scenes`. Images beside a mesh are its textures."""
    if scenes[0].suffix.lower() in MODEL_SUFFIXES:
        return
    parents = {directory, *(scene.parent for scene in scenes)}
    skipped = {path for parent in parents for path in parent.glob("[!.]*")} - set(scenes)
    images = [path for path in skipped if path.suffix.lower() in IMAGE_SUFFIXES]
    report_skipped(images, "image(s) without a panorama's shape or metadata")
    camera_files = [path for path in skipped if path.suffix.lower() in _STITCHERS]
    report_skipped(camera_files, "unstitched camera file(s), which must be exported as equirectangular")


def _list_scenes(directory: Path) -> list[Path]:
    """Returns models first. If there are any, square images are treated as textures."""
    scene_paths = _search_directory(directory, _MAX_SEARCH_DEPTH)
    if not (models := [entry for entry in scene_paths if entry.suffix.lower() in MODEL_SUFFIXES]):
        return scene_paths
    return models + [entry for entry in scene_paths if _is_scene(entry, allow_square=False)]


def _search_directory(directory: Path, depth: int) -> list[Path]:
    """Images beside a model are its textures. Models with the same stem in different formats are one scene."""
    try:
        entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    except OSError:
        return []
    files = [entry for entry in entries if entry.is_file() and not _is_other_json(entry)]
    if (lod_index := directory / SOG_INDEX_NAMES[0]) in files:  # the other splat files are its parts
        return [lod_index]
    models: dict[str, Path] = {}
    for suffix in MODEL_SUFFIXES:
        models = {entry.stem: entry for entry in files if entry.suffix.lower() == suffix} | models
    subdirectories = [entry for entry in entries if depth and entry.is_dir() and entry.name.lower() != "textures"]
    nested_scenes = [scene for entry in subdirectories for scene in _search_directory(entry, depth - 1)]
    if models or any(entry.suffix.lower() in _UNSUPPORTED_MODEL_SUFFIXES for entry in files):
        return [*sorted(models.values()), *(entry for entry in nested_scenes if entry.suffix.lower() in MODEL_SUFFIXES)]
    return [*filter(_is_scene, files), *nested_scenes]


def _is_other_json(path: Path) -> bool:
    """Whether `path` is JSON but not a SOG index. Scans and models often come with an unrelated meta.json."""
    return path.suffix.lower() == _SOG_INDEX_SUFFIX and not is_sog_index(path)


def _is_scene(path: Path, allow_square: bool = True) -> bool:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return may_be_panorama(path, allow_square)
    return suffix in (".zip", *HDR_SUFFIXES, *VIDEO_SUFFIXES)


def _explain_missing_scene(directory: Path) -> str:
    entries = (entry for depth in range(3) for entry in directory.glob("*/" * depth + "*"))
    unsupported_path = next((entry for entry in entries if entry.suffix.lower() in _UNSUPPORTED_SUFFIXES), None)
    return (
        _explain_unsupported_format(unsupported_path)
        if unsupported_path
        else "it holds no glTF, GLB, OBJ, PLY or STL file, no Gaussian splats, and no 360° photo or video."
    )


def _explain_unsupported_format(path: Path) -> str:
    if path.suffix.lower() in _SPLAT_SUFFIXES:
        return f"the viewer does not read Gaussian splats in {path.suffix} files. Convert them to PLY, SPZ or SOG."
    if stitcher := _STITCHERS.get(path.suffix.lower()):
        return (
            f"it is a 360° camera's unstitched recording. Export it from {stitcher} as an equirectangular JPEG or MP4."
        )
    file_type = f"{path.suffix} files" if path.suffix else "files without a suffix"
    fix_hint = "Export it as GLB (glTF 2.0)."
    if path.suffix.lower() not in _UNSUPPORTED_MODEL_SUFFIXES:
        fix_hint = "Export a 3D scene as GLB (glTF 2.0), a 360° photo as JPEG, or a 360° video as MP4."
    return f"the viewer does not read {file_type}. {fix_hint}"
