// The projected splats of one slice of the sorted order. viewer/render/splat_pass.py sizes the buffers.

struct Quad {
    vec2 centre;  // in normalised device coordinates
    uvec2 axes;  // two pairs of halves: one standard deviation along each principal axis, in pixels
    uvec2 colour;  // four halves: sRGB-encoded colour, and opacity
};

const float MIN_ALPHA = 1.0 / 255.0;
const float MAX_RADIUS_SQUARED = 8.0;

// The radius, in standard deviations, beyond which a splat is not drawn.
float get_cutoff_radius(float opacity) {
    return sqrt(min(2.0 * log(opacity / MIN_ALPHA), MAX_RADIUS_SQUARED));
}
