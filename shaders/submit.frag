// Copies a finished eye into the runtime's swapchain images.
// In: sRGB-encoded colour, and the G-buffer's inverse depth (0 for sky).
// Out: the same encoded colour, opaque, and standard (not reversed) window-space depth between NEAR_M and FAR_M.

uniform sampler2D colour;
uniform sampler2D depth_id;
layout(location = 0) out vec4 out_colour;

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy);
    out_colour = vec4(texelFetch(colour, pixel, 0).rgb, 1.0);
    float inverse_depth = texelFetch(depth_id, pixel, 0).r;
    gl_FragDepth = clamp((1.0 / NEAR_M - inverse_depth) / (1.0 / NEAR_M - 1.0 / FAR_M), 0.0, 1.0);
}
