// Computes the position of each pixel's surface point at another time, or in the rest pose.
// In:  the view's inverse depth and surface ids; two slots of the skinning cache.
// Out: world-space points. Only those on animated meshes are displaced, and those of the sky are meaningless.
#include "skinned_vertices.glsl"

uniform sampler2D depth_id;
layout(rgba32f) writeonly uniform image2D points;
uniform mat4 world_from_image;
uniform ivec2 slots;  // of the view's time, and of the other time

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(points);
    if (any(greaterThanEqual(pixel, size))) return;
    vec2 texel = texelFetch(depth_id, pixel, 0).rg;
    vec3 point = (world_from_image * vec4((vec2(pixel) + 0.5) / vec2(size), 1.0, texel.x)).xyz / max(texel.x, 1e-9);
    if (is_skinned(texel.y)) point += compute_skinned_offset(texel.y, point, slots.x, slots.y);
    imageStore(points, pixel, vec4(point, 1.0));
}
