// The end of attention's softmax. The including shader declares UNDEFINED, an UndefinedSoftmax.

const uint MINUS_INFINITY_BITS = 0xFF800000u;

// Such a score makes the total NaN, and is kept out of the sums.
bool spoils(float score) { return !is_finite(score) && floatBitsToUint(score) != MINUS_INFINITY_BITS; }

vec4 weighted_mean(vec4 sum, float total, bool has_keys) {
  if (!is_nan(total) && total > 0.0) return sum / total;
  bool is_zeroed = UNDEFINED == UndefinedSoftmax_Guarded || !has_keys ||
                   (UNDEFINED == UndefinedSoftmax_Zeros && !is_nan(total));
  return is_zeroed ? mix(vec4(NAN), vec4(0), finite_lanes(sum)) : vec4(NAN);
}
