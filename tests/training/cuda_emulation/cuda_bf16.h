// Stands in for NVIDIA's header.
#pragma once

struct __nv_bfloat162 {
  __bf16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {static_cast<__bf16>(x), static_cast<__bf16>(y)};
}
