"""Compresses the geometry of a binary glTF file with EXT_meshopt_compression."""

import json
import struct
from typing import Any

import meshopt
import numpy as np

_EXTENSION = "EXT_meshopt_compression"
_FLOAT = 5126  # a glTF component type
_MANTISSA_BITS = 16  # a step is 0.5 mm at 10 m from an object's origin


def _encode_accessor(accessor: dict[str, Any], data: bytes) -> tuple[bytes, dict[str, Any]]:
    """Returns the encoded `data` and its extension properties. Updates the bounds of `accessor` after quantisation."""
    count = accessor["count"]
    properties = {"count": count, "byteStride": len(data) // count, "mode": "ATTRIBUTES"}
    if accessor["type"] == "SCALAR":
        return meshopt.encode_gltf_buffer(np.frombuffer(data, "<u4"), "TRIANGLES"), properties | {"mode": "TRIANGLES"}
    if accessor["componentType"] != _FLOAT:
        return meshopt.encode_gltf_buffer(np.frombuffer(data, "u1").reshape(count, -1), "ATTRIBUTES"), properties
    rows = meshopt.encode_filter_exp(np.frombuffer(data, "<f4").reshape(count, -1), _MANTISSA_BITS, "SharedComponent")
    encoded = meshopt.encode_gltf_buffer(rows, "ATTRIBUTES")
    decoded = meshopt.decode_gltf_buffer(encoded, count, properties["byteStride"], "ATTRIBUTES", "EXPONENTIAL")
    values = np.frombuffer(decoded.tobytes(), "<f4").reshape(count, -1)
    accessor.update(min=values.min(0).tolist(), max=values.max(0).tolist())
    return encoded, properties | {"filter": "EXPONENTIAL"}


def compress_glb(glb: bytes) -> bytes:
    """`glb` must have one buffer view per accessor and 32-bit indices, as trimesh writes it."""
    (json_length,) = struct.unpack_from("<I", glb, 12)
    tree = json.loads(glb[20 : 20 + json_length])
    source = glb[28 + json_length :]
    accessors = {accessor["bufferView"]: accessor for accessor in tree["accessors"]}
    binary = bytearray()
    for index, view in enumerate(tree["bufferViews"]):
        data = source[view["byteOffset"] : view["byteOffset"] + view["byteLength"]]
        if index in accessors:
            data, properties = _encode_accessor(accessors[index], data)
            view["buffer"] = 1
            location = {"buffer": 0, "byteOffset": len(binary), "byteLength": len(data)}
            view["extensions"] = {_EXTENSION: location | properties}
        else:
            view["byteOffset"] = len(binary)
        binary += data + bytes(-len(data) % 4)
    fallback_buffer = {"byteLength": len(source), "extensions": {_EXTENSION: {"fallback": True}}}
    tree["buffers"] = [{"byteLength": len(binary)}, fallback_buffer]
    tree["extensionsUsed"].append(_EXTENSION)
    tree["extensionsRequired"] = [_EXTENSION]
    text = json.dumps(tree, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
