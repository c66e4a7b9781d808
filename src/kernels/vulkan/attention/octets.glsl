// Reads queries, keys and values as the matrix units take them.

layout(binding = 1) readonly buffer QueryOctets { uvec4 q_octets[]; };
layout(binding = 2) readonly buffer KeyOctets { uvec4 k_octets[]; };
layout(binding = 3) readonly buffer ValueOctets { uvec4 v_octets[]; };

// Eight elements as halves, of which `count` exist.
#define OCTET_OF(name, type)                                                                            \
  uvec4 name##_octet(uint first, int count) {                                                           \
    if (count <= 0) return uvec4(0);                                                                    \
    if (OCTETS && type == HALF_TYPE) return name##_octets[first / 8];                                   \
    return uvec4(narrow_four(HALF_TYPE, name##_run(first, count, 0.0)),                                 \
                 count > 4 ? narrow_four(HALF_TYPE, name##_run(first + 4, count - 4, 0.0)) : uvec2(0)); \
  }
OCTET_OF(q, Q_TYPE)
OCTET_OF(k, KV_TYPE)
OCTET_OF(v, KV_TYPE)
