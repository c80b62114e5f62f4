// Maps a position in a lens-matched source image to the planar projection, which every matrix assumes.
// In:  the uniforms from `get_lens_uniforms` in viewer/stylize/lens_warp.py, and texture coordinates.

uniform vec4 tangents;  // left, right, bottom, top
uniform vec4 warped_tangents;
uniform float lens_warp;  // 0 for a planar image

vec2 get_tangent(vec2 uv) {
    vec2 warped = mix(warped_tangents.xz, warped_tangents.yw, uv);
    return warped * inversesqrt(1.0 - lens_warp * warped * warped);
}

vec2 get_planar_uv(vec2 uv) {
    return lens_warp == 0.0 ? uv : (get_tangent(uv) - tangents.xz) / (tangents.yw - tangents.xz);
}

// The derivative of `get_tangent`.
vec2 get_tangent_per_uv(vec2 uv) {
    vec2 tangent = get_tangent(uv);
    vec2 stretch = 1.0 + lens_warp * tangent * tangent;
    return (warped_tangents.yw - warped_tangents.xz) * stretch * sqrt(stretch);
}
