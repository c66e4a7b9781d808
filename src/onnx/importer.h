// Lowers an ONNX model to the operators of ir/ops.h.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/error.h"
#include "ir/graph.h"
#include "onnx/containers.h"

namespace nybble::onnx {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

struct ImportOptions {
  bool assume_no_broadcast = true;
  GuessNumbers wrong_guesses;
  // Shapes that replace the declared ones; negative sizes vary. An initializer named here becomes an input.
  std::map<std::string, Shape> shapes;
  // Inputs that become constants.
  std::map<std::string, Tensor> values;
  // If set, it adds the node that stands for each input without an initializer.
  std::function<NodeId(Graph&, const ValueInfo&)> make_input;
  // If set, inputs and outputs may be containers.
  std::optional<Lengths> lengths;
  bool has_recurrence = false;  // Whether the backend runs that operator.
};

// The graph's form depends on an input that is not known yet. Importing again with that part of it
// in ImportOptions gets further.
class NeedsInput : public Error {
 public:
  enum class Part { Rank, Size, Value };

  NeedsInput(std::string input_name, Part needed, int64_t needed_axis = 0)
      : Error(ErrorKind::InvalidArgument, text("the graph's form depends on the {} of input '{}'",
                                               needed == Part::Rank   ? "rank"
                                               : needed == Part::Size ? "shape"
                                                                      : "value",
                                               input_name)),
        input(std::move(input_name)),
        part(needed),
        axis(needed_axis) {}

  std::string input;
  Part part;
  int64_t axis;  // Whose size is needed.
};

// Throws if the opset or any operators are unsupported, and lists all of those. Importing starts with it.
void check_support(const Model& model);
// Throws unless it is a tensor or a container of a supported type.
void check_input_type(const ValueInfo& input);
Graph import_model(const Model& model, NodeEvaluator evaluator, const ImportOptions& options = {});

}  // namespace nybble::onnx
