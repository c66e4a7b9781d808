#include "runtime/program.h"

#include <algorithm>

#include "backends/registry.h"
#include "support/backend_check.h"
#include "support/random_attention.h"

namespace nybble {
namespace {

// The reference under another name, refusing some operators and counting its compilations.
class PickyBackend : public Backend {
 public:
  explicit PickyBackend(std::vector<std::string_view> refused) : refused_(std::move(refused)) {}

  const DeviceInfo& device() const override { return device_; }
  std::optional<std::string> refusal(const Graph& graph, NodeId node) const override {
    const bool refused = std::ranges::count(refused_, name_of(graph[node].op)) > 0;
    return refused ? std::optional<std::string>("not to its taste") : std::nullopt;
  }
  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    ++compilations;
    return inner_->compile(graph, nodes);
  }

  mutable int compilations = 0;

 private:
  std::vector<std::string_view> refused_;
  DeviceInfo device_{.backend = "picky"};
  std::shared_ptr<Backend> inner_ = make_backend("reference", {});
};

std::shared_ptr<PickyBackend> refusing(std::vector<std::string_view> operators) {
  return std::make_shared<PickyBackend>(std::move(operators));
}

TEST(Program, RefusedCompositesRunAsTheirDecompositions) {
  Random random(3);
  auto constant = [&](Graph& graph, DType dtype, const Shape& shape) {
    return add_constant(graph, random_tensor(random, dtype, shape));
  };
  Graph graph = make_graph();
  const NodeId q = add_input(graph, "q", DType::F32, {2, 4, -1, 23});
  const NodeId k = add_input(graph, "k", DType::F32, {2, 2, 9, 23});
  graph.add_output("attention", add_attention(graph, {.scale = 0.3F, .right_window = 0},
                                              {q, k, k, constant(graph, DType::F32, {2, 1, 1, 9})}));
  graph.add_output("softmax", graph.add(Softmax{true}, {q}));
  graph.add_output(
      "layer", graph.add(Norm{}, {q, constant(graph, DType::F32, {23}), constant(graph, DType::F32, {23})}));
  graph.add_output("rms", graph.add(Norm{Normalization::Rms}, {q, kAbsent, kAbsent}));
  const auto backend = refusing({"Attention", "Softmax", "Norm"});
  auto inputs = [&](int64_t queries) {
    return std::vector{random_tensor(random, DType::F32, {2, 4, queries, 23}),
                       random_tensor(random, DType::F32, {2, 2, 9, 23})};
  };
  EXPECT_TRUE(matches_reference(graph, {inputs(7), inputs(1)}, backend));
  EXPECT_EQ(backend->compilations, 1) << "a new shape must not repack the weights";
}

TEST(Program, EveryFormOfAttentionDecomposes) {
  Random random(0);
  for (int i = 0; i < 60; ++i) {
    Graph graph = make_graph();
    std::vector<Tensor> inputs;
    graph.add_output("y", add_random_attention(graph, random, [&](const Tensor& x) {
                       inputs.push_back(x);
                       return add_input(graph, std::to_string(inputs.size()), x.dtype(), x.shape());
                     }));
    ASSERT_TRUE(matches_reference(graph, {inputs}, refusing({"Attention"}))) << i;
  }
}

// Two branches each leave the chosen backend and come back.
Graph graph_with_two_reductions() {
  Graph graph = make_graph();
  const NodeId x = add_input(graph, "x", DType::F32, {3, 5});
  auto branch = [&](Opcode opcode, const char* name) {
    const NodeId y = apply(graph, opcode, {x});
    graph.set_origin(graph.add_origin({name, "ReduceSum"}));
    const NodeId sum = reduce(graph, Reduction::Sum, y, {1});
    graph.set_origin(-1);
    return apply(graph, Opcode::Sub, {y, sum});
  };
  const NodeId left = branch(Opcode::Exp, "left");
  graph.add_output("y", apply(graph, Opcode::Mul, {left, branch(Opcode::Neg, "right")}));
  return graph;
}

TEST(Program, FallbacksShareASectionAndAreReportedOnce) {
  const Graph graph = graph_with_two_reductions();
  std::vector<std::string> warnings;
  SessionOptions options;
  options.warn = [&](const std::string& message) { warnings.push_back(message); };
  const auto backend = refusing({"Reduce"});
  const Program program(graph, backend, options);
  EXPECT_EQ(backend->compilations, 2);
  EXPECT_EQ(
      warnings,
      std::vector<std::string>{
          "node 'left' (ReduceSum) and 1 more cannot run on picky: not to its taste; using cpu instead"});
  EXPECT_EQ(program.placement()[1].backend, "cpu");

  Random random(4);
  const std::vector inputs = {random_tensor(random, DType::F32, {3, 5})};
  EXPECT_TRUE(
      is_close(program.run(inputs)[0], Program(graph, make_backend("reference", {}), {}).run(inputs)[0]));
  options.strict = true;
  EXPECT_THROW(Program(graph, backend, options), Error);
}

TEST(Program, ViewsLaunchNothingWhereTheirReadersTakeStrides) {
  Graph graph = make_graph();
  const NodeId x = add_input(graph, "x", DType::I32, {2, 4});
  graph.add_output(
      "y",
      reshape(graph, apply(graph, Opcode::Mul, {slice(graph, x, 1, 0, 2), slice(graph, x, 1, 2, 2)}), {4}));
  std::vector<ProfiledLaunch> launches;
  const std::vector inputs = {Tensor::of_integers(DType::I32, {2, 4}, Shape{1, 2, 3, 4, 5, 6, 7, 8})};
  EXPECT_EQ(
      Program(graph, make_backend("reference", {}), {}).run(inputs, {.profile = &launches})[0].integers(),
      (Shape{3, 8, 35, 48}));
  EXPECT_EQ(launches.size(), 1U);
}

}  // namespace
}  // namespace nybble
