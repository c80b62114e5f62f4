// Reprojects the history into a new source view, as the input of a recurrent net.
// In:  the source's `depth_id`, and the history buffers (sample_history.glsl) at the end of their cross-fades.
// Out: `reprojected_history`, sRGB-encoded. Alpha is the confidence: 0 outside the buffers, nearly 0 in filled holes.
// A higher value amplifies ringing with every result. A flat video needs more, since it is shown without sharpening.
const float SHARPNESS = IMAGE_FLOW == 1 ? 0.63 : 0.57;
#include "lens_warp.glsl"
#include "sample_history.glsl"

uniform sampler2D depth_id;
layout(rgba8) writeonly uniform image2D reprojected_history;

uniform vec3 eye_translation;  // since this eye's previous result, in eye space, in metres

// Confidence falls over this range of relative scale change between results, so that the net redraws the strokes.
const vec2 SCALE_CHANGE_RANGE = vec2(0.01, 0.05);
// A net has artefacts at its borders, which a slow rotation would drag into the view as a band.
const vec2 BORDER_FADE_PX = vec2(2.0, 16.0);
const float MAX_CONFIDENCE = 0.915;
const float SCALED_CONFIDENCE = 0.45;
// Strokes beside an object follow its outline. They are redrawn once it moves away, or they would trail it like a comb.
const float TRAIL_CONFIDENCE = 0.1;
const vec2 TRAIL_PARALLAX_PX = vec2(1.5, 5.0);
const float THIN_CONFIDENCE = 0.3;

// The relative stretch of the history that an object's own motion causes, as at the limb of a rotating sphere.
float compute_stretch(vec2 uv, vec4 point, int transform_index, vec2 texel_size) {
    float maximum = 0.0;
    for (int n = 0; n < 2 * sign(transform_index); n++) {
        vec2 neighbour_uv = uv + texel_size * vec2(1 - n, n);
        vec2 neighbour = textureLod(depth_id, neighbour_uv, 0.0).rg;
        vec2 lengths;
        for (int with_motion = 0; with_motion < 2; with_motion++) {
            mat4x3 history_from_view = history_from_image[2 * transform_index * with_motion + current_eye];
            vec3 from = history_from_view * point;
            vec3 to = history_from_view * vec4(get_planar_uv(neighbour_uv), 1.0, neighbour.x);
            lengths[with_motion] = distance(from.xy / from.z, to.xy / to.z);
        }
        if (abs(neighbour.x - point.w) < 0.05 * point.w) maximum = max(maximum, abs(lengths.y / lengths.x - 1.0));
    }
    return maximum;
}

// 1 on or next to an object too thin to keep its own history, which would erode into the background's.
float detect_thin_object(ivec2 texel, ivec2 size, float inverse_depth) {
    float maximum = 0.0;
    for (int n = 0; n < 2; n++) {
        ivec2 axis = ivec2(1 - n, n);
        vec4 depths;
        for (int k = 0; k < 4; k++)
            depths[k] = texelFetch(depth_id, clamp(texel + (2 * k - 3) * axis, ivec2(0), size - 1), 0).r;
        float outer = max(depths.x, depths.w) + 1e-3;
        float inner = max(max(depths.y, depths.z), inverse_depth) + 1e-3;
        maximum = max(maximum, 1.0 - outer / inner);
    }
    return smoothstep(0.1, 0.25, maximum);
}

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(reprojected_history);
    if (any(greaterThanEqual(texel, size))) return;
    vec2 uv = (vec2(texel) + 0.5) / vec2(size);
    vec2 texel_depth_id = texelFetch(depth_id, texel, 0).rg;
    vec4 point = vec4(get_planar_uv(uv), 1.0, texel_depth_id.x);
    vec4 history = sample_history(point, texel_depth_id.y, 1.0);
    vec3 ray = vec3(get_tangent(uv), -1.0);
    float scale_change = abs(dot(eye_translation, ray)) * texel_depth_id.x / dot(ray, ray)
        + compute_stretch(uv, point, unpack_transform_index(texel_depth_id.y), 1.0 / vec2(size));
    float confidence = (1.0 - disocclusion)
        * mix(MAX_CONFIDENCE, SCALED_CONFIDENCE, smoothstep(SCALE_CHANGE_RANGE.x, SCALE_CHANGE_RANGE.y, scale_change));
    confidence *= mix(1.0, THIN_CONFIDENCE, detect_thin_object(texel, size, texel_depth_id.x));
    float trail = smoothstep(TRAIL_PARALLAX_PX.x, TRAIL_PARALLAX_PX.y, occluder_parallax_px);
    confidence *= mix(1.0, TRAIL_CONFIDENCE, trail);
    confidence *= smoothstep(BORDER_FADE_PX.x, BORDER_FADE_PX.y, border_distance_px);
#if IMAGE_FLOW
    confidence = (1.0 - disocclusion) * MAX_CONFIDENCE;  // the compiler removes the terms above, which need depth
#endif
    bool is_history_valid = is_outside_history == 0.0 && !is_unstyled;
    imageStore(reprojected_history, texel, vec4(history.rgb, is_history_valid ? max(confidence, 1.0 / 255.0) : 0.0));
}
