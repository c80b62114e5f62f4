// Darkens the periphery of an eye image by the angle from the head's forward axis, so that both eyes agree.
// In and out: the eye's colour. Colour space: sRGB-encoded.

layout(rgba8) uniform image2D colour;
uniform mat4 head_from_image;
uniform vec2 cosines;  // of the angles at which the image is black, and at which darkening starts

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(colour);
    if (any(greaterThanEqual(pixel, size))) return;
    float cosine = -normalize((head_from_image * vec4((vec2(pixel) + 0.5) / vec2(size), 1.0, 0.0)).xyz).z;
    if (cosine >= cosines.y) return;
    vec4 texel = imageLoad(colour, pixel);
    imageStore(colour, pixel, vec4(texel.rgb * smoothstep(cosines.x, cosines.y, cosine), texel.a));
}
