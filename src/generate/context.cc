#include "generate/context.h"

#include <algorithm>

#include "device/tensors.h"
#include "generate/stand_ins.h"
#include "passes/passes.h"

namespace nybble {

Context::Context(const onnx::Model& model, std::vector<std::string> names,
                 const std::shared_ptr<Backend>& backend, const SessionOptions& options)
    : names_(std::move(names)), device_(backend->accelerator()) {
  const auto& inputs = model.graph.inputs;
  const bool is_merged = std::ranges::count(inputs, "use_cache_branch", &onnx::ValueInfo::name) > 0;
  std::vector<GraphOutput> computed;
  for (const std::string& name : names_) {
    if (is_merged && present_name(model, name)) {
      computed.push_back({name, kAbsent});
    } else {
      needed_.push_back(*std::ranges::find(inputs, name, &onnx::ValueInfo::name));
    }
  }
  if (computed.empty()) return;
  Graph graph = import_with_stand_ins(model, {.uses_cache = false}).graph;
  for (auto& [name, node] : computed)
    node = std::ranges::find(graph.outputs(), *present_name(model, name), &GraphOutput::name)->node;
  graph.set_outputs(computed);
  optimize(graph, backend->target());
  program_ = std::make_unique<Program>(std::move(graph), backend, options);
}

std::vector<Tensor> Context::complete(const Feeds& given) const {
  std::vector<std::string> wanted;
  for (const onnx::ValueInfo& info : needed_) wanted.push_back(text("'{}' ({})", info.name, to_string(info)));
  Feeds all;
  for (const onnx::ValueInfo& info : needed_) {
    const auto found = given.find(info.name);
    if (given.size() != needed_.size() || found == given.end() ||
        onnx::dtype_of(info.data_type) != found->second.dtype() || !info.admits(found->second.shape()) ||
        found->second.shape()[0] != 1)
      fail(ErrorKind::InvalidArgument, "the context must be {}, of one sequence", join(wanted, ", "));
    all[info.name] = moved_to(device_, found->second);
  }
  if (program_) {
    // The other inputs only have to fit together.
    const Graph& graph = program_->graph();
    std::vector<Tensor> inputs;
    for (const NodeId id : graph.inputs()) {
      const std::string& name = graph[id].as<Input>()->name;
      Shape shape;
      for (const Dim& size : graph.dims(id)) shape.push_back(size.known().value_or(1));
      inputs.push_back(all.contains(name)
                           ? all.at(name)
                           : Tensor::of_integers(graph.dtype(id), shape, Shape(element_count(shape))));
    }
    const std::vector<Tensor> outputs = program_->run(inputs, {.on_device = true});
    for (size_t i = 0; i < outputs.size(); ++i) all[graph.outputs()[i].name] = outputs[i];
  }
  std::vector<Tensor> tensors;
  for (const std::string& name : names_) tensors.push_back(all.at(name));
  return tensors;
}

}  // namespace nybble
