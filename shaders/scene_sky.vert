// A full-screen triangle at infinity. In: the `View` block. Out: each pixel's view ray in world space.
#include "scene_view.glsl"

out vec3 ray;

void main() {
    vec2 uv = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0;
    ray = (world_from_image * vec4(uv, 1.0, 0.0)).xyz;
    gl_Position = vec4(2.0 * uv - 1.0, 0.0, 1.0);
}
