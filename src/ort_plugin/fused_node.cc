#include "ort_plugin/fused_node.h"

#include <algorithm>
#include <numeric>

#include "onnx/writer.h"
#include "ort_plugin/allocator.h"
#include "ort_plugin/graph_reader.h"

namespace nybble::ort_plugin {
namespace {

onnx::Model model_of(Ort::ConstGraph graph, Ort::ConstNode fused) {
  const SourceGraph source = read_graph(graph, Weights::Kept);
  std::vector<size_t> nodes(source.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  onnx::Model model = cut_model(source, nodes);
  for (const Ort::ConstValueInfo& output : fused.GetOutputs())
    model.graph.outputs.push_back(source.values.at(output.GetName()));
  return model;
}

// ONNX Runtime packs elements of under a byte, as a file does. nybble gives each a byte.
bool is_stored_packed(DType dtype) { return bits_of(dtype) == 2 || bits_of(dtype) == 4; }

onnx::Datum read_input(Ort::ConstValue value, const Device* device) {
  if (value == nullptr || !value.HasValue()) return {};
  onnx::TensorProto proto = describe_tensor(value);
  if (!is_in_device_memory(value)) return onnx::load_tensor(proto);
  const DType dtype = onnx::dtype_of(proto.data_type);
  const void* address = value.GetTensorRawData();
  if (!is_stored_packed(dtype)) return device_memory().read(address, dtype, proto.dims, device);
  const Tensor packed =
      device_memory().read(address, DType::U8, {std::ssize(proto.raw.value_or(""))}, nullptr);
  proto.raw.emplace(packed.data<char>(), packed.size());
  return onnx::load_tensor(proto);
}

void write_output(Tensor result, Ort::UnownedValue value, const DeviceMemory::Flag& fetched) {
  *fetched = result.size() == 0;
  if (result.size() == 0) return;
  if (is_stored_packed(result.dtype())) {
    const std::string packed = onnx::raw_data(on_host(result));
    result = Tensor(DType::U8, {std::ssize(packed)}, packed.data(), nullptr).clone();
  }
  void* address = value.GetTensorMutableRawData();
  if (is_in_device_memory(value)) return device_memory().write(address, result, fetched);
  std::copy_n(on_host(result).data(), result.byte_size(), static_cast<std::byte*>(address));
}

}  // namespace

FusedNode::FusedNode(Ort::ConstGraph graph, Ort::ConstNode node, std::shared_ptr<Backend> backend,
                     SessionOptions options)
    : OrtNodeComputeInfo{ORT_API_VERSION},
      backend_(std::move(backend)),
      options_(std::move(options)),
      session_(model_of(graph, node), backend_, options_) {
  for (size_t position = 0; const Ort::ConstValueInfo& input : node.GetInputs())
    input_positions_[input.GetName()] = position++;
  fetched_.resize(session_.outputs().size());
  for (DeviceMemory::Flag& flag : fetched_) flag = std::make_shared<std::atomic<bool>>(true);

  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guarded([&] { static_cast<FusedNode*>(self)->run(Ort::KernelContext(context)); });
  };
}

// The shapes of inner tensors come from the file, may be stale, and do not bind ONNX Runtime.
const Session& FusedNode::session_for(const Data& data) {
  auto fits = [&](const onnx::ValueInfo& input) {
    const auto* tensor = std::get_if<Tensor>(&data.at(input.name));
    return tensor == nullptr || input.admits(tensor->shape());
  };
  if (std::ranges::all_of(session_.inputs(), fits)) return session_;
  const std::scoped_lock lock(mutex_);
  if (shapeless_session_) return *shapeless_session_;
  onnx::Model model = session_.model();
  for (onnx::ValueInfo& input : model.graph.inputs) input.shape.reset();
  return shapeless_session_.emplace(std::move(model), backend_, options_);
}

void FusedNode::run(Ort::KernelContext context) {
  const Device* device = session_.accelerator();
  Data data;
  for (const onnx::ValueInfo& input : session_.inputs())
    data[input.name] = read_input(context.GetInput(input_positions_.at(input.name)), device);
  // If the host took all results last time, they come back within the run's own submission.
  const bool on_device =
      device != nullptr && !std::ranges::all_of(fetched_, [](const auto& flag) { return flag->load(); });
  const std::vector<onnx::Datum> results = session_for(data).run_data(data, {.on_device = on_device});
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& result = std::get<Tensor>(results[i]);
    write_output(result, context.GetOutput(i, result.shape()), fetched_[i]);
  }
}

}  // namespace nybble::ort_plugin
