#pragma once

#include <string_view>
#include <vector>

#include "kernels/cpu/array_kernels.h"
#include "kernels/cpu/element_kernels.h"
#include "kernels/cpu/peak_kernels.h"
#include "kernels/cpu/product_kernels.h"
#include "kernels/cpu/quantized_kernels.h"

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
  const FinishKernels& finish;
  const ProductKernels& float_products;
  const FloatGroupKernels& float_groups;
  const ProductKernels& integer_products;
  const PackedProductKernels& integer_groups;
  const PeakKernels& float_peaks;
  const PeakKernels& integer_peaks;
  const ClippedKernels* clipped_products = nullptr;

  // Both return null if the types have no kernel.
  ElementKernel function(Function function, DType arguments) const;
  ElementKernel conversion(DType from, DType to) const;
};

// Those that this processor can run, best last.
const std::vector<InstructionSet>& instruction_sets();
// An empty name stands for $NYBBLE_CPU_ISA, and else for the best. Throws if the set cannot run here.
const InstructionSet& instruction_set_named(std::string_view name);

}  // namespace nybble::cpu
