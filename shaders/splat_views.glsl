// Colours a point of the proxy mesh or of the sky from images of the splats, so that its cost is independent of them.
// In:  `splat_views` from splat_composite.comp, and the `View` block. If `splat_view_layer` is negative, layer 0 is
//      exactly the current view. Otherwise it is the nearer of two layers that were drawn from recent poses.
// Out: sRGB-encoded colour.
const float SHARPNESS = 0.5;
#include "cubic.glsl"

uniform sampler2DArray splat_views;

// A view's texel occludes a point if it is nearer by this fraction of the point's inverse depth, plus this per metre.
const vec2 OCCLUSION_TOLERANCE = vec2(0.04, 0.01);
const float MIN_PARALLAX = 0.004;  // as a fraction of a view; with less, the nearer view is right even beside occluders
const float BORDER_FADE = 0.03;  // as a fraction of a view

// Returns u, v and the inverse depth of the homogeneous `point`. Behind the view, u and v are far out of range.
vec3 project_to_view(vec4 point, int layer) {
    vec4 projected = splat_image_from_world[layer] * point;
    return projected.z > 1e-4 ? projected.xyw / projected.z : vec3(-1.0, -1.0, 0.0);
}

float get_border_weight(vec2 uv) {
    vec2 margin = min(uv, 1.0 - uv);
    return clamp(min(margin.x, margin.y) / BORDER_FADE, 0.0, 1.0);
}

// Returns the inverse depth of the surface that hides `projected` in a view, or 0 if there is none.
float find_occluder(vec3 projected, int layer) {
    vec4 depths = textureGather(splat_views, vec3(projected.xy, layer), 3);
    float nearest = max(max(depths.x, depths.y), max(depths.z, depths.w));
    return nearest - projected.z > OCCLUSION_TOLERANCE.x * projected.z + OCCLUSION_TOLERANCE.y ? nearest : 0.0;
}

// `point` is in world space; w is 0 for a direction. `fallback` is used outside both views.
vec3 sample_splat_views(vec4 point, vec3 fallback) {
    if (splat_view_layer < 0) return texelFetch(splat_views, ivec3(gl_FragCoord.xy, 0), 0).rgb;
    int layer = splat_view_layer;
    vec3 projected = project_to_view(point, layer);
    float weight = get_border_weight(projected.xy);
    float occluder = find_occluder(projected, layer);
    if (occluder > 0.0 || weight < 1.0) {
        vec3 other = project_to_view(point, 1 - layer);
        float other_weight = get_border_weight(other.xy);
        vec3 eye = world_from_image[3].xyz;
        float parallax = occluder * length((splat_image_from_world[layer] * vec4(eye, 1.0)).xyz);
        bool is_other_better = parallax > MIN_PARALLAX && find_occluder(other, 1 - layer) == 0.0;
        if (other_weight > weight || (is_other_better && other_weight == weight)) {
            layer = 1 - layer;
            projected = other;
            weight = other_weight;
        } else if (occluder > 0.0) {
            // Neither view shows the point. At the occluder's depth, this pixel's ray passes just beside the occluder.
            vec3 ray = point.xyz - point.w * eye;
            float depth = (splat_image_from_world[layer] * vec4(ray, 0.0)).z;
            projected = project_to_view(vec4(eye + ray / max(depth * occluder, 1e-4), 1.0), layer);
        }
    }
    vec3 colour = sample_bicubic(splat_views, vec3(projected.xy, layer), vec2(textureSize(splat_views, 0).xy)).rgb;
    return mix(fallback, colour, weight);
}
