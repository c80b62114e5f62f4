// Measures how much detail the source has of its own.
// In:  see motif_sky.glsl.
// Out: for each cell of a few texels, the mean colour gradient (r) and the fraction that is sky (g).
#include "motif_sky.glsl"

layout(rg16f) writeonly uniform image2D cell_statistics;

const vec2 PHOTO_SKY_GRADIENT = vec2(0.012, 0.03);  // in a photo, a cell with more detail than this is not sky

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(cell, imageSize(cell_statistics)))) return;
    vec2 cell_size = 1.0 / vec2(imageSize(cell_statistics));
    vec2 uv = (vec2(cell) + 0.5) * cell_size;
    vec3 centre = textureLod(colour, uv, 0.0).rgb;
    vec2 sum = vec2(0.0);
    for (int tap = 0; tap < 4; tap++) {
        vec2 offset = (vec2(tap & 1, tap >> 1) - 0.5) * cell_size;
        sum += vec2(distance(textureLod(colour, uv + 1.3 * offset, 0.0).rgb, centre), get_sky_weight(uv + 0.5 * offset));
    }
    vec2 mean = 0.25 * sum;
    if (sky_detection != SKY_BY_GEOMETRY) mean.y *= 1.0 - smoothstep(PHOTO_SKY_GRADIENT.x, PHOTO_SKY_GRADIENT.y, mean.x);
    imageStore(cell_statistics, cell, vec4(mean, 0.0, 0.0));
}
