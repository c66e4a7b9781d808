// Lowers an ONNX model to the operators of ir/ops.h.
#pragma once

#include <map>
#include <string>

#include "base/error.h"
#include "ir/graph.h"
#include "onnx/model.h"

namespace nybble::onnx {

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 27;

struct ImportOptions {
  bool assume_no_broadcast = true;
  // Shapes that replace the declared ones. An initializer named here becomes an input.
  std::map<std::string, Shape> shapes;
  // Inputs that become constants.
  std::map<std::string, Tensor> values;
};

// The graph's form depends on an input that is not known yet. Importing again with its rank in
// ImportOptions::shapes, or else its contents in ImportOptions::values, gets further.
class NeedsInput : public Error {
 public:
  NeedsInput(std::string input_name, const char* part)
      : Error(ErrorKind::InvalidArgument,
              text("the graph's form depends on the {} of input '{}'", part, input_name)),
        input(std::move(input_name)) {}

  std::string input;
};

// Lists every unsupported operator at once, before lowering any.
Graph import_model(const Model& model, NodeEvaluator evaluator, const ImportOptions& options = {});

}  // namespace nybble::onnx
