// Approximations that avoid pow and sin, which cost a software renderer more than all the lighting.

// Encodes linear light as sRGB, with an error under 0.03 / 255.
vec3 encode_srgb(vec3 linear_colour) {
    linear_colour = clamp(linear_colour, 0.0, 1.0);
    vec3 root2 = sqrt(linear_colour);
    vec3 root4 = sqrt(root2);
    vec3 root8 = sqrt(root4);
    vec3 curve = 0.64569013 * root2 + 0.70844906 * root4 - 0.33537251 * root8 - 0.01880426 * linear_colour;
    return mix(curve, 12.92 * linear_colour, lessThan(linear_colour, vec3(0.0031308)));
}

// Smooth waves between -1 and 1, with a period of 1.
vec4 evaluate_waves(vec4 phases) {
    vec4 triangle_wave = abs(2.0 * fract(phases) - 1.0);
    return triangle_wave * triangle_wave * (6.0 - 4.0 * triangle_wave) - 1.0;
}

// A factor near 1 that makes the edge of an expanding style transition irregular.
float compute_edge_noise(vec3 position) {
    const mat4x3 DIRECTIONS = mat4x3(1.1, 0.6, -0.4, -0.9, 1.5, 1.1, 2.1, -1.4, 2.5, -3.1, -3.7, 1.6);
    return 1.0 + dot(evaluate_waves(position * DIRECTIONS + vec4(0.2, 0.6, 0.9, 0.4)), vec4(0.05, 0.045, 0.03, 0.015));
}
