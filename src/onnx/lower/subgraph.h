// Branches and loops that are decided when the model runs, whose bodies are graphs of their own.
#pragma once

#include <functional>
#include <map>

#include "ir/routine.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {

// A body while it is being built. It keeps the sizes that it shares with the graph around it equal.
class Subgraph {
 public:
  // What the body comes to read from outside is appended to `operands`.
  Subgraph(const Lowering& node, std::vector<NodeId>& operands);
  Subgraph(const Subgraph&) = delete;
  Subgraph& operator=(const Subgraph&) = delete;

  Graph& graph() { return body_.graph; }
  // An input for operand `slot`. Sizes are those of the outer graph, or absent where they change.
  Value add_argument(int slot, const std::string& name, DType dtype,
                     const std::vector<std::optional<Dim>>& sizes);
  // A value of the outer graph, as the body sees it. Constants are copied in, so that they can be packed.
  Value capture(Value outer, const std::string& name = "");
  Binding capture(const Binding& outer, const std::string& name);
  std::optional<Dim> outer_size(const Dim& inner) const;

  // Calls `lower`. Where the body's form depends on a value from outside, asks the outer graph for that.
  std::vector<Value> build(const std::function<std::vector<Value>()>& lower);
  Body finish(const std::vector<Value>& outputs);

 private:
  struct SharedSize {
    Dim outer, inner;
  };

  std::optional<Dim> inner_size(const Dim& outer) const;
  Value pass_in(Value outer, const std::string& name);
  Dim pass_in(const Dim& outer);

  Graph& outer_;
  std::vector<NodeId>& operands_;
  Body body_;
  std::vector<SharedSize> sizes_;
  std::map<NodeId, NodeId> captured_;     // By outer node.
  std::map<std::string, NodeId> passed_;  // Outer nodes, by the names of their inputs.
};

// Without a body, `outer` itself.
Value seen_from(Subgraph* body, Value outer);

std::vector<Value> add_branches(const Lowering& node, Value condition,
                                const std::function<std::vector<Value>(Subgraph&, bool)>& branch);

struct Iteration {
  Value limit;
  std::vector<Value> carried;
  std::vector<Value> scanned;
  bool stops_early = false;  // As in Routine.
};

// From the step's number, the carried values and a slice of each scanned one, to the next carried
// values and those to stack. The body is null where the loop is being unrolled.
using StepFunction = std::function<std::vector<Value>(Subgraph*, Value, const std::vector<Value>&)>;

// Each gives the last carried values, then the stacks.
std::vector<Value> add_loop(const Lowering& node, const Iteration& loop, const StepFunction& step);
// Along axis 0. Few steps are unrolled, which lets them fuse and keeps them on the device.
std::vector<Value> add_scan(const Lowering& node, std::vector<Value> carried,
                            const std::vector<Value>& scanned, const StepFunction& step);

constexpr int64_t kFewSteps = 16;
constexpr int64_t kMaxUnrolledSteps = 10000;

// Tries `deciding_on_import`, which may compile the model for each input, if `deciding_later` cannot work.
void first_that_works(const std::function<void()>& deciding_later,
                      const std::function<void()>& deciding_on_import);

}  // namespace nybble::onnx
