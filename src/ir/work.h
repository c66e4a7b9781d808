#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ir/ops.h"

namespace nybble {

// Why a launch exists. Reports group by this, never by a kernel's name.
enum class Role { Compute, Quantize, Layout, Transfer };

std::string_view name_of(Role role);

struct Work {
  Role role = Role::Compute;
  int64_t flops = 0;     // Two for a multiply-add.
  int64_t bytes = 0;     // Each operand read once and the output written once.
  bool integer = false;  // The operations are int8 multiply-adds.
};

struct SizedType {
  DType dtype = DType::F32;
  Shape shape = {0};  // The default stands for an absent operand.
};

Work work_of(const Op& op, std::span<const SizedType> operands, const SizedType& output);

}  // namespace nybble
