#pragma once

#include <functional>

#include "backends/vulkan/driver/capabilities.h"
#include "runtime/program.h"
#include "support/backend_check.h"

namespace nybble::vulkan {

using enum DType;

using Backends = std::vector<std::shared_ptr<Backend>>;

std::shared_ptr<Backend> backend_for(const std::string& variant, Precision precision = Precision::Exact);
// Those of these variants that the device has.
Backends backends_for(const std::vector<std::string>& variants, Precision precision = Precision::Exact);
Capabilities capabilities_of(const std::string& variant);
// A fresh device that claims the capabilities that `change` leaves it.
std::shared_ptr<Backend> backend_with(const std::string& variant,
                                      const std::function<void(Capabilities&)>& change,
                                      Precision precision = Precision::Exact);
// Makes the choices meant for a large GPU, even on a software driver.
void act_as_large_gpu(Capabilities& capabilities);

// A graph under construction, with the values of its inputs.
struct Case {
  explicit Case(uint64_t seed = 1) : random(seed) {}

  NodeId input(const Tensor& value);
  NodeId input(DType dtype, const Shape& shape) { return input(random_tensor(random, dtype, shape)); }
  NodeId constant(DType dtype, const Shape& shape) {
    return add_constant(graph, random_tensor(random, dtype, shape));
  }
  void output(NodeId node);
  int64_t between(int64_t low, int64_t high) { return random_between(random, low, high); }

  testing::AssertionResult matches(const Backends& backends, Tolerance tolerance = {}) const;
  std::vector<Tensor> run(const std::shared_ptr<Backend>& backend) const;

  Random random;
  Graph graph = make_graph();
  std::vector<Tensor> inputs;
};

Tensor reals(DType dtype, const std::vector<double>& values);
Tensor integers(DType dtype, const std::vector<int64_t>& values);
Tensor filled(DType dtype, const Shape& shape, double value);
SessionOptions strict();
// Whether `action` throws an Error of this kind whose one line contains `words`.
testing::AssertionResult fails_with(ErrorKind kind, const std::string& words,
                                    const std::function<void()>& action);

}  // namespace nybble::vulkan
