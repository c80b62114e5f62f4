"""Reads a glTF file's KHR_lights_punctual lights."""

import math
from collections.abc import Mapping

import numpy as np

from viewer.core.geometry import Matrix
from viewer.scene.data import PunctualLight
from viewer.scene.formats.gltf_document import Document, Json, get_extension, read_numbers

_PUNCTUAL = "KHR_lights_punctual"


def read_lights(
    document: Document, nodes: Mapping[int, Json], node_transforms: Mapping[int, Matrix]
) -> list[PunctualLight]:
    lights = []
    for index, node in nodes.items():
        if "light" not in (reference := get_extension(node, _PUNCTUAL)):
            continue
        light = get_extension(document.tree, _PUNCTUAL)["lights"][reference["light"]]
        transform = node_transforms[index]
        colour = np.maximum(
            np.multiply(read_numbers(light, "color", (1.0,) * 3), read_numbers(light, "intensity", 1.0)), 0
        )
        cone_cosines = PunctualLight.cone_cosines
        if light["type"] == "spot":
            spot = light.get("spot", {})
            outer_cosine = math.cos(read_numbers(spot, "outerConeAngle", math.pi / 4))
            cone_cosines = outer_cosine, max(math.cos(read_numbers(spot, "innerConeAngle", 0.0)), outer_cosine + 0.02)
        if colour.any() and transform[:3, 2].any():
            position = None if light["type"] == "directional" else tuple(transform[:3, 3].tolist())
            light_range = max(read_numbers(light, "range", 0.0), 0.0) or PunctualLight.range
            lights.append(
                PunctualLight(
                    position, tuple((-transform[:3, 2]).tolist()), tuple(colour.tolist()), cone_cosines, light_range
                )
            )
    return lights
