// The types of a reduction. Where the source or the target is not TYPE, it stands for floats: as halves,
// or as quantized bytes.
layout(constant_id = 2) const uint TYPE = 1;
layout(constant_id = 3) const uint SOURCE_TYPE = 1;
layout(constant_id = 4) const uint TARGET_TYPE = 1;

struct Conversions {
  float source_scale, source_zero_point, target_scale, target_zero_point;
};

uvec2 from_source(Conversions c, uvec2 bits) {
  uvec2 value = decode(SOURCE_TYPE, bits);
  return SOURCE_TYPE == TYPE || is_float(SOURCE_TYPE)
             ? value
             : dequantize(SOURCE_TYPE, value, c.source_scale, c.source_zero_point);
}

uvec2 to_target(Conversions c, uvec2 value) {
  if (is_float(TARGET_TYPE)) return encode(TARGET_TYPE, value);
  if (TARGET_TYPE != TYPE) return quantize(TARGET_TYPE, real(value), c.target_scale, c.target_zero_point);
  return wrap(TYPE, value);
}
