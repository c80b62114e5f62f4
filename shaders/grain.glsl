// Value noise fixed to surfaces and the sky. Nets draw no strokes on a flat colour, so this gives them features.
// In:  the `noise` texture, and a point in its object's rest space.
// Out: an offset for sRGB-encoded colour, with a standard deviation of 1 and about the same cell size on screen at any
//      distance.

uniform sampler3D noise;  // repeating white noise

// Rotates the lattice away from the axes, with which most walls are aligned.
const mat3 LATTICE_ROTATION = mat3(0.00, 0.80, 0.60, -0.80, 0.36, -0.48, -0.60, -0.48, 0.64);
// The standard deviation that remains after interpolating eight values with smoothstep weights.
const float INTERPOLATED_DEVIATION = 0.64;

float sample_value_noise(vec3 lattice_point) {
    vec3 corner = floor(lattice_point);
    vec3 fraction = lattice_point - corner;
    vec3 size = vec3(textureSize(noise, 0));
    vec3 coords = (mod(corner, size) + fraction * fraction * (3.0 - 2.0 * fraction) + 0.5) / size;
    return textureLod(noise, coords, 0.0).r;
}

// `rest_point` is homogeneous. `distance_m` is its distance from the viewer.
float compute_grain(vec4 rest_point, float distance_m, float cell_radians) {
    bool is_sky = rest_point.w == 0.0;
    vec3 point = LATTICE_ROTATION * (is_sky ? normalize(rest_point.xyz) : rest_point.xyz / rest_point.w);
    // Cell sizes are powers of two, so the pattern stays fixed as the viewer approaches and only the blend changes.
    float octave = log2((is_sky ? 1.0 : distance_m) * cell_radians);
    float fine_octave = floor(octave);
    float blend = smoothstep(0.0, 1.0, octave - fine_octave);
    vec3 lattice_point = point * exp2(-fine_octave);
    vec2 weights = normalize(vec2(1.0 - blend, blend));
    vec2 octaves = vec2(
        sample_value_noise(lattice_point + 7.0 * fine_octave),
        sample_value_noise(0.5 * lattice_point + 7.0 * (fine_octave + 1.0)));
    return dot(weights, octaves) / INTERPOLATED_DEVIATION;
}
