// Packs one weight for each of the eight stereo histories into two vectors, `low` and `high`.
const vec4 LOW_HISTORY_INDICES = vec4(0, 1, 2, 3);
const vec4 HIGH_HISTORY_INDICES = vec4(4, 5, 6, 7);

// An `index` outside 0..7, such as -1 for no style, adds nothing.
void add_style_weight(int index, float weight, inout vec4 low, inout vec4 high) {
    low += weight * vec4(equal(LOW_HISTORY_INDICES, vec4(index)));
    high += weight * vec4(equal(HIGH_HISTORY_INDICES, vec4(index)));
}
