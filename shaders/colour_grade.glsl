// Applies or inverts a `Grade` of viewer/motifs/grade.py: an affine map, and then a tone curve for each channel.
// In and out: sRGB-encoded colour.

// Each column is a knot of the curves, which are linear between knots.
uniform mat4 knot_inputs;
uniform mat4 knot_outputs;
uniform float end_slope;  // beyond the outer knots

vec3 evaluate_curves(vec3 rgb, mat4 inputs, mat4 outputs, float slope) {
    vec3 result = outputs[0].rgb + slope * (rgb - clamp(rgb, inputs[0].rgb, inputs[3].rgb));
    for (int n = 0; n < 3; n++) {
        vec3 fraction = clamp((rgb - inputs[n].rgb) / (inputs[n + 1].rgb - inputs[n].rgb), 0.0, 1.0);
        result += fraction * (outputs[n + 1].rgb - outputs[n].rgb);
    }
    return result;
}

vec3 apply_grade(vec3 rgb, mat4 matrix) {
    return evaluate_curves((matrix * vec4(rgb, 1.0)).rgb, knot_inputs, knot_outputs, end_slope);
}

vec3 invert_grade(vec3 rgb, mat4 inverse_matrix) {
    return (inverse_matrix * vec4(evaluate_curves(rgb, knot_outputs, knot_inputs, 1.0 / end_slope), 1.0)).rgb;
}
