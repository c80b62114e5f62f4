"""Evaluates glTF animations directly from the specification's formulas. Shares no code with the viewer."""

import json
import struct

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation, Slerp

COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "i2", 5123: "u2", 5125: "u4", 5126: "f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class ReferenceAnimator:
    def __init__(self, path):
        data = path.read_bytes()
        if path.suffix == ".glb":
            (length,) = struct.unpack_from("<I", data, 12)
            self.tree = json.loads(data[20 : 20 + length])
            self.data = data[28 + length :]
        else:
            self.tree = json.loads(data)
            self.data = (path.parent / self.tree["buffers"][0]["uri"]).read_bytes()

    def read_accessor(self, index):
        accessor = self.tree["accessors"][index]
        view = self.tree["bufferViews"][accessor["bufferView"]]
        dtype = np.dtype(COMPONENT_TYPES[accessor["componentType"]])
        shape = (accessor["count"], COMPONENT_COUNTS[accessor["type"]])
        start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        return np.ndarray(
            shape, dtype, self.data, start, (view.get("byteStride", shape[1] * dtype.itemsize), dtype.itemsize)
        )

    def evaluate_sampler(self, sampler, time_s, is_rotation):
        times = self.read_accessor(sampler["input"])[:, 0].astype(float)
        interpolation = sampler.get("interpolation", "LINEAR")
        keys = self.read_accessor(sampler["output"]).astype(float)
        time_s = np.clip(time_s, times[0], times[-1])
        if interpolation == "CUBICSPLINE":
            in_tangents, values, out_tangents = keys.reshape(len(times), 3, -1).swapaxes(0, 1)
            key_index = min(np.searchsorted(times, time_s, "right"), len(times) - 1)
            return CubicHermiteSpline(
                times[key_index - 1 : key_index + 1],
                values[key_index - 1 : key_index + 1],
                [out_tangents[key_index - 1], in_tangents[key_index]],
            )(time_s)
        keys = keys.reshape(len(times), -1)
        if interpolation == "STEP":
            return keys[np.searchsorted(times, time_s, "right") - 1]
        if is_rotation:
            return Slerp(times, Rotation.from_quat(keys))(time_s).as_quat()
        return np.array([np.interp(time_s, times, column) for column in keys.T])

    def compute_triangles(self, animation, time_s):
        """Maps the index of each node that has a mesh to its (n, 3, 3) triangles at `time_s`."""
        nodes = [dict(node) for node in self.tree["nodes"]]
        clip = self.tree["animations"][animation]
        time_s %= max(float(self.read_accessor(sampler["input"]).max()) for sampler in clip["samplers"])
        for channel in clip["channels"]:
            path = channel["target"]["path"]
            sampler = clip["samplers"][channel["sampler"]]
            nodes[channel["target"]["node"]][path] = self.evaluate_sampler(sampler, time_s, path == "rotation")
        parents = {child: index for index, node in enumerate(nodes) for child in node.get("children", [])}

        def compute_world_matrix(index):
            node = nodes[index]
            matrix = np.eye(4)
            matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
            matrix[:3, 3] = node.get("translation", 0)
            matrix = np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else matrix
            return compute_world_matrix(parents[index]) @ matrix if index in parents else matrix

        triangles_by_node = {}
        for index, node in enumerate(nodes):
            if "mesh" not in node:
                continue
            for primitive in self.tree["meshes"][node["mesh"]]["primitives"]:
                attributes = {
                    name: self.read_accessor(accessor_index) for name, accessor_index in primitive["attributes"].items()
                }
                points = attributes["POSITION"].astype(float)
                matrices = compute_world_matrix(index)
                for weight, target in zip(node.get("weights", []), primitive.get("targets", []), strict=False):
                    points += weight * self.read_accessor(target["POSITION"])
                if "skin" in node:
                    skin = self.tree["skins"][node["skin"]]
                    joints = (
                        list(map(compute_world_matrix, skin["joints"]))
                        @ self.read_accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT
                    )
                    set_indices = [name[-1] for name in attributes if name.startswith("JOINTS")]
                    matrices = sum(
                        np.einsum("vk,vkij->vij", attributes[f"WEIGHTS_{n}"], joints[attributes[f"JOINTS_{n}"]])
                        for n in set_indices
                    )
                points = (matrices @ np.insert(points, 3, 1, 1)[..., None])[:, :3, 0]
                corners = self.read_accessor(primitive["indices"]) if "indices" in primitive else np.arange(len(points))
                triangles_by_node[index] = points[corners.ravel()].reshape(-1, 3, 3)
        return triangles_by_node
