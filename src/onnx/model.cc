#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "onnx/model.h"

namespace nybble::onnx {

void collect_reads(const NodeProto& node, std::vector<std::string_view>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::vector<std::string_view> inner;
    for (const ValueInfo& output : attribute.graph->outputs) inner.push_back(output.name);
    for (const NodeProto& inner_node : attribute.graph->nodes) collect_reads(inner_node, inner);
    std::unordered_set<std::string_view> local;
    for (const ValueInfo& input : attribute.graph->inputs) local.insert(input.name);
    for (const TensorProto& tensor : attribute.graph->initializers) local.insert(tensor.name);
    for (const NodeProto& inner_node : attribute.graph->nodes) {
      for (const std::string& output : inner_node.outputs) local.insert(output);
    }
    std::ranges::copy_if(inner, std::back_inserter(names),
                         [&](std::string_view name) { return !local.contains(name); });
  }
}

const Attribute* NodeProto::attribute(std::string_view attribute_name) const {
  const auto found = std::ranges::find(attributes, attribute_name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::string NodeProto::label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }

bool ValueInfo::admits(const Shape& sizes) const {
  return !shape || std::ranges::equal(*shape, sizes, [](const Dimension& declared, int64_t size) {
    return declared.size < 0 || declared.size == size;
  });
}

std::vector<size_t> execution_order(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty() && !producers.emplace(output, i).second) {
        fail(ErrorKind::InvalidModel, "tensor '{}' is the output of two nodes", output);
      }
    }
  }
  std::vector<std::vector<size_t>> consumers(nodes.size());
  std::vector<int> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;  // Keeps a valid order as it is.
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::string_view> reads;
    collect_reads(nodes[i], reads);
    for (std::string_view name : reads) {
      if (const auto producer = producers.find(name); producer != producers.end()) {
        consumers[producer->second].push_back(i);
        ++waiting[i];
      }
    }
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (size_t consumer : consumers[order.back()]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  if (order.size() < nodes.size()) {
    const NodeProto& stuck =
        nodes[std::ranges::find_if(waiting, [](int count) { return count > 0; }) - waiting.begin()];
    fail(ErrorKind::InvalidModel, "the graph has a cycle at or before node '{}' ({})", stuck.label(),
         stuck.op_type);
  }
  return order;
}

}  // namespace nybble::onnx
