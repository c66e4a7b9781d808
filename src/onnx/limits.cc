#include "onnx/limits.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/limits.h"

namespace nybble::onnx {
namespace {

class NodeCounter {
 public:
  explicit NodeCounter(const Model& model) {
    for (const FunctionProto& function : model.functions)
      functions_[{function.domain, function.name, function.overload}] = {&function};
  }

  // Of an If's two branches, only the larger counts. Nesting too deep is the importer's to refuse.
  int64_t count(const std::vector<NodeProto>& nodes, int depth) {
    int64_t total = 0;
    for (const NodeProto& node : nodes) {
      int64_t inside = depth < kMaxNesting ? count_called(node, depth) : 0;
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) inside = std::max(inside, count(attribute.graph->nodes, depth + 1));
      }
      total += 1 + inside;
      if (total > kMaxNodes) {
        fail(ErrorKind::Unsupported, "node '{}' ({}): with functions inlined, the graph has over {} nodes",
             node.label(), node.op_type, kMaxNodes);
      }
    }
    return total;
  }

 private:
  struct Function {
    const FunctionProto* proto = nullptr;
    std::optional<int64_t> count;
  };

  int64_t count_called(const NodeProto& node, int depth) {
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    if (found == functions_.end()) return 0;
    Function& function = found->second;
    if (!function.count) {
      function.count = 0;  // For a call from within itself.
      function.count = count(function.proto->nodes, depth + 1);
    }
    return *function.count;
  }

  std::map<std::array<std::string_view, 3>, Function> functions_;
};

}  // namespace

void check_expansion(const Model& model) { NodeCounter(model).count(model.graph.nodes, 0); }

}  // namespace nybble::onnx
