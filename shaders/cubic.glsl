// Bicubic sampling (Keys' kernel) in five bilinear taps; the four corner taps have small weights and are omitted.
// Bilinear sampling would blur strokes by an amount that varies with their subtexel position.
// In:  SHARPNESS, which the including shader defines. Catmull-Rom is 0.5, which still blurs under repeated resampling.
//      With FLAT defined, `image` is a 2D texture in place of an array, and `coords.z` is ignored.
// Out: the filtered value, in the colour space of `image`.
#ifdef FLAT
#define IMAGE sampler2D
#define TAP(u, v) textureLod(image, vec2(u, v), 0.0)
#else
#define IMAGE sampler2DArray
#define TAP(u, v) textureLod(image, vec3(u, v, coords.z), 0.0)
#endif

vec4 sample_bicubic(IMAGE image, vec3 coords, vec2 size) {
    vec2 uv = coords.xy;
    vec2 centre = floor(uv * size - 0.5) + 0.5;
    vec2 t = uv * size - centre;
    vec2 outer_weight = -SHARPNESS * t * (1.0 - t);
    vec2 low_weight = outer_weight * (1.0 - t);
    vec2 high_weight = outer_weight * t;
    vec2 middle_weight = 1.0 - low_weight - high_weight;
    vec2 middle_uv = (centre + (t * t * (3.0 - 2.0 * t) - low_weight) / middle_weight) / size;
    vec2 low_uv = (centre - 1.0) / size;
    vec2 high_uv = (centre + 2.0) / size;
    vec4 sum = TAP(middle_uv.x, middle_uv.y) * (middle_weight.x * middle_weight.y)
        + TAP(low_uv.x, middle_uv.y) * (low_weight.x * middle_weight.y)
        + TAP(high_uv.x, middle_uv.y) * (high_weight.x * middle_weight.y)
        + TAP(middle_uv.x, low_uv.y) * (middle_weight.x * low_weight.y)
        + TAP(middle_uv.x, high_uv.y) * (middle_weight.x * high_weight.y);
    return sum / (middle_weight.x + middle_weight.y - middle_weight.x * middle_weight.y);
}
