#include "support/backend_check.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/evaluate.h"
#include "backends/registry.h"
#include "runtime/program.h"
#include "support/system.h"

namespace nybble {
namespace {

constexpr int64_t kCanaryBytes = 256;
constexpr auto kCanary = std::byte{0xA5};

// Preceded by a canary, and followed by an unreadable page.
Tensor guarded_tensor(DType dtype, const Shape& shape) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  const std::shared_ptr<std::byte> end = end_of_guarded_memory(bytes + kCanaryBytes);
  std::fill_n(end.get() - bytes - kCanaryBytes, kCanaryBytes, kCanary);
  return {dtype, shape, end.get() - bytes, end};
}

// No element is left equal, or near, to the one expected.
Tensor poisoned_like(const Tensor& expected) {
  Tensor tensor = guarded_tensor(expected.dtype(), expected.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(tensor.dtype())) {
      tensor.set_real(i, std::isnan(expected.real(i)) ? 1 : NAN);
    } else {
      tensor.set_integer(i, expected.integer(i) ^ (tensor.dtype() == DType::Bool ? 1 : 0x55));
    }
  }
  return tensor;
}

}  // namespace

Graph make_graph() { return Graph(evaluate_node); }

int64_t random_between(Random& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

Tensor random_tensor(Random& random, DType dtype, const Shape& shape, double low, double high) {
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(dtype)) {
      tensor.set_real(i, std::uniform_real_distribution<double>(low, high)(random));
    } else {
      tensor.set_integer(i, random_between(random, static_cast<int64_t>(low), static_cast<int64_t>(high)));
    }
  }
  return tensor;
}

Tensor random_tensor(Random& random, DType dtype, const Shape& shape) {
  if (is_float(dtype)) return random_tensor(random, dtype, shape, -1, 1);
  return random_tensor(random, dtype, shape, std::max<double>(lowest_of(dtype), -1000),
                       std::min<double>(highest_of(dtype), 1000));
}

Conversions random_conversions(Random& random) {
  const auto quantization = [&] {
    const DType dtype = random_between(random, 0, 1) == 0 ? DType::U8 : DType::I8;
    return Quantization{dtype, std::ldexp(1.0F, static_cast<int>(random_between(random, -6, -4))),
                        static_cast<int32_t>(random_between(random, lowest_of(dtype), highest_of(dtype)))};
  };
  return {quantization(), random_between(random, 0, 3) == 0 ? std::nullopt : std::optional(quantization())};
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure()
           << name_of(actual.dtype()) << to_string(actual.shape()) << " should be "
           << name_of(expected.dtype()) << to_string(expected.shape());
  }
  double largest = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.real(i))) largest = std::max(largest, std::abs(expected.real(i)));
  }
  auto ties_left = static_cast<int64_t>(std::ceil(tolerance.off_by_one_share * expected.size()));
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double a = actual.real(i);
    const double e = expected.real(i);
    const bool close =
        is_float(expected.dtype())
            ? a == e || (std::isnan(a) && std::isnan(e)) || std::abs(a - e) <= tolerance.relative * largest
            : actual.integer(i) == expected.integer(i) || (std::abs(a - e) == 1 && ties_left-- > 0);
    if (!close) {
      return testing::AssertionFailure() << "element " << i << " of " << to_string(expected.shape()) << " is "
                                         << a << " but should be " << e;
    }
  }
  return testing::AssertionSuccess();
}

Tensor guarded_copy(const Tensor& tensor) {
  Tensor copy = guarded_tensor(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_size(), copy.mutable_data());
  return copy;
}

testing::AssertionResult matches_reference(const Graph& graph,
                                           const std::vector<std::vector<Tensor>>& input_sets,
                                           const std::shared_ptr<Backend>& backend, Tolerance tolerance) {
  return matches_reference(graph, graph, input_sets, backend, tolerance);
}

testing::AssertionResult matches_reference(const Graph& graph, const Graph& rewritten,
                                           const std::vector<std::vector<Tensor>>& input_sets,
                                           const std::shared_ptr<Backend>& backend, Tolerance tolerance) {
  SessionOptions options;
  options.strict = true;
  const Program oracle(graph, make_backend("reference", {}), options);
  const Program program(rewritten, backend, options);
  std::vector<std::vector<Tensor>> expected;
  for (const std::vector<Tensor>& inputs : input_sets) expected.push_back(oracle.run(inputs));

  for (size_t run = 0; run < 2 * input_sets.size(); ++run) {
    const size_t set = run % input_sets.size();
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    for (const Tensor& input : input_sets[set]) inputs.push_back(guarded_copy(input));
    for (const Tensor& output : expected[set]) outputs.push_back(poisoned_like(output));
    program.run(inputs, {outputs});
    for (size_t i = 0; i < outputs.size(); ++i) {
      testing::AssertionResult result = is_close(outputs[i], expected[set][i], tolerance);
      if (std::count(outputs[i].data() - kCanaryBytes, outputs[i].data(), kCanary) != kCanaryBytes) {
        result = testing::AssertionFailure() << "bytes before the output were overwritten";
      }
      if (!result)
        return result << " (output " << i << ", run " << run << ", variant " << backend->device().variant
                      << ")\n"
                      << to_string(rewritten);
    }
  }
  return testing::AssertionSuccess();
}

std::vector<std::string> backends_with_kernels() {
  if (std::string_view(NYBBLE_HAS_VULKAN) == "OFF") return {"cpu"};
  return {"cpu", "vulkan"};
}

std::vector<std::string> variants_of(const std::string& backend) {
  return make_backend(backend, {})->device().variants;
}

}  // namespace nybble
