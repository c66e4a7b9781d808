#include "backends/cpu/cpu_check.h"

#include "backends/registry.h"
#include "passes/passes.h"
#include "runtime/program.h"

namespace nybble {
namespace {

// The thread counts differ, since they change how work is divided.
const std::vector<std::shared_ptr<Backend>>& backends() {
  static const auto all = [] {
    std::vector<std::shared_ptr<Backend>> made;
    const std::vector<std::string> variants = variants_of("cpu");
    for (const std::string& variant : variants)
      made.push_back(make_backend("cpu", {.threads = made.size() % 2 == 0 ? 2 : 1, .variant = variant}));
    made.push_back(make_backend("cpu", {.threads = 8}));
    return made;
  }();
  return all;
}

}  // namespace

NodeId CpuTest::input(const Tensor& value) {
  inputs_.push_back(value);
  return add_input(graph_, "x" + std::to_string(inputs_.size()), value.dtype(), value.shape());
}

NodeId CpuTest::constant(DType dtype, const Shape& shape, double low, double high) {
  return add_constant(graph_, random_tensor(random_, dtype, shape, low, high));
}

WindowAxis CpuTest::random_window_axis(int64_t input_size) {
  WindowAxis axis{one_of({1, 1, 2, 3, 3, 3, 5}), one_of({1, 1, 1, 2, 3}), one_of({1, 1, 1, 2, 4})};
  if (sometimes()) {
    axis.pad_before = between(0, axis.reach());
    axis.pad_after = between(0, axis.reach());
  }
  axis.pad_after = std::max(axis.pad_after, axis.reach() - input_size - axis.pad_before);
  return axis;
}

testing::AssertionResult CpuTest::matches(NodeId output, Tolerance tolerance) {
  graph_.add_output("y", output);
  const Graph graph = std::exchange(graph_, make_graph());
  const std::vector<Tensor> inputs = std::exchange(inputs_, {});
  for (const auto& backend : backends()) {
    const testing::AssertionResult result = matches_reference(graph, {inputs}, backend, tolerance);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult CpuTest::matches_in_chains(NodeId output, int64_t chains, Tolerance tolerance) {
  const auto possible = [chains, is_float = inputs_[0].dtype() == DType::F32](const Backend& backend) {
    return is_float || !backend.device().variant.starts_with("neon") ? chains : 0;
  };
  return matches_fused(output, "ConvChain", possible, tolerance);
}

testing::AssertionResult CpuTest::matches_when_fused(NodeId output, std::string_view word, int64_t nodes,
                                                     Tolerance tolerance) {
  return matches_fused(output, word, [nodes](const Backend&) { return nodes; }, tolerance);
}

testing::AssertionResult CpuTest::matches_fused(NodeId output, std::string_view word,
                                                const std::function<int64_t(const Backend&)>& nodes,
                                                Tolerance tolerance) {
  graph_.add_output("y", output);
  const Graph graph = std::exchange(graph_, make_graph());
  const std::vector<Tensor> inputs = std::exchange(inputs_, {});
  for (const auto& backend : backends()) {
    Graph fused = graph;
    optimize(fused, backend->target());
    const std::string listing = to_string(fused);
    int64_t formed = 0;
    for (size_t at = 0; (at = listing.find(word, at)) != std::string::npos; ++at) ++formed;
    if (formed != nodes(*backend)) return testing::AssertionFailure() << listing;
    const testing::AssertionResult result = matches_reference(graph, fused, {inputs}, backend, tolerance);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

std::vector<Tensor> CpuTest::results(NodeId output) {
  graph_.add_output("y", output);
  SessionOptions options;
  options.strict = true;
  std::vector<Tensor> all;
  for (const auto& backend : backends()) all.push_back(Program(graph_, backend, options).run(inputs_)[0]);
  graph_ = make_graph();
  inputs_.clear();
  return all;
}

std::map<std::string, std::string> CpuTest::kernels_for(NodeId output) const {
  Graph graph = graph_;
  graph.add_output("y", output);
  std::map<std::string, std::string> names;
  for (const std::string& variant : variants_of("cpu")) {
    std::vector<ProfiledLaunch> profile;
    Program(graph, make_backend("cpu", {.threads = 1, .variant = variant}), {})
        .run(inputs_, {.profile = &profile});
    names[variant] = profile.back().launch.name;
  }
  return names;
}

}  // namespace nybble
