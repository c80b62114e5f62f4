// Samples every animation track of a rig at `time_s`. viewer/scene/animation.py describes the data.
// In: the tracks and their keyframes. Out: the animated entries of the rig's values.
struct Track { int key_offset, key_count, component_count, interpolation, is_rotation, value_offset; float period_s; };

layout(std430) readonly buffer Tracks { Track tracks[]; };
layout(std430) readonly buffer Keys { float keys[]; };  // for each track its times, then its keys
layout(std430) writeonly buffer Values { float values[]; };
uniform vec2 time_s;  // the integer and fractional parts, to keep precision

const int STEP = 0, CUBIC = 2;
Track track;

vec4 load_key(int row, int column) {
    vec4 value = vec4(0.0);
    int key_offset = track.key_offset + track.key_count + row * track.component_count + column;
    for (int n = 0; n < min(4, track.component_count - column); n++) value[n] = keys[key_offset + n];
    return value;
}

void main() {
    uint index = gl_GlobalInvocationID.y * gl_WorkGroupSize.x + gl_GlobalInvocationID.x;  // the dispatch is one workgroup wide
    if (index >= uint(tracks.length())) return;
    track = tracks[index];
    float track_time_s = float(mod(double(time_s.x) + double(time_s.y), double(track.period_s)));
    int previous_key = 0;
    int next_key = track.key_count - 1;
    while (next_key - previous_key > 1) {
        int middle_key = (previous_key + next_key) / 2;
        if (keys[track.key_offset + middle_key] <= track_time_s) previous_key = middle_key;
        else next_key = middle_key;
    }
    float start_s = keys[track.key_offset + previous_key];
    float interval_s = keys[track.key_offset + next_key] - start_s;
    float t = interval_s > 0.0 ? clamp((track_time_s - start_s) / interval_s, 0.0, 1.0) : 1.0;
    float s = 1.0 - t;

    for (int column = 0; column < track.component_count; column += 4) {
        vec4 value;
        if (track.interpolation == CUBIC) {
            value = s * s * (1.0 + 2.0 * t) * load_key(3 * previous_key + 1, column) + t * t * (1.0 + 2.0 * s) * load_key(3 * next_key + 1, column);
            value += interval_s * t * s * (s * load_key(3 * previous_key + 2, column) - t * load_key(3 * next_key, column));
        } else {
            vec4 previous_value = load_key(previous_key, column);
            vec4 next_value = load_key(next_key, column);
            vec2 weights = track.interpolation == STEP ? vec2(t < 1.0, t == 1.0) : vec2(s, t);
            if (track.is_rotation == 1) {  // along the shorter arc; joint_matrices.comp normalises it
                float cosine = dot(previous_value, next_value) * inversesqrt(max(dot(previous_value, previous_value) * dot(next_value, next_value), 1e-30));
                if (abs(cosine) < 0.9995) weights = sin(acos(abs(cosine)) * weights);
                if (cosine < 0.0) weights.y = -weights.y;
            }
            value = weights.x * previous_value + weights.y * next_value;
        }
        for (int n = 0; n < min(4, track.component_count - column); n++) values[track.value_offset + column + n] = value[n];
    }
}
