"""Reads the splats of a glTF file: KHR_gaussian_splatting, its draft attribute names, and its SPZ compression."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from viewer.core.geometry import Matrix
from viewer.scene.formats.gltf_document import SPLATS, SPLATS_SPZ, Document, Json, get_extension
from viewer.scene.formats.splat_values import HARMONICS_FEATURE, build_splats, check_splat_count, decode_base_colours
from viewer.scene.formats.spz import decode_spz
from viewer.scene.splats.data import Splats, concatenate_splats

_ATTRIBUTE_NAMES = ("POSITION", "SCALE", "ROTATION", "OPACITY", "SH_DEGREE_0_COEF_0", "COLOR_0")


def read_gltf_splats(document: Document, file_from_nodes: Mapping[int, Matrix]) -> Splats | None:
    """Returns the splats of the nodes `file_from_nodes`, or None if they have none."""
    instances = [
        (primitive, matrix)
        for index, matrix in file_from_nodes.items()
        if "mesh" in (node := document.get_item("nodes", index))
        for primitive in document.get_item("meshes", node["mesh"]).get("primitives", [])
    ]
    splat_instances = [instance for instance in instances if SPLATS in (instance[0].get("extensions") or {})]
    if not splat_instances:
        return None
    if len(splat_instances) < len(instances):
        document.source.ignored_features.add("meshes beside its splats")
    accessors = [document.get_item("accessors", item["attributes"]["POSITION"]) for item, _ in splat_instances]
    check_splat_count(sum(abs(accessor["count"]) for accessor in accessors))
    parts = []
    for primitive, matrix in splat_instances:
        parts.append(_read_primitive(document, primitive).transform_by(matrix))
        check_splat_count(sum(map(len, parts)))  # compressed data has its own count
    return replace(concatenate_splats(parts), expected_up=(0.0, 1.0, 0.0))


def _read_primitive(document: Document, primitive: Json) -> Splats:
    extension = get_extension(primitive, SPLATS)
    if compression := get_extension(extension, SPLATS_SPZ):
        splats = decode_spz(bytes(document.read_buffer_view(compression["bufferView"])), document.source)
    else:
        splats = _read_attributes(document, primitive)
    if extension.get("colorSpace") != "lin_rec709_display":
        return splats
    linear = splats.colours
    return replace(splats, colours=np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055))


def _read_attributes(document: Document, primitive: Json) -> Splats:
    indices = {
        name.removeprefix(f"{SPLATS}:").removeprefix("_"): index for name, index in primitive["attributes"].items()
    }
    if "SH_DEGREE_1_COEF_0" in indices:
        document.source.ignored_features.add(HARMONICS_FEATURE)
    indices = {name: index for name, index in indices.items() if name in _ATTRIBUTE_NAMES}
    accessors = document.read_accessors(indices.values(), [])
    arrays: dict[str, NDArray] = {name: accessors[index] for name, index in indices.items()}
    scales = arrays["SCALE"]
    has_harmonics = "SH_DEGREE_0_COEF_0" in arrays
    return build_splats(
        arrays["POSITION"],
        np.exp(scales) if (scales < 0).any() else scales,  # only a logarithm can be negative
        arrays["ROTATION"],
        decode_base_colours(arrays["SH_DEGREE_0_COEF_0"]) if has_harmonics else arrays["COLOR_0"][:, :3],
        arrays["OPACITY"].ravel() if "OPACITY" in arrays else arrays["COLOR_0"][:, 3],
    )
