#include "kernels/cpu/instruction_set.h"

#include <cstdlib>

#include "base/cpu_info.h"
#include "base/error.h"
#include "kernels/cpu/gemm/clipped_kernels.h"
#include "kernels/cpu/tables.h"

NYBBLE_DECLARE_TABLES(baseline)
NYBBLE_DECLARE_TABLES(avx2)
NYBBLE_DECLARE_TABLES(avx_vnni)
NYBBLE_DECLARE_TABLES(avx512)
NYBBLE_DECLARE_TABLES(avx512_vnni)
NYBBLE_DECLARE_TABLES(avx512_bf16)
NYBBLE_DECLARE_TABLES(amx)
NYBBLE_DECLARE_TABLES(neon_dot)
NYBBLE_DECLARE_TABLES(neon_i8mm)
NYBBLE_DECLARE_TABLES(neon_half)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are namespaces.

#define NYBBLE_SET(name, simd, integer)                                                                     \
  InstructionSet {                                                                                          \
    name, simd::kElements, simd::kLayout, simd::kReductions, simd::kNorms, simd::kAttention,                \
        simd::kLinearAttention, simd::kFinish, simd::kFloatGemm, simd::kFloatGroups, integer::kIntegerGemm, \
        integer::kIntegerGroups, simd::kFloatPeaks, integer::kIntegerPeaks                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace nybble::cpu {
namespace {

std::vector<InstructionSet> detect_sets() {
  [[maybe_unused]] const CpuFeatures& has = cpu_features();
#if defined(__aarch64__) && !defined(NYBBLE_BASELINE_ONLY)
  std::vector<InstructionSet> sets = {NYBBLE_SET("neon", baseline, baseline)};
  if (has.neon_dot) sets.push_back(NYBBLE_SET("neon_dot", baseline, neon_dot));
  if (has.neon_dot && has.neon_i8mm) sets.push_back(NYBBLE_SET("neon_i8mm", baseline, neon_i8mm));
  for (size_t i = 1; has.neon_half && i < sets.size(); ++i) sets[i].half_gemm = &neon_half::kHalfGemm;
#else
  std::vector<InstructionSet> sets = {NYBBLE_SET("baseline", baseline, baseline)};
#endif
#if defined(__x86_64__) && !defined(NYBBLE_BASELINE_ONLY)
  if (has.avx2) {
    sets.push_back(NYBBLE_SET("avx2", avx2, avx2));
    sets.back().clipped_gemm = &avx2::kClippedGemm;
  }
  if (has.avx_vnni) sets.push_back(NYBBLE_SET("avx_vnni", avx2, avx_vnni));
  if (has.avx512) {
    sets.push_back(NYBBLE_SET("avx512", avx512, avx512));
    sets.back().clipped_gemm = &avx512::kClippedGemm;
  }
  const auto add_bf16 = [&] {
    sets.push_back(NYBBLE_SET("avx512_bf16", avx512, avx512_vnni));
    sets.back().half_gemm = &avx512_bf16::kHalfGemm;
  };
  if (has.avx512_bf16 && has.is_intel) add_bf16();  // Its vectors multiply float32 faster.
  if (has.avx512_vnni) sets.push_back(NYBBLE_SET("avx512_vnni", avx512, avx512_vnni));
  if (has.avx512_bf16 && !has.is_intel) add_bf16();
  if (has.amx) {
    sets.push_back(NYBBLE_SET("amx", avx512, amx));
    sets.back().half_gemm = &amx::kHalfGemm;
  }
#endif
  return sets;
}

}  // namespace

ElementKernel InstructionSet::function(Function function, DType arguments) const {
  const ElementKernel kernel = elements.function(function, arguments);
  return kernel != nullptr ? kernel : kBaselineElements.function(function, arguments);
}

ElementKernel InstructionSet::conversion(DType from, DType to) const {
  const ElementKernel kernel = elements.conversion(from, to);
  return kernel != nullptr ? kernel : kBaselineElements.conversion(from, to);
}

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = detect_sets();
  return sets;
}

const InstructionSet& instruction_set_named(std::string_view name) {
  if (const char* forced = std::getenv("NYBBLE_CPU_ISA"); name.empty() && forced != nullptr) name = forced;
  if (name.empty()) return instruction_sets().back();
  std::vector<std::string> names;
  for (const InstructionSet& set : instruction_sets()) {
    if (set.name == name) return set;
    names.emplace_back(set.name);
  }
  fail(ErrorKind::InvalidArgument, "this CPU has no instruction set '{}'; choose from {}", name,
       join(names, ", "));
}

}  // namespace nybble::cpu
