// Shades one sprite: a glyph, a rounded box or an image.
// In: the glyph atlas or an image. Out: colour, with coverage as alpha. Colour space: sRGB-encoded.

#include "rounded_box.glsl"

uniform sampler2D atlas;
uniform bool is_image;  // `atlas` is bound to a colour image

in vec2 corner;
flat in vec2 box_size;
flat in vec4 uv_rect;
flat in vec4 colour;

layout(location = 0) out vec4 out_colour;

void main() {
    vec3 texel = texture(atlas, uv_rect.xy + corner * uv_rect.zw, -0.5).rgb;
    float box_coverage = clamp(0.5 - compute_box_distance((corner - 0.5) * box_size, box_size, colour.a), 0.0, 1.0);
    out_colour = is_image ? vec4(texel, box_coverage) : vec4(colour.rgb, uv_rect.z > 0.0 ? texel.r : box_coverage);
}
