#include "backends/vulkan/support.h"

namespace nybble::vulkan {
namespace {

TEST(Copy, TransposesSlicesAndBroadcastsEverySize) {
  for (DType dtype : {U8, F16, F32, F64}) {
    Case test;
    const NodeId x = test.input(dtype, {3, 37, 44});
    test.output(transpose(test.graph, x, {0, 2, 1}));
    test.output(transpose(test.graph, x, {1, 0, 2}));
    test.output(slice(test.graph, slice(test.graph, x, 2, 43, 15, -3), 1, 1, 35));
    test.output(expand(test.graph, test.input(dtype, {3, 1, 1}), {3, 5, 7}));
    test.output(reshape(test.graph, x, {111, 44}));
    EXPECT_TRUE(test.matches({backend_for("baseline")}));
  }
}

TEST(Copy, TakesTheHighestRank) {
  Case test;
  std::vector<int> reversed;
  for (int axis = kMaxRank; axis-- > 0;) reversed.push_back(axis);
  test.output(transpose(test.graph, test.input(I8, Shape(kMaxRank, 2)), reversed));
  EXPECT_TRUE(test.matches({backend_for("baseline")}));
}

TEST(Concat, JoinsAnyNumberOfRunsOfAnyLength) {
  for (DType dtype : {U8, F16, F32, I64}) {
    for (int count : {2, 7, 16}) {
      Case test(count);
      for (int64_t inner : {1, 4}) {
        std::vector<NodeId> parts = {test.constant(dtype, {33, 3, inner})};
        while (std::ssize(parts) < count) parts.push_back(test.input(dtype, {33, test.between(0, 5), inner}));
        test.output(test.graph.add(Concat{1}, parts));
      }
      EXPECT_TRUE(test.matches({backend_for("baseline")}));
    }
  }
}

TEST(Append, KeepsOldRowsThenAddsNewOnesThenZeros) {
  for (DType dtype : {U8, F16, F32, I64}) {
    Case test;
    const NodeId kept = test.input(integers(I32, {-2, 0, 3, 7, 10, 1 << 30}));
    for (int64_t width : {5, 8}) {
      const NodeId rows = slice(test.graph, test.input(dtype, {6, 3, 3, width}), 2, 1, 2);
      const NodeId fresh = transpose(test.graph, rows, {0, 2, 1, 3});
      test.output(test.graph.add(Append{12}, {fresh, kept, test.input(dtype, {6, 2, 7, width})}));
      test.output(test.graph.add(Append{4}, {fresh, kept, kAbsent}));
    }
    EXPECT_TRUE(test.matches({backend_for("baseline")}));
  }
}

TEST(Append, RepeatsTheRotationOfItsRows) {
  using enum Opcode;
  const Expression rotation = {{Load, F32, {}, 0}, {Load, F32, {}, 1}, {Mul, F32, {0, 1}}, {Load, F32, {}, 2},
                               {Load, F32, {}, 3}, {Mul, F32, {3, 4}}, {Add, F32, {2, 5}}};
  for (const auto [member, cache] : {std::pair{3, F32}, {4, F16}}) {
    Case test;
    const int64_t outer = member == 3 ? 2 : 7, inner = member == 3 ? 64 : 2, width = outer * inner;
    const NodeId x = test.input(F32, {3, 2, 5, outer, inner});
    const NodeId rotated =
        test.graph.add(Elementwise{rotation},
                       {slice(test.graph, x, member, 0, 1), test.input(F32, {3, 2, 1, outer, inner}),
                        slice(test.graph, x, member, 1, 1), test.input(F32, {1, 2, 1, outer, inner})});
    const NodeId heads = reshape(test.graph, rotated, {3, 2, 5, width});
    const NodeId keys = transpose(test.graph, slice(test.graph, heads, 2, 3, 2), {0, 2, 1, 3});
    const NodeId whole = test.graph.add(
        Append{9, true}, {keys, test.input(integers(I32, {-1, 4, 8})), test.input(cache, {3, 2, 9, width})});
    test.output(apply(test.graph, Neg, {whole}));
    test.output(test.graph.add(Reduce{.reduction = Reduction::Max, .begin = 3, .end = 4}, {heads}));
    EXPECT_TRUE(test.matches({backend_for("baseline")}, {.relative = 1e-3}));
    std::vector<ProfiledLaunch> launches;
    Program(test.graph, backend_for("baseline"), strict()).run(test.inputs, {.profile = &launches});
    EXPECT_TRUE(std::ranges::any_of(launches,
                                    [](const auto& entry) { return entry.launch.name == "AppendRotated"; }));
  }
}

TEST(Gather, TakesSlicesByEitherIndexType) {
  for (DType index_type : {I32, I64}) {
    Case test;
    const NodeId indices = test.input(random_tensor(test.random, index_type, {3, 5}, -11, 10));
    test.output(test.graph.add(Gather{0}, {test.constant(F32, {11, 24}), indices}));
    test.output(test.graph.add(Gather{1}, {test.input(U8, {3, 11, 3}), indices}));
    test.output(test.graph.add(Gather{1}, {test.input(I64, {2, 11}), indices}));
    EXPECT_TRUE(test.matches({backend_for("baseline")}));
  }
}

TEST(Gather, AnIndexOutOfRangeFailsThatRunOnly) {
  Case test;
  test.output(
      test.graph.add(Gather{0}, {add_constant(test.graph, integers(I32, {5, 6, 7})), test.input(I64, {2})}));
  const Program program(test.graph, backend_for("baseline"), strict());
  for (int64_t index : {int64_t{3}, int64_t{-4}, int64_t{1} << 32, -(int64_t{1} << 32), INT64_MIN}) {
    EXPECT_TRUE(fails_with(ErrorKind::InvalidArgument,
                           text("index {} is out of range for an axis of size 3", index),
                           [&] { program.run({{integers(I64, {0, index})}}); }));
    EXPECT_EQ(program.run({{integers(I64, {-3, 2})}})[0].integers(), (std::vector<int64_t>{5, 7}));
  }
}

}  // namespace
}  // namespace nybble::vulkan
