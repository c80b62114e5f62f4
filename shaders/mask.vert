// Draws a headset's hidden-area mesh on the near plane, so that the depth test rejects everything behind it.
// In: the triangles' corners, as tangents. Out: the clip position.

layout(std430) readonly buffer Corners { vec2 corners[]; };
uniform vec4 tangents;  // left, right, bottom, top

void main() {
    gl_Position = vec4(2.0 * (corners[gl_VertexID] - tangents.xz) / (tangents.yw - tangents.xz) - 1.0, 1.0, 1.0);
}
