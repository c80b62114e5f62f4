// A variance-preserving cross-fade of two stylizations of one view. Where they differ, a linear blend loses contrast.
// In:  colours `a` and `b`, the blend factor `t` and the local `mean`.
// Out: the blended colour. All colours are sRGB-encoded.

// The fraction of the lost variance that is restored. 1 would overshoot, since a per-pixel gain adds high frequencies.
const float RESTORED_VARIANCE = 0.85;

vec4 cross_fade(vec4 a, vec4 b, float t, vec3 mean) {
    vec4 mixed = mix(a, b, t);
    vec3 detail = mixed.rgb - mean;
    vec3 difference = a.rgb - b.rgb;
    float lost_variance = t * (1.0 - t) * dot(difference, difference) / (dot(detail, detail) + 1e-3);
    return vec4(mean + sqrt(1.0 + RESTORED_VARIANCE * min(lost_variance, 1.0)) * detail, mixed.a);
}
