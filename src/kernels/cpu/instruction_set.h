#pragma once

#include <string_view>
#include <vector>

#include "kernels/cpu/array_kernels.h"
#include "kernels/cpu/attention/attention_kernels.h"
#include "kernels/cpu/elementwise/element_kernels.h"
#include "kernels/cpu/gemm/gemm_kernels.h"
#include "kernels/cpu/gemm/quantized_kernels.h"
#include "kernels/cpu/peak/peak_kernels.h"

namespace nybble::cpu {

struct ClippedKernels;
struct NormKernels;

// The kernels for one kind of processor. Float and integer kernels have vectors of the same length.
struct InstructionSet {
  std::string_view name;
  const ElementKernels& elements;
  const LayoutKernels& layout;
  const ReductionKernels& reductions;
  const NormKernels& norms;
  const AttentionKernels& attention;
  const LinearAttentionKernels& linear_attention;
  const FinishKernels& finish;
  const GemmKernels& float_gemm;
  const FloatGroupKernels& float_groups;
  const GemmKernels& integer_gemm;
  const PackedGemmKernels& integer_groups;
  const PeakKernels& float_peaks;
  const PeakKernels& integer_peaks;
  const ClippedKernels* clipped_gemm = nullptr;
  const GemmKernels* half_gemm = nullptr;

  // Both return null if the types have no kernel.
  ElementKernel function(Function function, DType arguments) const;
  ElementKernel conversion(DType from, DType to) const;
};

// Those that this processor can run, best last.
const std::vector<InstructionSet>& instruction_sets();
// An empty name stands for $NYBBLE_CPU_ISA, and else for the best. Throws if the set cannot run here.
const InstructionSet& instruction_set_named(std::string_view name);

}  // namespace nybble::cpu
