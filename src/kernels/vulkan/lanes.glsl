// Sums and maxima across the threads of a workgroup. All of its threads must make each call.

shared vec4 exchange[THREADS];

// Combines the threads whose numbers differ only in the bits from `stride` up to, but without,
// `end`. Both are powers of two. Each of those threads gets the same result.
vec4 combine_lanes(vec4 value, uint stride, uint end, bool largest) {
#ifdef SUBGROUPS
  UNROLL for (uint bit = 1; bit < SUBGROUP_SIZE; bit *= 2) {
    if (bit < stride || bit >= end) continue;
    vec4 other = subgroupShuffleXor(value, bit);
    value = largest ? max(value, other) : value + other;
  }
  stride = max(stride, SUBGROUP_SIZE);
#endif
  // Each round combines up to 16 lanes. Fixed counts let a driver keep only the steps that are taken.
  UNROLL for (uint round = 0; round < 3; ++round, stride *= 16) {
    if (stride >= end) continue;
    uint count = min(16, end / stride);
    uint first = thread_index() & ~((count - 1) * stride);
    exchange[thread_index()] = value;
    barrier();
    value = exchange[first];
    UNROLL for (uint i = 1; i < 16; ++i) {
      if (i >= count) continue;
      vec4 other = exchange[first + i * stride];
      value = largest ? max(value, other) : value + other;
    }
    barrier();
  }
  return value;
}

vec4 sum_of_lanes(vec4 value, uint stride, uint end) { return combine_lanes(value, stride, end, false); }
vec4 largest_of_lanes(vec4 value, uint stride, uint end) { return combine_lanes(value, stride, end, true); }

float sum_of(vec4 v) { return (v.x + v.y) + (v.z + v.w); }
