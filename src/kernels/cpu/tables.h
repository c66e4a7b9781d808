// The tables that each build of the kernels defines, in a namespace named after the build.
#pragma once

#include "kernels/cpu/array_kernels.h"
#include "kernels/cpu/attention/attention_kernels.h"
#include "kernels/cpu/elementwise/element_kernels.h"
#include "kernels/cpu/gemm/gemm_kernels.h"
#include "kernels/cpu/gemm/quantized_kernels.h"
#include "kernels/cpu/peak/peak_kernels.h"

namespace nybble::cpu {
struct NormKernels;
}

#define NYBBLE_DECLARE_TABLES(build)                    \
  namespace nybble::cpu::build {                        \
  extern const PeakKernels kFloatPeaks, kIntegerPeaks;  \
  extern const ElementKernels kElements;                \
  extern const LayoutKernels kLayout;                   \
  extern const ReductionKernels kReductions;            \
  extern const NormKernels kNorms;                      \
  extern const AttentionKernels kAttention;             \
  extern const LinearAttentionKernels kLinearAttention; \
  extern const FinishKernels kFinish;                   \
  extern const GemmKernels kFloatGemm, kHalfGemm;       \
  extern const FloatGroupKernels kFloatGroups;          \
  extern const GemmKernels kIntegerGemm;                \
  extern const PackedGemmKernels kIntegerGroups;        \
  }
