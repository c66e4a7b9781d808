// The tables that each build of simd/ and integer/ defines, in a namespace named after the build.
#pragma once

#include "kernels/cpu/array_kernels.h"
#include "kernels/cpu/element_kernels.h"
#include "kernels/cpu/peak_kernels.h"
#include "kernels/cpu/product_kernels.h"
#include "kernels/cpu/quantized_kernels.h"

namespace nybble::cpu {
struct NormKernels;
}

#define NYBBLE_DECLARE_TABLES(build)                   \
  namespace nybble::cpu::build {                       \
  extern const PeakKernels kFloatPeaks, kIntegerPeaks; \
  extern const ElementKernels kElements;               \
  extern const LayoutKernels kLayout;                  \
  extern const ReductionKernels kReductions;           \
  extern const NormKernels kNorms;                     \
  extern const AttentionKernels kAttention;            \
  extern const FinishKernels kFinish;                  \
  extern const ProductKernels kFloatProducts;          \
  extern const FloatGroupKernels kFloatGroups;         \
  extern const ProductKernels kIntegerProducts;        \
  extern const PackedProductKernels kIntegerGroups;    \
  }
