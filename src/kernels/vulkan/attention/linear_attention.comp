// The columns of a state never meet. LANES threads hold four of them in registers, ROWS rows each, and go
// through the tokens in order.
#version 450
#include "common.glsl"
#include "math.glsl"

layout(constant_id = 2) const bool VECTOR = false;
layout(constant_id = 3) const uint LANES = 1;
layout(constant_id = 4) const uint ROWS = 1;
layout(constant_id = 5) const uint READERS = 1;  // Query heads for each state.
layout(constant_id = 6) const uint DECAYS = 0;   // For each head and token: 0, 1 or the depth.
layout(constant_id = 7) const bool HAS_STATE = false;
layout(constant_id = 8) const bool HAS_RATE = false;

#include "float_runs.glsl"
#include "lanes.glsl"

layout(push_constant) uniform Parameters {
  uint batches, tokens, heads, query_heads, key_heads, depth, width, snapshots, empty_snapshots;
  float scale;
};

FLOAT_OUTPUT
layout(binding = 1) readonly buffer Queries { float q[]; };
layout(binding = 2) readonly buffer Keys { float k[]; };
FLOAT_INPUT(3, v)
FLOAT_INPUT(4, initial)
layout(binding = 5) readonly buffer Decays { float decays[]; };
layout(binding = 6) readonly buffer Rates { float rates[]; };

// Over this thread's rows.
#define EACH_ROW UNROLL for (uint r = 0, row = lane; r < ROWS; ++r, row += LANES) if (row < depth)

void main() {
  uint lane = thread_index() % LANES, quads = ceil_div(width, 4), unit = global_index() / LANES;
  bool is_real = unit < batches * heads * quads;  // The others must still reach each barrier.
  unit = is_real ? unit : 0;
  uint column = unit % quads * 4, head = unit / quads % heads, batch = unit / quads / heads;
  uint in_state = unit / quads * depth * width + column, state_size = batches * heads * depth * width;
  uint left = width - column;

  vec4 state[ROWS];
  EACH_ROW state[r] = HAS_STATE ? initial_run(in_state + row * width, left, 0.0) : vec4(0);
  for (uint slot = 0; is_real && slot < empty_snapshots; ++slot) {
    EACH_ROW store_run(slot * state_size + in_state + row * width, left, vec4(0));
  }

  for (uint t = 0; t < tokens; ++t) {
    uint token = batch * tokens + t, own = token * heads + head;
    float key[ROWS];
    vec4 recalled = vec4(0);
    EACH_ROW {
      key[r] = k[(token * key_heads + head * key_heads / heads) * depth + row];
      if (DECAYS > 0) state[r] *= decays[own * DECAYS + (DECAYS > 1 ? row : 0)];
      recalled += key[r] * state[r];
    }
    vec4 update = v_run(own * width + column, left, 0.0);
    if (HAS_RATE) update = (update - sum_of_lanes(recalled, 1, LANES)) * rates[own];
    EACH_ROW state[r] += key[r] * update;

    UNROLL for (uint reader = 0; reader < READERS; ++reader) {
      uint query = (token * query_heads + head * query_heads / heads + reader) * depth;
      vec4 sum = vec4(0);
      EACH_ROW sum += q[query + row] * state[r];
      sum = sum_of_lanes(sum, 1, LANES) * scale;
      if (is_real && lane == 0)
        store_run(snapshots * state_size + (own * READERS + reader) * width + column, left, sum);
    }
    if (is_real && t + snapshots >= tokens && t + 1 < tokens) {
      EACH_ROW store_run((t + snapshots - tokens) * state_size + in_state + row * width, left, state[r]);
    }
  }
  if (is_real) {
    EACH_ROW store_run((snapshots - 1) * state_size + in_state + row * width, left, state[r]);
  }
}
