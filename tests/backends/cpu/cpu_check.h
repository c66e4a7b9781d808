#pragma once

#include <initializer_list>
#include <map>

#include "support/backend_check.h"

namespace nybble {

// Builds graphs on seeded data, and checks them on every instruction set that this machine has.
class CpuTest : public testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) { return random_between(random_, low, high); }
  bool sometimes(int64_t one_in = 2) { return between(1, one_in) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  NodeId input(const Tensor& value);
  NodeId input(DType dtype, const Shape& shape) { return input(random_tensor(random_, dtype, shape)); }
  NodeId constant(DType dtype, const Shape& shape, double low, double high);
  WindowAxis random_window_axis(int64_t input_size);

  // Starts a new graph afterwards.
  testing::AssertionResult matches(NodeId output, Tolerance tolerance = {});
  // The same, once the passes have rewritten it for each set. They must form so many ConvChains where they
  // can.
  testing::AssertionResult matches_in_chains(NodeId output, int64_t chains, Tolerance tolerance = {});
  // The same for the nodes that have `word` in the graph's listing, on every set.
  testing::AssertionResult matches_when_fused(NodeId output, std::string_view word, int64_t nodes,
                                              Tolerance tolerance = {});
  // The result of each instruction set, for tests that know the answer. Also starts a new graph.
  std::vector<Tensor> results(NodeId output);
  // The name of the last launch on each instruction set. Keeps the graph.
  std::map<std::string, std::string> kernels_for(NodeId output) const;

  Random random_{2024};
  Graph graph_ = make_graph();

 private:
  testing::AssertionResult matches_fused(NodeId output, std::string_view word,
                                         const std::function<int64_t(const Backend&)>& nodes,
                                         Tolerance tolerance);

  std::vector<Tensor> inputs_;
};

}  // namespace nybble
