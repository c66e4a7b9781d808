// Access to elements of 1, 2, 4 or 8 bytes through 32-bit words. An element's bits travel in a
// uvec2, low word first. Buffers are padded, so four elements can be accessed past the last one.

uvec2 field_of(uint word, uint bytes, uint position) {
  return uvec2(bitfieldExtract(word, int(position * bytes * 8), int(bytes * 8)), 0);
}

// Declares NAME_words, NAME_pairs, NAME_quads, NAME_one(bytes, index) and NAME_four(bytes, index / 4, out).
#define INPUT_TENSOR(slot, name)                                                        \
  layout(binding = slot) readonly buffer name##_as_words { uint name##_words[]; };      \
  layout(binding = slot) readonly buffer name##_as_quads { uvec4 name##_quads[]; };     \
  layout(binding = slot) readonly buffer name##_as_pairs { uvec2 name##_pairs[]; };     \
  uvec2 name##_one(uint bytes, uint index) {                                            \
    if (bytes == 8) return uvec2(name##_words[2 * index], name##_words[2 * index + 1]); \
    if (bytes == 4) return uvec2(name##_words[index], 0);                               \
    return field_of(name##_words[index / (4 / bytes)], bytes, index % (4 / bytes));     \
  }                                                                                     \
  void name##_four(uint bytes, uint quad, out uvec2 bits[4]) {                          \
    if (bytes == 4) {                                                                   \
      uvec4 words = name##_quads[quad];                                                 \
      UNROLL for (uint i = 0; i < 4; ++i) bits[i] = uvec2(words[i], 0);                 \
    } else if (bytes == 2) {                                                            \
      uvec2 words = name##_pairs[quad];                                                 \
      UNROLL for (uint i = 0; i < 4; ++i) bits[i] = field_of(words[i / 2], 2, i % 2);   \
    } else if (bytes == 1) {                                                            \
      uint word = name##_words[quad];                                                   \
      UNROLL for (uint i = 0; i < 4; ++i) bits[i] = field_of(word, 1, i);               \
    } else {                                                                            \
      UNROLL for (uint i = 0; i < 4; ++i) bits[i] = name##_one(bytes, 4 * quad + i);    \
    }                                                                                   \
  }

// The output is always binding 0.
layout(binding = 0) buffer output_as_words { uint output_words[]; };
layout(binding = 0) writeonly buffer output_as_quads { uvec4 output_quads[]; };
layout(binding = 0) writeonly buffer output_as_pairs { uvec2 output_pairs[]; };

// An element narrower than a word is stored atomically, since other threads own its neighbours.
void store_one(uint bytes, uint index, uvec2 bits) {
  if (bytes == 8) {
    output_words[2 * index] = bits.x;
    output_words[2 * index + 1] = bits.y;
  } else if (bytes == 4) {
    output_words[index] = bits.x;
  } else {
    uint shift = index % (4 / bytes) * bytes * 8;
    uint mask = (bytes == 1 ? 0xFFu : 0xFFFFu) << shift;
    atomicAnd(output_words[index / (4 / bytes)], ~mask);
    atomicOr(output_words[index / (4 / bytes)], (bits.x << shift) & mask);
  }
}

uint pack_bytes(uvec4 v) { return (v.x & 255) | (v.y & 255) << 8 | (v.z & 255) << 16 | v.w << 24; }
uvec4 unpack_bytes(uint word) { return (uvec4(word) >> uvec4(0, 8, 16, 24)) & 255; }

void store_four(uint bytes, uint quad, uvec2 bits[4]) {
  uvec4 low = uvec4(bits[0].x, bits[1].x, bits[2].x, bits[3].x);
  if (bytes == 8) {
    output_quads[2 * quad] = uvec4(bits[0], bits[1]);
    output_quads[2 * quad + 1] = uvec4(bits[2], bits[3]);
  } else if (bytes == 4) {
    output_quads[quad] = low;
  } else if (bytes == 2) {
    output_pairs[quad] = (low.xz & 0xFFFF) | low.yw << 16;
  } else {
    output_words[quad] = pack_bytes(low);
  }
}
