#include "ir/window.h"

#include <algorithm>

namespace nybble {

Dim WindowAxis::output_size(const Dim& input_size) const {
  if (padding != Padding::Explicit) return floor_div(input_size + stride - 1, stride);
  const Dim slack = input_size + pad_before + pad_after - reach();
  if (!ceil_mode) return floor_div(slack, stride) + 1;
  // A window that would start in the trailing padding is dropped.
  const Dim last = floor_div(slack + stride - 1, stride);
  if (pad_after + stride <= reach()) return last + 1;
  return last + is_less(last * stride, input_size + pad_before);
}

std::pair<Dim, Dim> WindowAxis::pads(const Dim& input_size) const {
  if (padding == Padding::Explicit) return {pad_before, pad_after};
  const Dim total = max((output_size(input_size) - 1) * stride + reach() - input_size, 0);
  const Dim before = floor_div(total + (padding == Padding::SameLower ? 1 : 0), 2);
  return {before, total - before};
}

WindowAxis WindowAxis::resolved(int64_t input_size) const {
  if (padding == Padding::Explicit) return *this;
  const auto [before, after] = pads(input_size);
  return {size, stride, dilation, *before.known(), *after.known()};
}

}  // namespace nybble
