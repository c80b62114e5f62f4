// Draws the sky of sky.glsl or, with HAS_SPLATS, the splats that are beyond the proxy mesh.
// In: the view ray. Out: sRGB-encoded colour with the style coverage as alpha; surface id 0.
#include "scene_view.glsl"
#include "transfer_functions.glsl"
#include "sky.glsl"
#ifdef HAS_SPLATS
#include "splat_views.glsl"
#endif

in vec3 ray;

layout(location = 0) out vec4 colour;
layout(location = 1) out float surface_id;

void main() {
    vec3 sky = encode_srgb(compute_sky_colour(normalize(ray), towards_sun));
#ifdef HAS_SPLATS
    sky = sample_splat_views(vec4(ray, 0.0), sky);
#endif
    colour = vec4(sky, target == TARGET_ALL || target == TARGET_BRUSH ? 1.0 : 0.0);
    surface_id = 0.0;
}
