// What nybble.ort needs beyond a session.
#include <algorithm>

#include "backends/reference/evaluate.h"
#include "backends/registry.h"
#include "device/tensors.h"
#include "ir/guesses.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

using NamedSizes = std::map<std::string, Dim>;

// A session does not trust the names of sizes. Here one name is one size, as in ONNX's shape inference.
NodeId add_input_with_named_sizes(Graph& graph, const onnx::ValueInfo& input, NamedSizes& named) {
  if (!input.shape) throw onnx::NeedsInput(input.name, onnx::NeedsInput::Part::Rank);
  Dims dims;
  for (const auto& [size, name] : *input.shape) {
    const Dim own({Symbol::Kind::AxisOfInput, graph.size(), std::ssize(dims)}, name);
    dims.push_back(size >= 0 ? Dim(size) : name.empty() ? own : named.try_emplace(name, own).first->second);
  }
  return graph.add(Input{input.name, {onnx::dtype_of(input.data_type), dims}}, {});
}

// A declared name stays unless the size is known.
void refine_shape(onnx::ValueInfo& output, const Dims& dims, const NamedSizes& named) {
  if (!output.shape) output.shape.emplace(dims.size());
  if (output.shape->size() != dims.size()) return;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    onnx::Dimension& declared = (*output.shape)[axis];
    const auto same = std::ranges::find(named, dims[axis], &NamedSizes::value_type::second);
    if (const auto size = dims[axis].known()) {
      declared.size = *size;
    } else if (declared.name.empty() && same != named.end()) {
      declared.name = same->first;
    }
  }
}

struct VulkanMemory {
  explicit VulkanMemory(int device) : backend(make_backend("vulkan", {device})) {}

  std::shared_ptr<Backend> backend;
};

Tensor upload(const VulkanMemory& self, nb::handle native) {
  const Tensor given = tensor_from("array", native);
  const WithoutGil released;
  return moved_to(self.backend->accelerator(), given);
}

}  // namespace

std::vector<onnx::ValueInfo> infer_outputs(const onnx::Model& model,
                                           const std::map<std::string, int64_t>& sizes) {
  std::vector<onnx::ValueInfo> outputs = model.graph.outputs;
  auto is_container = [](const onnx::ValueInfo& info) { return info.piece != nullptr; };
  if (std::ranges::any_of(model.graph.inputs, is_container) || std::ranges::any_of(outputs, is_container))
    return outputs;
  NamedSizes named(sizes.begin(), sizes.end());
  onnx::ImportOptions options{.assume_no_broadcast = false, .wrong_guesses = {kOrdinarySizesGuess}};
  options.make_input = [&](Graph& graph, const onnx::ValueInfo& input) {
    return add_input_with_named_sizes(graph, input, named);
  };
  const WithoutGil released;
  try {
    read_files(model.files, [&] {
      const Graph graph = onnx::import_model(model, evaluate_node, options);
      const bool is_guessed =
          std::ranges::count(graph.conditions(), Condition::Kind::Guess, &Condition::kind) > 0;
      for (size_t i = 0; i < outputs.size(); ++i) {
        const NodeId node = graph.outputs()[i].node;
        outputs[i].data_type = static_cast<int64_t>(graph.dtype(node));
        if (!is_guessed) refine_shape(outputs[i], graph.dims(node), named);
      }
    });
  } catch (const Error& error) {
    // Otherwise the graph's form depends on its inputs, and only what the file declares is known.
    if (error.kind() == ErrorKind::Io) throw;
  }
  return outputs;
}

void bind_ort(nb::module_& module) {
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& self) { return self.is_set.load(); },
          [](StopFlag& self, bool is_set) { self.is_set = is_set; });
  nb::class_<VulkanMemory>(module, "VulkanMemory").def(nb::init<int>()).def("upload", upload);
}

}  // namespace nybble::python
