// The interface block from scene.vert to scene.frag. `centroid` prevents extrapolation in partly covered pixels.
Fragment {
    centroid vec4 world_and_depth;
    centroid vec4 tint;  // linear
    centroid vec3 normal;
    vec3 touch_offset;  // rest-space offset from the origin of the style transition; 1 at the farthest corner
    vec4 uvs;
    flat vec4 emissive_and_cutoff;
    flat vec3 layers_and_id;  // the colour and emissive texture array layers, and the surface id
#if SKINNED
    vec3 world;  // not `centroid`, whose derivatives are wrong at triangle edges
#endif
#if HAS_OCCLUSION_TEXTURE
    flat vec3 occlusion;  // the texture layer, the strength and the UV set
#endif
    flat float transition_progress;  // 0: unstyled, 1: fully stylized
}
