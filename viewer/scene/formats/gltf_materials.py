"""Maps glTF materials onto the renderer's Material."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from viewer.scene.data import Material, TextureData, Wrap
from viewer.scene.formats.gltf_colour import SCALAR_CHANNELS, Term, combine_terms, read_colour_inputs
from viewer.scene.formats.gltf_document import Document, Json, get_extension, read_numbers
from viewer.scene.formats.meshes import InvalidSceneFile
from viewer.scene.formats.scans import is_scanner_name
from viewer.scene.formats.texture_baking import BakeInput
from viewer.scene.formats.textures import TextureLoader
from viewer.scene.formats.vrm import MTOON

WRAP_MODES: dict[int | None, Wrap] = {33071: "clamp", 33648: "mirror"}
GL_NEAREST = 9728
IGNORED_MAPS = {
    "normalTexture": "normal maps",
    "metallicRoughnessTexture": "metal and roughness maps",
}


@dataclass(frozen=True)
class UvMapping:
    attribute: str
    matrix: NDArray  # (2, 3): the file's (u, v, 1) to coordinates with their origin at the bottom left

    def transform_uvs(self, uvs: NDArray) -> NDArray:
        return uvs @ self.matrix[:, :2].T + self.matrix[:, 2]

    def is_equal(self, other: "UvMapping") -> bool:
        return self.attribute == other.attribute and np.array_equal(self.matrix, other.matrix)


@dataclass(frozen=True)
class MappedMaterial:
    material: Material
    mappings: tuple[UvMapping, UvMapping]  # of the colour texture, and of the emissive or occlusion texture
    uses_vertex_colours: bool


class MaterialCache:
    def __init__(self, document: Document, textures: TextureLoader) -> None:
        self._document = document
        self._textures = textures
        self._materials: dict[tuple[int | None, bool], MappedMaterial] = {}
        self._is_scan = is_scanner_name(str(document.tree["asset"].get("generator")))

    def get_material(self, primitive: Json) -> MappedMaterial:
        index = primitive.get("material")
        has_scanned_vertex_colours = self._is_scan and "COLOR_0" in primitive["attributes"]
        key = index, has_scanned_vertex_colours
        if key not in self._materials:
            definition = {} if index is None else self._document.get_item("materials", index)
            self._materials[key] = self._read_material(definition, has_scanned_vertex_colours)
        return self._materials[key]

    def _read_material(self, definition: Json, has_scanned_vertex_colours: bool) -> MappedMaterial:
        surface = definition.get("pbrMetallicRoughness", {})
        self._document.source.ignored_features |= {
            name for key, name in IGNORED_MAPS.items() if key in definition or key in surface
        }
        material, colour_mapping = self._read_colour(definition)
        strength = read_numbers(get_extension(definition, "KHR_materials_emissive_strength"), "emissiveStrength", 1.0)
        emissive = np.clip(
            np.multiply(read_numbers(definition, "emissiveFactor", (0.0,) * 3), strength), 0, 1e4
        ).tolist()
        emissive_info = definition.get("emissiveTexture", {})
        emissive_texture = self._read_texture(emissive_info)
        if emissive_info and not emissive_texture:  # The factor is usually white, so the whole surface would glow.
            emissive = [0.0, 0.0, 0.0]
        occlusion_info = definition.get("occlusionTexture", {})
        mappings = colour_mapping, _read_uv_mapping(emissive_info or occlusion_info)
        occlusion_uv_sets = [
            index for index, mapping in enumerate(mappings) if mapping.is_equal(_read_uv_mapping(occlusion_info))
        ]
        if occlusion_info and not occlusion_uv_sets:
            self._document.source.ignored_features.add("a third set of texture coordinates")
        extensions = definition.get("extensions") or {}
        has_baked_light = has_scanned_vertex_colours or (self._is_scan and material.colour_texture is not None)
        material = replace(
            material,
            emissive=tuple(emissive),
            emissive_texture=emissive_texture,
            double_sided=bool(definition.get("doubleSided")),
            unlit="KHR_materials_unlit" in extensions or MTOON in extensions or (has_baked_light and not any(emissive)),
            occlusion_texture=self._read_texture(occlusion_info) if occlusion_uv_sets else None,
            occlusion_strength=min(max(read_numbers(occlusion_info, "strength", 1.0), 0.0), 1.0),
            occlusion_uv_set=min(occlusion_uv_sets, default=0),
        )
        return MappedMaterial(material, mappings, uses_vertex_colours=MTOON not in extensions)

    def _read_colour(self, definition: Json) -> tuple[Material, UvMapping]:
        """Returns a Material with only its colour and alpha fields set, and the mapping of its colour texture."""
        alpha_mode = definition.get("alphaMode", "OPAQUE")
        if alpha_mode not in ("OPAQUE", "MASK", "BLEND"):
            raise InvalidSceneFile(f"a material has the alphaMode {alpha_mode!r}")
        cutoff = read_numbers(definition, "alphaCutoff", 0.5)
        inputs = read_colour_inputs(definition)
        textures = {term: self._read_texture(colour_input.texture_info) for term, colour_input in inputs.items()}
        # Without its texture, a factor (usually 1) would apply to the whole surface.
        terms = [
            term
            for term, colour_input in inputs.items()
            if term == "base" or textures[term] or not colour_input.texture_info
        ]
        primary_term: Term = next((term for term in terms if textures[term]), "base")
        texture = textures[primary_term]
        mapping = _read_uv_mapping(inputs[primary_term].texture_info)

        def combine_values(values: list[NDArray]) -> tuple[NDArray, NDArray]:
            return combine_terms(dict(zip(terms, values, strict=True)), alpha_mode, cutoff)

        if texture is None or terms == ["base"]:
            colour = tuple(np.concatenate(combine_values([np.array(inputs[term].factor) for term in terms])).tolist())
        else:
            bake_inputs = [
                BakeInput(
                    inputs[term].factor,
                    term_texture.pixels if (term_texture := textures[term]) else None,
                    SCALAR_CHANNELS.get(term),
                    _read_uv_mapping(inputs[term].texture_info).is_equal(mapping),
                )
                for term in terms
            ]
            pixels = self._textures.reserve_baked((*terms, alpha_mode, cutoff), bake_inputs, combine_values)
            texture = self._textures.get_texture(pixels, texture.wrap, texture.use_nearest_filter)
            colour = Material.colour
        material = Material(colour, texture, alpha_mode=alpha_mode, alpha_cutoff=cutoff)
        return replace(material, alpha_mode="BLEND") if "transmission" in terms else material, mapping

    def _read_texture(self, texture_info: Json) -> TextureData | None:
        if not texture_info:
            return None
        document = self._document
        texture = document.get_item("textures", texture_info["index"])
        candidates = [texture, get_extension(texture, "EXT_texture_webp"), get_extension(texture, "EXT_texture_avif")]
        candidates += (texture.get("extensions") or {}).values()
        index = next((candidate["source"] for candidate in candidates if "source" in candidate), None)
        if index is None:
            return None
        image = document.get_item("images", index)
        uri = image.get("uri", "")
        name = uri if uri and not uri.startswith("data:") else image.get("name") or f"images[{index}]"
        read_data = partial(document.read_uri, uri) if uri else partial(document.read_buffer_view, image["bufferView"])
        pixels = self._textures.reserve_pixels(uri or index, name, read_data)
        sampler = document.get_item("samplers", texture["sampler"]) if "sampler" in texture else {}
        wrap = WRAP_MODES.get(sampler.get("wrapS"), "repeat"), WRAP_MODES.get(sampler.get("wrapT"), "repeat")
        return self._textures.get_texture(pixels, wrap, use_nearest_filter=sampler.get("magFilter") == GL_NEAREST)


def _read_uv_mapping(texture_info: Json) -> UvMapping:
    transform = get_extension(texture_info, "KHR_texture_transform")
    offset_u, offset_v = read_numbers(transform, "offset", (0.0, 0.0))
    scale_u, scale_v = read_numbers(transform, "scale", (1.0, 1.0))
    angle = read_numbers(transform, "rotation", 0.0)
    cos = np.cos(angle)
    sin = np.sin(angle)
    # The second row also flips v, which points down in glTF and up in the renderer.
    rows = [[cos * scale_u, sin * scale_v, offset_u], [sin * scale_u, -cos * scale_v, 1 - offset_v]]
    matrix = np.array(rows, np.float32)
    return UvMapping(f"TEXCOORD_{transform.get('texCoord', texture_info.get('texCoord', 0))}", matrix)
