#include "support/random_attention.h"

#include <cfloat>
#include <cmath>

namespace nybble {

NodeId add_random_attention(Graph& graph, Random& random, const std::function<NodeId(const Tensor&)>& input,
                            DType stored) {
  const auto between = [&](int64_t low, int64_t high) { return random_between(random, low, high); };
  const auto one_of = [&]<class T>(std::initializer_list<T> all) {
    return all.begin()[between(0, all.size() - 1)];
  };
  const auto one_in = [&](int64_t count) { return between(1, count) == 1; };
  const int64_t batch = between(1, 2), key_heads = between(1, 2), heads = key_heads * one_of({1, 2, 3, 7});
  const int64_t queries = one_of({1, 1, 2, 4, 7, 17, 70}), keys = one_of({1, 6, 70, 201, 401});
  int64_t depth = between(1, 20), width = one_in(3) ? between(64, 70) : between(1, 20);
  if (is_half(stored) && !one_in(4)) depth = width = one_of({8, 24, 32, 64});  // As the fastest shaders need.

  const auto window = [&] { return one_in(2) ? Attention::kUnbounded : int64_t{one_of({0, 0, 3, 20, 200})}; };
  Attention op{
      .scale = one_of({0.7F, -0.3F, 2.0F}),
      .left_window = window(),
      .right_window = window(),
      .softcap = one_in(3) ? 1.5F : 0,
      .undefined = one_of({UndefinedSoftmax::Zeros, UndefinedSoftmax::Nan, UndefinedSoftmax::Guarded})};
  if (one_in(3)) op.fill = one_of({-INFINITY, -FLT_MAX, -2.0F});

  const auto by_token = [&](int64_t count, int64_t length, int64_t size) {
    Tensor x = random_tensor(random, stored, {batch, length, count, size});
    for (int64_t i = one_in(3) ? between(1, 3) : 0; i > 0; --i)
      x.set_real(between(0, x.size() - 1), one_of({NAN, INFINITY, -INFINITY}));
    return transpose(graph, input(x), {0, 2, 1, 3});
  };
  const auto grid = [&](DType dtype, double hidden) {
    Shape shape = {batch, heads, queries, keys};
    for (int64_t& size : shape) size = one_in(3) ? 1 : size;
    Tensor x = random_tensor(random, dtype, shape, dtype == DType::Bool ? 1 : -1, 1);
    for (int64_t i = 0; i < x.size(); ++i) {
      if (one_in(3)) x.set_real(i, hidden);
    }
    return input(x);
  };
  std::vector<NodeId> operands = {by_token(heads, queries, depth), by_token(key_heads, keys, depth),
                                  by_token(key_heads, keys, width)};
  operands.resize(kAttentionOperandCount, kAbsent);
  if (one_in(2)) operands[kAttentionBias] = grid(DType::F32, -HUGE_VAL);
  if (one_in(2)) operands[kAttentionMask] = grid(DType::Bool, 0);
  if (one_in(2)) {
    Shape spans;
    for (int64_t i = 0; i < batch; ++i)
      spans.insert(spans.end(), {between(-3, keys), one_in(4) ? INT32_MAX : between(-1, keys),
                                 one_in(2) ? queries + 1 : between(-1, queries)});
    operands[kAttentionSpans] = input(Tensor::of_integers(DType::I32, {batch, kSpanFields}, spans));
  }
  if (one_in(3)) operands[kAttentionSinks] = input(random_tensor(random, DType::F32, {heads}, -3, 3));
  return graph.add(op, operands);
}

}  // namespace nybble
