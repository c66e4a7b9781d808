// Weights are packed once, tensors stay on their device, and memory is given back.
#include "backends/registry.h"
#include "device/block.h"
#include "device/tensors.h"
#include "ir/constant_key.h"
#include "passes/passes.h"
#include "runtime/program.h"
#include "support/backend_check.h"

namespace nybble {
namespace {

class Sharing : public testing::TestWithParam<std::string> {
 protected:
  // Three products by one weight, which counts how often it is read.
  Graph chain(bool transposed) {
    Graph graph = make_graph();
    const NodeId weight = graph.add(
        Constant{{DType::F32, {80, 80}}, [this] { return ++loads_, weight_; }, [] { return Key("w"); }}, {});
    NodeId x = add_input(graph, "x", DType::F32, {3, 80});
    for (int i = 0; i < 3; ++i) x = add_gemm(graph, MatMul{transposed}, x, weight);
    graph.add_output("y", x);
    return graph;
  }

  Random random_{1};
  Tensor weight_ = random_tensor(random_, DType::F32, {80, 80});
  int loads_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Backends, Sharing, testing::ValuesIn(backends_with_kernels()));

TEST_P(Sharing, AWeightIsPackedOnceForEachLayout) {
  auto program = std::make_unique<Program>(chain(false), make_backend(GetParam(), {}), SessionOptions());
  EXPECT_EQ(loads_, 1);
  {
    const Program twin(chain(false), make_backend(GetParam(), {}), {});
    EXPECT_EQ(loads_, 1);
    const Program other(chain(true), make_backend(GetParam(), {}), {});
    EXPECT_EQ(loads_, 2);
    program.reset();
    for (const bool transposed : {false, true})
      EXPECT_TRUE(matches_reference(chain(transposed), {{random_tensor(random_, DType::F32, {3, 80})}},
                                    make_backend(GetParam(), {})));
  }
  loads_ = 0;
  const Program later(chain(false), make_backend(GetParam(), {}), {});
  EXPECT_EQ(loads_, 1) << "the cache must keep nothing alive";
}

TEST_P(Sharing, ChainedProgramsLaunchNoTransferBetweenThem) {
  const auto backend = make_backend(GetParam(), {});
  const Program first(chain(false), backend, {}), second(chain(true), make_backend(GetParam(), {}), {});
  const std::vector inputs = {random_tensor(random_, DType::F32, {3, 80})};
  std::vector<ProfiledLaunch> launches;
  const Tensor chained =
      second.run(first.run(inputs, {.profile = &launches, .on_device = true}), {.profile = &launches})[0];
  std::vector<Role> expected(6, Role::Compute), roles;
  if (backend->accelerator() != nullptr) {
    expected.insert(expected.begin(), Role::Transfer);
    expected.push_back(Role::Transfer);
  }
  for (const ProfiledLaunch& entry : launches) roles.push_back(entry.launch.work.role);
  EXPECT_EQ(roles, expected);
  EXPECT_TRUE(is_close(chained, second.run(first.run(inputs))[0], {.relative = 0}));
}

TEST_P(Sharing, AMaskOfTheLengthsSquareIsComputedByTheBackend) {
  Graph graph = make_graph();
  const NodeId x = add_input(graph, "x", DType::F32, {-1});
  const Dim length = graph.dims(x)[0];
  const NodeId positions = graph.add(Iota{length}, {});
  const NodeId mask = apply(graph, Opcode::Less, {reshape(graph, positions, {length, 1}), positions});
  graph.add_output("y", apply(graph, Opcode::Mul, {cast(graph, mask, DType::F32), x}));
  const Program literal(graph, make_backend("reference", {}), {});
  const auto backend = make_backend(GetParam(), {});
  optimize(graph, backend->target());
  for (const NodeId id : graph.live_nodes())
    EXPECT_TRUE(graph[id].stage == Stage::Run || product(graph.dims(id)) != length * length);
  const std::vector inputs = {random_tensor(random_, DType::F32, {37})};
  EXPECT_TRUE(is_close(Program(graph, backend, {}).run(inputs)[0], literal.run(inputs)[0]));
}

TEST(ConstantKeys, DifferWhereValuesMay) {
  Random random(2);
  Graph graph = make_graph();
  const Tensor values = random_tensor(random, DType::F32, {70, 70});
  const NodeId a = add_constant(graph, values);
  const NodeId b = add_constant(graph, random_tensor(random, DType::F32, {70, 70}));
  EXPECT_EQ(key_of(graph, a).digest(), key_of(graph, add_constant(graph, values.clone())).digest());
  std::set<Digest> digests;
  for (const NodeId id :
       {a, b, transpose(graph, a, {1, 0}), slice(graph, a, 0, 0, 69), slice(graph, a, 0, 1, 69),
        apply(graph, Opcode::Mul, a, 2), apply(graph, Opcode::Mul, a, 3), apply(graph, Opcode::Add, a, 2),
        apply(graph, Opcode::Sub, {a, b}), apply(graph, Opcode::Sub, {b, a}), cast(graph, a, DType::I32),
        graph.add(Concat{0}, {a, b}), graph.add(Softmax{}, {a}), graph.add(Softmax{true}, {a})})
    EXPECT_TRUE(digests.insert(key_of(graph, id).digest()).second) << id;
}

TEST(Blocks, ShrinkAfterAHugeRunButDoNotThrash) {
  constexpr int64_t kHuge = 1 << 30;
  std::vector<int64_t> allocated;
  Block block(
      [&](int64_t bytes) { return std::make_shared<Buffer>(nullptr, allocated.emplace_back(bytes)); });
  auto run = [&](int64_t bytes) {
    const std::weak_ptr<Buffer> buffer = block.take(bytes).buffer;
    block.settle();
    return buffer;
  };
  const std::weak_ptr<Buffer> huge = run(kHuge);
  run(1000);
  EXPECT_TRUE(huge.expired());
  for (int i = 0; i < 100; ++i) run(i % 3 == 0 ? kHuge : 1000);
  EXPECT_EQ(allocated, (std::vector{kHuge, kHuge}));
}

}  // namespace
}  // namespace nybble
