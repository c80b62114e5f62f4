// Emits one sprite (a glyph, a rounded box or an image) per instance, as a triangle strip of four vertices.
// In: sprites, in pixels from the target's top left. Out: their attributes, for text.frag. Colour space: sRGB-encoded.

struct Sprite {
    vec4 box;      // x, y, width, height
    vec4 uv_rect;  // u, v, width, height in the atlas; a width of 0 selects a rounded box
    vec4 colour;   // rgb, and the corner radius in alpha
};
layout(std430) readonly buffer Sprites { Sprite sprites[]; };

uniform vec2 target_size;

out vec2 corner;
flat out vec2 box_size;
flat out vec4 uv_rect;
flat out vec4 colour;

void main() {
    Sprite sprite = sprites[gl_InstanceID];
    corner = vec2(gl_VertexID & 1, gl_VertexID >> 1);
    box_size = sprite.box.zw;
    uv_rect = sprite.uv_rect;
    colour = sprite.colour;
    vec2 position = (sprite.box.xy + corner * box_size) / target_size;
    gl_Position = vec4(2.0 * position.x - 1.0, 1.0 - 2.0 * position.y, 0.0, 1.0);
}
