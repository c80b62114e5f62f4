// Converts between directions and the uv of an equirectangular image, top row first, whose centre is along -Z.
const float PI = 3.14159265;

vec3 get_panorama_direction(vec2 uv) {
    vec2 angles = (uv - 0.5) * vec2(2.0 * PI, -PI);
    return vec3(cos(angles.y) * sin(angles.x), sin(angles.y), -cos(angles.y) * cos(angles.x));
}

vec2 get_panorama_uv(vec3 direction) {
    float latitude = asin(clamp(normalize(direction).y, -1.0, 1.0));
    return 0.5 + vec2(atan(direction.x, -direction.z) / (2.0 * PI), -latitude / PI);
}
