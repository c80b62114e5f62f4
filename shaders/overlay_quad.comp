// Draws a textured quad with rounded corners over an eye image, by intersecting each pixel's ray with its plane.
// In: quad_texture. In and out: the eye's colour and its depth_id (inverse depth, surface id).
// Colour space: sRGB-encoded throughout, blending included.

#include "rounded_box.glsl"

uniform sampler2D quad_texture;
layout(rgba8) uniform image2D colour;
layout(rg32f) uniform image2D depth_id;

uniform mat4 quad_from_image;  // the quad is centred on its origin and faces +Z
uniform vec4 region;           // pixel bounds: minimum (inclusive) and maximum (exclusive)
uniform vec4 shape;            // in metres: width, height, corner radius, border width
uniform vec4 appearance;       // opacity, brightness, displayed fraction of the texture's height, surface id
uniform int occluder_mask;     // bit n: object_id n occludes the quad when nearer; bit 31 stands for all higher ids
uniform float ring_m;          // if positive, only a band of this width is drawn inside the border
uniform bool is_framed;        // the border is a raised picture frame

const vec3 BORDER_COLOUR = vec3(0.93, 0.92, 0.89);
const vec3 FRAME_COLOUR = vec3(0.86, 0.66, 0.28);
const float FRAME_HEIGHT = 0.7;  // relative to the border width
// A rotated grid of taps on a finer mip level keeps small text sharp at grazing angles, without aliasing.
const vec2 TAPS[4] = vec2[](vec2(0.125, 0.375), vec2(0.375, -0.125), vec2(-0.125, -0.375), vec2(-0.375, 0.125));

// Returns the intersection of a pixel's ray with the plane at `height` above the quad: x, y and view depth.
vec3 intersect_plane(vec2 pixel, float height) {
    vec3 origin = quad_from_image[3].xyz - vec3(0.0, 0.0, height);
    vec3 ray = (quad_from_image * vec4(pixel / vec2(imageSize(colour)), 1.0, 0.0)).xyz;
    float depth = origin.z / max(-ray.z, 1e-6);
    return vec3(origin.xy + depth * ray.xy, depth);
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy) + ivec2(region.xy);
    if (any(greaterThanEqual(pixel, ivec2(region.zw)))) return;
    vec2 centre = vec2(pixel) + 0.5;
    vec3 point = intersect_plane(centre, 0.0);
    if (point.z < NEAR_M || point.z > 100.0) return;
    vec2 step_x = intersect_plane(centre + vec2(1.0, 0.0), 0.0).xy - point.xy;
    vec2 step_y = intersect_plane(centre + vec2(0.0, 1.0), 0.0).xy - point.xy;

    float distance_m = compute_box_distance(point.xy, shape.xy, shape.z);
    vec2 gradient = vec2(compute_box_distance(point.xy + step_x, shape.xy, shape.z),
                      compute_box_distance(point.xy + step_y, shape.xy, shape.z)) - distance_m;
    float pixel_m = clamp(length(gradient), 1e-6, 0.1 * shape.y);
    vec3 border_point = is_framed ? intersect_plane(centre, FRAME_HEIGHT * shape.w) : point;
    vec2 edge_offset = abs(border_point.xy) - 0.5 * shape.xy;
    float border_distance_m = is_framed ? max(edge_offset.x, edge_offset.y) : distance_m;  // in the border's plane
    float coverage = clamp(0.5 - (min(distance_m, border_distance_m) - shape.w) / pixel_m, 0.0, 1.0) * appearance.x;
    if (ring_m > 0.0) coverage *= clamp(0.5 + (distance_m + ring_m) / pixel_m, 0.0, 1.0);
    if (coverage <= 0.0) return;

    vec2 stored_depth_id = imageLoad(depth_id, pixel).xy;
    int object_id = is_skinned(stored_depth_id.y) ? 31 : min(unpack_object_id(stored_depth_id.y), 31);
    if (stored_depth_id.x * point.z > 1.0 && ((occluder_mask >> object_id) & 1) == 1) return;

    vec2 uv_per_m = vec2(1.0, appearance.z) / shape.xy;
    vec2 uv = point.xy * uv_per_m + vec2(0.5, 1.0 - 0.5 * appearance.z);
    vec2 du = step_x * uv_per_m;
    vec2 dv = step_y * uv_per_m;
    vec3 texel = vec3(0.0);
    for (int tap = 0; tap < 4; tap++)
        texel += 0.25 * textureGrad(quad_texture, uv + TAPS[tap].x * du + TAPS[tap].y * dv, 0.4 * du, 0.4 * dv).rgb;
    vec3 border_colour = is_framed ? 0.45 * FRAME_COLOUR : BORDER_COLOUR;
    if (shape.w > 0.0) texel = mix(texel, border_colour, clamp(0.5 + distance_m / pixel_m, 0.0, 1.0));
    if (is_framed) {
        // The frame's profile is two ridges and a groove, light_sign from the top left.
        float light_sign = edge_offset.y > edge_offset.x ? sign(border_point.y) : -0.6 * sign(border_point.x);
        float phase = 9.4 * border_distance_m / shape.w;
        float relief = min(shape.w / pixel_m / 8.0, 1.0) * (0.2 * light_sign * cos(phase) + 0.12 * sin(phase));
        float frame_coverage = clamp(0.5 + min(border_distance_m, shape.w - border_distance_m) / pixel_m, 0.0, 1.0);
        texel = mix(texel, FRAME_COLOUR * (0.88 + relief) + 0.3 * max(relief, 0.0), frame_coverage);
        point.z = mix(point.z, border_point.z, step(0.5, frame_coverage));
    }

    imageStore(colour, pixel, vec4(mix(imageLoad(colour, pixel).rgb, texel * appearance.y, coverage), 1.0));
    imageStore(depth_id, pixel, vec4(1.0 / point.z, appearance.w, 0.0, 0.0));
}
