// Converts between a direction and its longitude (right of -Z) and latitude (above the horizon), in radians.
const float TAU = 6.2831853;

vec2 direction_to_angles(vec3 direction) { return vec2(atan(direction.x, -direction.z), atan(direction.y, length(direction.xz))); }
vec3 angles_to_direction(vec2 angle) { return vec3(sin(angle.x) * cos(angle.y), sin(angle.y), -cos(angle.x) * cos(angle.y)); }
