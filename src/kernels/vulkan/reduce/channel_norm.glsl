// What the shaders of GroupNorm and BatchNorm share.

// 1 in the first `count` components, and 0 in the rest.
vec4 presence(uint count) { return vec4(lessThan(uvec4(0, 1, 2, 3), uvec4(count))); }

// Exactly 0 where `present` is 0, whatever x holds.
vec4 only_present(vec4 x, vec4 present) { return mix(x, vec4(0), equal(present, vec4(0))); }

vec4 activate(vec4 y, uint activation) {
  UNROLL for (uint i = 0; i < 4; ++i) {
    if (activation == Activation_Silu) y[i] = silu(y[i]);
    if (activation == Activation_Clamp) y[i] = keep_nan(y[i], max(y[i], 0.0));
  }
  return y;
}
