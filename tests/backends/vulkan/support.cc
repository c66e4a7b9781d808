#include "backends/vulkan/support.h"

#include <algorithm>

#include "backends/vulkan/driver/device.h"
#include "backends/vulkan/vulkan_backend.h"

namespace nybble::vulkan {

std::shared_ptr<Backend> backend_for(const std::string& variant, Precision precision) {
  return make_vulkan_backend({.precision = precision, .variant = variant});
}

Backends backends_for(const std::vector<std::string>& variants, Precision precision) {
  Backends backends;
  for (const std::string& variant : variants_of("vulkan")) {
    if (std::ranges::count(variants, variant) > 0) backends.push_back(backend_for(variant, precision));
  }
  return backends;
}

Capabilities capabilities_of(const std::string& variant) {
  const Instance instance(false);
  return choose_adapter(find_adapters(instance), {.variant = variant}).capabilities;
}

std::shared_ptr<Backend> backend_with(const std::string& variant,
                                      const std::function<void(Capabilities&)>& change, Precision precision) {
  auto instance = std::make_unique<Instance>(validation_requested());
  Adapter adapter = choose_adapter(find_adapters(*instance), {.variant = variant});
  change(adapter.capabilities);
  return make_backend_on(std::make_shared<Device>(std::move(instance), std::move(adapter)), precision);
}

void act_as_large_gpu(Capabilities& capabilities) {
  capabilities.software = false;
  capabilities.cores = 128;
}

NodeId Case::input(const Tensor& value) {
  inputs.push_back(value);
  return add_input(graph, text("x{}", inputs.size()), value.dtype(), value.shape());
}

void Case::output(NodeId node) { graph.add_output(text("y{}", graph.outputs().size()), node); }

testing::AssertionResult Case::matches(const Backends& backends, Tolerance tolerance) const {
  for (const auto& backend : backends) {
    if (auto result = matches_reference(graph, {inputs}, backend, tolerance); !result) return result;
  }
  return testing::AssertionSuccess();
}

std::vector<Tensor> Case::run(const std::shared_ptr<Backend>& backend) const {
  return Program(graph, backend, strict()).run(inputs);
}

Tensor reals(DType dtype, const std::vector<double>& values) {
  return Tensor::of_reals(dtype, {std::ssize(values)}, values);
}

Tensor integers(DType dtype, const std::vector<int64_t>& values) {
  return Tensor::of_integers(dtype, {std::ssize(values)}, values);
}

Tensor filled(DType dtype, const Shape& shape, double value) {
  return Tensor::of_reals(dtype, shape, std::vector<double>(element_count(shape), value));
}

SessionOptions strict() {
  SessionOptions options;
  options.strict = true;
  return options;
}

testing::AssertionResult fails_with(ErrorKind kind, const std::string& words,
                                    const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() == kind && message.find(words) != std::string::npos &&
        message.find('\n') == std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the error was: " << message;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace nybble::vulkan
