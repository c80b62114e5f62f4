"""Converts a Scene to JSON nodes and a list of arrays, and back. Shared meshes, textures and arrays stay shared.

A node is a list: a type name, followed by the items or fields. Each of those is a JSON scalar, or `[index]` of an
earlier node. Decoding constructs only containers, paths, arrays and the dataclasses of a scene.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from viewer.scene import animation, data
from viewer.scene.splats import data as splat_data

ARRAY_ALIGNMENT_BYTES = 64

_DATACLASSES: dict[str, Any] = {
    name: value
    for module in (animation, data, splat_data)
    for name, value in vars(module).items()
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}
_SCALAR_TYPES = {type(None), bool, int, float, str}


class SceneEncoder:
    """`nodes` refers to `arrays` by their offsets in one buffer, in which each starts at an aligned offset."""

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self.arrays: list[NDArray] = []
        self.byte_count = 0
        self._node_indices: dict[int, int] = {}  # by id(), so the caller must keep every encoded value alive

    def encode_value(self, value: Any) -> Any:
        """Appends the nodes of `value`, its own last. Returns a scalar, or a reference to that node."""
        if type(value) in _SCALAR_TYPES:
            return value
        if isinstance(value, np.generic):
            return value.item()
        if id(value) not in self._node_indices:
            self.nodes.append(self._build_node(value))
            self._node_indices[id(value)] = len(self.nodes) - 1
        return [self._node_indices[id(value)]]

    def _build_node(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray):
            node = ["array", value.dtype.str, self.byte_count, *value.shape]
            self.arrays.append(value)
            self.byte_count += value.nbytes + -value.nbytes % ARRAY_ALIGNMENT_BYTES
            return node
        if isinstance(value, Path):
            return ["path", str(value)]
        type_name = type(value).__name__
        if type_name == "dict":
            value = [item for pair in value.items() for item in pair]
        elif type_name in _DATACLASSES:
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        elif type_name not in ("tuple", "list"):
            raise TypeError(f"A scene cannot hold a value of type {type_name}.")
        return [type_name, *map(self.encode_value, value)]


def decode_nodes(nodes: Iterable[list[Any]], buffer: NDArray[np.uint8]) -> Any:
    """Returns the value of the last of `nodes`. Its arrays are views of `buffer`."""

    def create_array(dtype: str, offset: int, *shape: int) -> NDArray:
        return np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)

    constructors: dict[str, Callable[..., Any]] = {
        "array": create_array,
        "path": Path,
        "tuple": lambda *items: items,
        "list": lambda *items: list(items),
        "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
        **_DATACLASSES,
    }
    values: list[Any] = []
    for type_name, *items in nodes:
        values.append(constructors[type_name](*[values[item[0]] if type(item) is list else item for item in items]))
    return values[-1]
