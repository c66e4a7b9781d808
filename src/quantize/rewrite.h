// Builds a new model from an old one, node by node.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "onnx/writer.h"
#include "quantize/source_graph.h"

namespace nybble::quantize {

class Rewrite {
 public:
  using Attributes = std::map<std::string, onnx::AttributeValue>;

  explicit Rewrite(const onnx::Model& source);  // Starts with all of it but its nodes.

  std::string fresh_name(const std::string& wanted);
  // Returns its name. Adding the same tensor again gives the same initializer.
  std::string add_constant(const std::string& wanted, const Tensor& tensor);
  void add(onnx::NodeProto node) { model_.graph.nodes.push_back(std::move(node)); }
  void add_new(const onnx::NodeSpec& spec);
  // Adds a node whose one output has a fresh name, and returns that.
  std::string emit(const std::string& op_type, std::vector<std::string> inputs, const std::string& wanted,
                   Attributes attributes = {});
  // The same for a function of constants. It is computed once, at the start of the main graph.
  std::string emit_once(const std::string& op_type, const std::vector<std::string>& inputs,
                        const std::string& wanted, Attributes attributes = {});
  // `body` with the nodes that `fill` adds in place of its own.
  std::shared_ptr<const onnx::GraphProto> refill(onnx::GraphProto body, const std::function<void()>& fill);

  void remove_attribute(onnx::NodeProto& node, const std::string& name);
  void set_attribute(onnx::NodeProto& node, const std::string& name, const onnx::AttributeValue& value);
  void set_opset(int64_t opset) { model_.opsets[""] = opset; }
  // For what the methods above cannot change. A wire that is put there must come from `keep`.
  onnx::Model& model() { return model_; }
  std::string_view keep(std::string wire) { return storage_->wires.emplace_back(std::move(wire)); }

  // Drops the constants that the source read and the new nodes do not.
  onnx::Model finish() &&;

 private:
  struct Storage {
    std::shared_ptr<const void> source;
    std::deque<std::string> wires;
  };

  void reserve_names(const onnx::GraphProto& graph);
  Names drop_orphans(onnx::GraphProto& graph) const;  // Returns the initializers that went.

  onnx::Model model_;
  std::shared_ptr<Storage> storage_;
  Names taken_;
  Names read_by_source_;
  std::map<const std::byte*, std::string> constants_;
  std::map<std::vector<std::string>, std::string> emitted_once_;
  std::vector<onnx::NodeProto> prologue_;
};

// A message without the fields of these numbers.
std::string without_fields(std::string_view wire, std::initializer_list<uint64_t> numbers);

}  // namespace nybble::quantize
