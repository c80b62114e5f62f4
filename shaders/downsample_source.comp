// Computes the local means that shape_cues.glsl needs.
// In:  the source's `colour` (sRGB-encoded) and `depth_id`.
// Out: for each cell of a few texels, the Gaussian-blurred luma (r) and inverse depth (g).

uniform sampler2D colour;
uniform sampler2D depth_id;
layout(rg32f) writeonly uniform image2D local_mean;

void main() {
    ivec2 cell = ivec2(gl_GlobalInvocationID.xy);
    ivec2 cell_count = imageSize(local_mean);
    if (any(greaterThanEqual(cell, cell_count))) return;
    vec3 sum = vec3(0.0);
    for (int y = -2; y <= 2; y++)
        for (int x = -2; x <= 2; x++) {
            vec2 uv = (vec2(cell + ivec2(x, y)) + 0.5) / vec2(cell_count);
            float luma = dot(textureLod(colour, uv, 0.0).rgb, vec3(0.3, 0.59, 0.11));
            sum += exp2(-0.5 * float(x * x + y * y)) * vec3(luma, textureLod(depth_id, uv, 0.0).r, 1.0);
        }
    imageStore(local_mean, cell, sum.xyzz / sum.z);
}
