"""Reads a glTF or GLB file's JSON, buffers and accessors."""

import base64
import json
import struct
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from viewer.core.errors import UserError
from viewer.scene.formats import limits
from viewer.scene.formats.meshes import InvalidSceneFile, check_indices
from viewer.scene.formats.source import Source
from viewer.scene.formats.text import decode_text

Json = dict[str, Any]

DRACO = "KHR_draco_mesh_compression"
MESHOPT = "EXT_meshopt_compression", "KHR_meshopt_compression"
SPLATS = "KHR_gaussian_splatting"
SPLATS_SPZ = "KHR_gaussian_splatting_compression_spz_2"
SUPPORTED_EXTENSIONS = {
    DRACO,
    SPLATS,
    SPLATS_SPZ,
    *MESHOPT,
    "EXT_mesh_gpu_instancing",
    "EXT_texture_avif",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_materials_emissive_strength",
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_sheen",
    "KHR_materials_transmission",
    "KHR_materials_unlit",
    "KHR_materials_volume",
    "KHR_mesh_quantization",
    "KHR_node_visibility",
    "KHR_texture_basisu",
    "KHR_texture_transform",
    "VRM",
    "VRMC_materials_mtoon",
    "VRMC_vrm",
}
# Extensions that do not affect geometry, so a file that requires them still loads.
SHADING_EXTENSION_PREFIXES = (
    "KHR_materials_",
    "KHR_lights_",
    "EXT_lights_",
    "KHR_texture_",
    "KHR_animation_",
    "MSFT_texture_",
    "VRMC_",
)
MAX_VALUES = 16 * limits.MAX_VERTICES
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        text, self._binary_start = _read_json(source)
        self.tree: Json = json.loads(decode_text(text))
        self._buffers: dict[int, memoryview] = {}
        self._decompressed_views: dict[int, bytes] = {}
        self._check_features()

    def get_item(self, collection: str, index: int) -> Json:
        items = self.tree.get(collection, [])
        if not 0 <= index < len(items):
            raise InvalidSceneFile(f"it refers to {collection}[{index}], which does not exist")
        return items[index]

    def read_uri(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        # Some exporters do not escape a percent sign.
        is_escaped = "%" in uri and not self.source.has_local_file(uri)
        return self.source.read_reference(unquote(uri) if is_escaped else uri)

    def read_buffer_view(self, index: int) -> memoryview:
        view = self.get_item("bufferViews", index)
        if not (compression := get_extension(view, MESHOPT[0]) or get_extension(view, MESHOPT[1])):
            return self._slice_buffer(view)
        if index not in self._decompressed_views:
            import meshopt

            self.source.count_bytes(abs(compression["count"] * compression["byteStride"]))
            layout = compression["count"], compression["byteStride"], compression["mode"], compression.get("filter")
            try:
                self._decompressed_views[index] = meshopt.decode_gltf_buffer(
                    bytes(self._slice_buffer(compression)), *layout
                ).tobytes()
            except (ValueError, RuntimeError) as error:
                raise InvalidSceneFile(f"its meshopt data cannot be decoded ({error})") from error
        return memoryview(self._decompressed_views[index])

    def _slice_buffer(self, view: Json) -> memoryview:
        if view["buffer"] not in self._buffers:
            uri = self.get_item("buffers", view["buffer"]).get("uri")
            data = self.read_uri(uri) if uri else self.source.read_bytes(self.source.path)
            self._buffers[view["buffer"]] = memoryview(data)[0 if uri else self._binary_start :]
        start = view.get("byteOffset", 0)
        buffer = self._buffers[view["buffer"]]
        if not 0 <= start <= start + view["byteLength"] <= len(buffer):
            raise InvalidSceneFile("its binary data is truncated")
        return buffer[start : start + view["byteLength"]]

    def read_accessors(self, indices: Iterable[int], primitives: Iterable[Json]) -> dict[int, NDArray]:
        """Returns the accessors `indices` as (count, components) arrays, by index.

        Applies the Draco data of `primitives`, sparse values and normalisation.
        """
        accessors = {index: self.get_item("accessors", index) for index in indices}
        for accessor in accessors.values():
            limits.check_limit(accessor["count"], limits.MAX_VERTICES, "vertices in one mesh")
        limits.check_limit(sum(map(count_values, accessors.values())), MAX_VALUES, "values of vertex data")

        decompressed: dict[int, NDArray] = {}
        for primitive in primitives:
            if get_extension(primitive, DRACO):
                decompressed |= self._decode_draco(primitive)
        arrays = {}
        for index, accessor in accessors.items():
            array = decompressed[index] if index in decompressed else self._read_accessor(accessor)
            array = array.reshape(-1, COMPONENT_COUNTS[accessor["type"]])
            if sparse := accessor.get("sparse"):
                rows = self._read_accessor(sparse["indices"] | {"type": "SCALAR", "count": sparse["count"]}).ravel()
                check_indices("a sparse accessor", rows, len(array))
                layout = {"type": accessor["type"], "componentType": accessor["componentType"], "count": len(rows)}
                array = array.copy()
                array[rows] = self._read_accessor(sparse["values"] | layout)
            if accessor.get("normalized") and array.dtype.kind != "f":
                array = np.maximum(array / np.float32(np.iinfo(array.dtype).max), -1)
            arrays[index] = array
        return arrays

    def _read_accessor(self, accessor: Json) -> NDArray:
        """Returns a (count, components) view of the accessor's buffer, or zeros if it has no `bufferView`."""
        dtype = np.dtype(COMPONENT_TYPES[accessor["componentType"]])
        count = accessor["count"]
        limits.check_limit(count, limits.MAX_VERTICES, "vertices in one mesh")
        component_count = COMPONENT_COUNTS[accessor["type"]]
        if accessor.get("bufferView") is None or count == 0:
            return np.zeros((count, component_count), dtype)
        data = self.read_buffer_view(accessor["bufferView"])
        element_size = component_count * dtype.itemsize
        stride = self.get_item("bufferViews", accessor["bufferView"]).get("byteStride") or element_size
        offset = accessor.get("byteOffset", 0)
        if min(count, stride, offset) < 0 or offset + (count - 1) * stride + element_size > len(data):
            raise InvalidSceneFile(
                f"an accessor of {count:,} elements does not fit in bufferViews[{accessor['bufferView']}]"
            )
        return np.ndarray((count, component_count), dtype, data, offset, (stride, dtype.itemsize))

    def _decode_draco(self, primitive: Json) -> dict[int, NDArray]:
        """Returns the compressed attributes and indices of `primitive`, by accessor index."""
        import DracoPy

        draco = get_extension(primitive, DRACO)
        data = bytes(self.read_buffer_view(draco["bufferView"]))
        try:
            mesh = DracoPy.decode(data)
        except Exception as error:  # DracoPy's exceptions share no other base class
            raise InvalidSceneFile("its Draco data cannot be decoded") from error
        data_by_id = {attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes}
        names = draco["attributes"].keys() & primitive["attributes"].keys()
        arrays = {primitive["attributes"][name]: data_by_id[draco["attributes"][name]] for name in names}
        if "indices" in primitive:
            arrays[primitive["indices"]] = mesh.faces
        return arrays

    def _check_features(self) -> None:
        version = str(self.tree["asset"].get("version", "2.0"))
        if version.partition(".")[0] != "2":
            raise UserError(f"it is glTF {version}. Export it as glTF 2.0.")
        for name in self.tree.get("extensionsRequired", []):
            if name not in SUPPORTED_EXTENSIONS and not name.startswith(SHADING_EXTENSION_PREFIXES):
                raise UserError(f"it needs {name}, which the viewer cannot read. Export it without that extension.")
        self.source.ignored_features |= set(self.tree.get("extensionsUsed", [])) - SUPPORTED_EXTENSIONS


def count_values(accessor: Json) -> int:
    return abs(accessor["count"]) * COMPONENT_COUNTS[accessor["type"]]


def get_extension(item: Json, name: str) -> Json:
    return (item.get("extensions") or {}).get(name, {})


def read_numbers(item: Json, key: str, default: Any) -> Any:
    """Returns `item[key]`, or `default` if it is absent. It must be finite, and a float or tuple like `default`."""
    if key not in item:
        return default
    try:
        values = np.array(item[key], float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != np.shape(default) or not (np.abs(values) < 1e30).all():
        expected = f"a list of {len(default)} numbers" if np.ndim(default) else "a number"
        raise UserError(f"{key} is {json.dumps(item[key]):.80}. It must be {expected}.")
    return tuple(values.tolist()) if values.ndim else float(values)


def _read_json(source: Source) -> tuple[bytes, int]:
    """Returns the JSON text and the offset of a GLB's binary chunk, which is read only after the limit checks."""
    header = source.read_header()
    size = source.path.stat().st_size
    if not header.startswith(b"glTF"):
        limits.check_text_size(size)
        return source.read_bytes(source.path), size
    version, length, text_length = struct.unpack_from("<III", header, 4)
    if version != 2:
        raise UserError(f"it is glTF {version}. Export it as glTF 2.0.")
    if max(length, text_length) > size:
        raise InvalidSceneFile(f"it is truncated, at {size:,} of {length:,} bytes")
    limits.check_text_size(text_length)
    return source.read_header(20 + text_length)[20:].rstrip(b"\0"), 28 + text_length
