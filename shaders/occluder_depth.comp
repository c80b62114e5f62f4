// Computes the inverse depths with which sample_history.glsl detects occlusion.
// In:  the source's `depth_id`, and `dilated_depth` from dilate_depth.comp.
// Out: one slot of `occluder_depth`, whose channels sample_history.glsl describes.

uniform sampler2D depth_id;
uniform sampler2D dilated_depth;
layout(rgba16f) writeonly uniform image2DArray occluder_depth;
uniform int slot;

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(occluder_depth).xy;
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    float inverse_depth = 0.0;
    for (int tap = 0; tap < 4; tap++) {
        vec2 tap_uv = uv + (vec2(tap & 1, tap >> 1) - 0.5) * 1.4 / vec2(size);
        inverse_depth += 0.25 * textureLod(depth_id, tap_uv, 0.0).r;
    }
    vec2 dilated = max(textureLod(dilated_depth, uv, 0.0).rg, inverse_depth);
    imageStore(occluder_depth, ivec3(texel, slot), vec4(inverse_depth, dilated, 0.0));
}
