// Returns the signed distance from `point` to a rounded box centred on the origin. It is negative inside.
float compute_box_distance(vec2 point, vec2 size, float radius) {
    vec2 offset = abs(point) - 0.5 * size + radius;
    return length(max(offset, 0.0)) + min(max(offset.x, offset.y), 0.0) - radius;
}
