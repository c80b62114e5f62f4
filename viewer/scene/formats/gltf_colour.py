"""Reduces a glTF material's reflectance model to the matte colour and opacity that the renderer draws.

Colour arrays are linear and have their channels on axis 0, so the same functions serve factors and textures.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viewer.scene.formats.gltf_document import Json, get_extension, read_numbers
from viewer.scene.formats.meshes import detect_colour_scale

DIELECTRIC_SPECULAR = 0.04
MAX_METAL_DIFFUSE = 0.1
# The opacity of clear glass, so that it remains visible without reflections.
GLASS_ALPHA = 0.25
# The weight of a tint's mean channel against its lowest. At 0, saturated glass would be opaque.
TINT_LEAKAGE = 0.2

Term = Literal["base", "specular", "sheen", "emission", "transmission", "metallic"]
# The texture channel that each scalar term reads, without sRGB decoding.
SCALAR_CHANNELS: dict[Term, int] = {"transmission": 0, "metallic": 2}


class ColourInput(NamedTuple):
    factor: tuple[float, ...]
    texture_info: Json  # empty without a texture


def read_colour_inputs(material: Json) -> dict[Term, ColourInput]:
    """Returns `base` (RGBA), and each other term that changes the colour or opacity of `material`."""
    metallic_roughness = material.get("pbrMetallicRoughness", {})
    specular_glossiness = get_extension(material, "KHR_materials_pbrSpecularGlossiness")
    prefix = "diffuse" if specular_glossiness else "baseColor"
    surface = specular_glossiness or metallic_roughness
    factor = np.array(read_numbers(surface, f"{prefix}Factor", (1.0,) * 4))
    factor[:3] /= detect_colour_scale(factor[:3])
    base = ColourInput(tuple(factor.clip(0, 1).tolist()), surface.get(f"{prefix}Texture", {}))
    inputs: dict[Term, ColourInput] = {"base": base}

    if specular_glossiness:
        specular = _read_input(specular_glossiness, "specularFactor", "specularGlossinessTexture", (1.0,) * 3)
        if _may_be_metal(base, specular):
            inputs["specular"] = specular
    if sheen := get_extension(material, "KHR_materials_sheen"):
        # The fraction of diffuse illumination that the sheen lobe reflects, as a linear approximation.
        albedo = 0.1 + 0.25 * min(max(read_numbers(sheen, "sheenRoughnessFactor", 0.0), 0.0), 1.0)
        inputs["sheen"] = _read_input(sheen, "sheenColorFactor", "sheenColorTexture", (0.0,) * 3, albedo)
    if get_extension(material, "VRMC_materials_mtoon"):  # drawn unlit, which has no separate emission
        inputs["emission"] = _read_input(material, "emissiveFactor", "emissiveTexture", (0.0,) * 3)
    glass = get_extension(material, "KHR_materials_transmission")
    if read_numbers(glass, "transmissionFactor", 0.0) > 0:
        inputs["transmission"] = _read_input(glass, "transmissionFactor", "transmissionTexture", 0.0)
        # The format's default of 1 would cancel the transmission that the author requested.
        default = 1.0 if "metallicRoughnessTexture" in metallic_roughness else 0.0
        inputs["metallic"] = _read_input(metallic_roughness, "metallicFactor", "metallicRoughnessTexture", default)
        inputs["base"] = base._replace(factor=tuple(np.multiply(base.factor, _read_attenuation(material)).tolist()))
    return {term: value for term, value in inputs.items() if term == "base" or any(value.factor)}


def combine_terms(terms: Mapping[Term, NDArray], alpha_mode: str, alpha_cutoff: float) -> tuple[NDArray, NDArray]:
    """Returns (RGB, alpha). With a `transmission` term, alpha is for blending, whatever `alpha_mode` is."""
    colour = terms["base"][:3]
    alpha = terms["base"][3:]
    if "specular" in terms:
        # A metal's colour is its specular term. It counts to the extent that it exceeds the diffuse term.
        specular = np.where(terms["specular"].max(0) > 2 * DIELECTRIC_SPECULAR, terms["specular"], 0)
        diffuse_ratio = colour.max(0) / np.maximum(specular.max(0), 1e-6)
        colour = colour + specular * np.maximum(1 - diffuse_ratio**2, 0)
    if "sheen" in terms:
        colour = colour * (1 - terms["sheen"].max(0)) + terms["sheen"]
    if "emission" in terms:
        colour = colour + terms["emission"]
    if "transmission" in terms:
        # Alpha blending attenuates all channels equally. The background supplies the tint's achromatic part, and
        # the surface supplies the remainder, so the sum over a white background is the tint.
        achromatic = (1 - TINT_LEAKAGE) * colour.min(0) + TINT_LEAKAGE * colour.mean(0)
        transmitted = (1 - GLASS_ALPHA) * terms["transmission"] * (1 - terms.get("metallic", 0)) * achromatic.clip(0, 1)
        colour = (colour - transmitted) / (1 - transmitted)
        if alpha_mode == "OPAQUE":
            alpha = np.ones_like(alpha)
        elif alpha_mode == "MASK":
            alpha = (alpha >= alpha_cutoff).astype(alpha.dtype)
        alpha = alpha * (1 - transmitted)
    return colour.clip(0, 1), alpha


def _read_input(
    properties: Json, factor_key: str, texture_key: str, default: float | tuple[float, ...], scale: float = 1.0
) -> ColourInput:
    factor = scale * np.atleast_1d(read_numbers(properties, factor_key, default)).clip(0, 1)
    return ColourInput(tuple(factor.tolist()), properties.get(texture_key, {}))


def _may_be_metal(diffuse: ColourInput, specular: ColourInput) -> bool:
    """Converters from Phong materials write a constant grey `specular` as a highlight strength, not as a colour."""
    if max(specular.factor) <= 2 * DIELECTRIC_SPECULAR:
        return False
    is_grey = max(specular.factor) - min(specular.factor) < DIELECTRIC_SPECULAR
    return bool(specular.texture_info) or not is_grey or max(diffuse.factor[:3]) < MAX_METAL_DIFFUSE


def _read_attenuation(material: Json) -> NDArray:
    """Returns the RGBA transmittance of KHR_materials_volume over its `thicknessFactor` (Beer-Lambert law)."""
    volume = get_extension(material, "KHR_materials_volume")
    distance = read_numbers(volume, "attenuationDistance", 0.0)
    if distance <= 0:
        return np.ones(4)
    colour = np.clip([*read_numbers(volume, "attenuationColor", (1.0,) * 3), 1.0], 0, 1)
    # Thickness is in mesh units and distance in world units, so their ratio is an estimate and is bounded.
    return colour ** min(max(read_numbers(volume, "thicknessFactor", 0.0) / distance, 0.0), 2.0)
