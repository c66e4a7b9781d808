#include "ir/ops.h"

#include <utility>

namespace nybble {

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& alternative) { return alternative.kName; }, op);
}

const Epilogue* epilogue_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return &conv->epilogue;
  if (const auto* matmul = std::get_if<MatMul>(&op)) return &matmul->epilogue;
  if (const auto* matmul = std::get_if<QuantizedMatMul>(&op)) return &matmul->epilogue;
  return nullptr;
}

Epilogue* epilogue_of(Op& op) { return const_cast<Epilogue*>(epilogue_of(std::as_const(op))); }

const Conv* first_conv_of(const Op& op) {
  const auto* chain = std::get_if<ConvChain>(&op);
  return chain != nullptr ? &chain->links[ConvChain::kExpand] : std::get_if<Conv>(&op);
}

Conv* first_conv_of(Op& op) { return const_cast<Conv*>(first_conv_of(std::as_const(op))); }

const FloatTypes* floats_of(const Op& op) {
  return std::visit(
      [](const auto& alternative) -> const FloatTypes* {
        if constexpr (requires { alternative.floats; }) return &alternative.floats;
        return nullptr;
      },
      op);
}

FloatTypes* floats_of(Op& op) { return const_cast<FloatTypes*>(floats_of(std::as_const(op))); }

const Conversions* conversions_of(const Op& op) {
  if (const auto* pool = std::get_if<Pool>(&op); pool != nullptr && pool->pooling != Pooling::Max)
    return &pool->conversions;
  const auto* reduce = std::get_if<Reduce>(&op);
  if (reduce == nullptr) return nullptr;
  switch (reduce->reduction) {
    case Reduction::Sum:
    case Reduction::Mean:
    case Reduction::Max:
    case Reduction::Min: return &reduce->conversions;
    default: return nullptr;
  }
}

Conversions* conversions_of(Op& op) { return const_cast<Conversions*>(conversions_of(std::as_const(op))); }

}  // namespace nybble
