"""Builds small valid or invalid glTF files, and extracts the geometry of a loaded scene."""

import io
import json
import struct

import numpy as np
from PIL import Image

from viewer.scene.data import BUILT_IN_OBJECTS
from viewer.scene.load import load_scene

TRIANGLE = np.float32([(0, 0, 0), (1, 0, 0), (0, 1, 0)])
COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class GltfBuilder:
    def __init__(self, **tree):
        self.tree = {"asset": {"version": "2.0"}, **tree}
        self.data = bytearray()

    def add_item(self, collection, **item):
        self.tree.setdefault(collection, []).append(item)
        return len(self.tree[collection]) - 1

    def add_buffer_view(self, data, **properties):
        self.data += bytes(-len(self.data) % 4) + data
        return self.add_item(
            "bufferViews", buffer=0, byteOffset=len(self.data) - len(data), byteLength=len(data), **properties
        )

    def add_accessor(self, values, **properties):
        values = np.asarray(values).reshape(len(values), -1)
        layout = {"count": len(values), "type": ACCESSOR_TYPES[values.shape[1]]}
        layout["componentType"] = COMPONENT_TYPES[values.dtype.name]
        return self.add_item("accessors", bufferView=self.add_buffer_view(values.tobytes()), **layout | properties)

    def create_primitive(self, positions=TRIANGLE, indices=None, **properties):
        """Upper-case keywords are attributes: arrays, or accessor indices."""
        attributes = {"POSITION": positions} | {key: properties.pop(key) for key in list(properties) if key.isupper()}
        if indices is not None:
            properties["indices"] = self.add_accessor(np.uint32(indices).ravel())
        return {
            "attributes": {
                name: value if isinstance(value, int) else self.add_accessor(value)
                for name, value in attributes.items()
            }
        } | properties

    def add_mesh(self, *args, **properties):
        return self.add_item("meshes", primitives=[self.create_primitive(*args, **properties)])

    def add_mesh_node(self, *args, **properties):
        return self.add_item("nodes", mesh=self.add_mesh(*args, **properties))

    def add_texture(self, data=None, **properties):
        image = self.add_item("images", bufferView=self.add_buffer_view(data or encode_png()), mimeType="image/png")
        return self.add_item("textures", source=image, **properties)

    def add_animation(self, *channels, interpolation="LINEAR", **properties):
        """Each of `channels` is (node index, target path, times, keys)."""
        accessor_pairs = [[self.add_accessor(np.float32(values)) for values in channel[2:]] for channel in channels]
        samplers = [{"input": times, "output": keys, "interpolation": interpolation} for times, keys in accessor_pairs]
        targets = [
            {"sampler": index, "target": {"node": channel[0], "path": channel[1]}}
            for index, channel in enumerate(channels)
        ]
        return self.add_item("animations", samplers=samplers, channels=targets, **properties)

    def save_file(self, path, uri="data.bin"):
        if path.suffix.lower() == ".gltf":
            (path.parent / "data.bin").write_bytes(self.data)
            path.write_text(json.dumps(self.tree | {"buffers": [{"uri": uri, "byteLength": len(self.data)}]}))
            return path
        text = json.dumps(self.tree | {"buffers": [{"byteLength": len(self.data)}]}).encode()
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN") + self.data
        )
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return path

    def save_and_load(self, directory, **options):
        return load_at_origin(self.save_file(directory / "scene.glb"), **options)


def encode_png(pixels=(((255, 0, 0),), ((0, 0, 255),)), dtype=np.uint8):
    file = io.BytesIO()
    Image.fromarray(np.array(pixels, dtype)).save(file, "PNG")
    return file.getvalue()


def load_at_origin(path, **options):
    return load_scene(str(path), **{"start": (0, 0, 0)} | options)


def get_file_objects(scene):
    return scene.objects[len(BUILT_IN_OBJECTS) : -1 if scene.has_generated_ground else None]


def get_only_mesh(scene):
    ((mesh,),) = (item.meshes for item in get_file_objects(scene))
    return mesh


def get_triangle_corners(scene):
    """Returns (triangles, 3, 3) positions in world space."""
    return np.concatenate(
        [
            mesh.positions[mesh.triangles] @ item.rest_from_object[:3, :3].T + item.rest_from_object[:3, 3]
            for item in get_file_objects(scene)
            for mesh in item.meshes
        ]
    )


def compute_area_vectors(scene):
    a, b, c = get_triangle_corners(scene).swapaxes(0, 1)
    return np.cross(b - a, c - a) / 2
