#pragma once

#include <optional>
#include <string>
#include <vector>

#include "quantize/options.h"

namespace nybble::harness::check {

// A backend, alone or on a model that the quantizer has rewritten.
struct Flow {
  std::string backend;
  std::optional<quantize::Scheme> scheme;

  std::string name() const { return scheme ? backend + "_" + name_of(*scheme) : backend; }
};

inline std::vector<Flow> flows_of(const std::string& backend) {
  using enum quantize::Scheme;
  if (backend == "cuda") return {{backend}};  // It takes no quantized operator.
  return {{backend}, {backend, StaticInt8}, {backend, DynamicInt8}, {backend, Int4}};
}

}  // namespace nybble::harness::check
