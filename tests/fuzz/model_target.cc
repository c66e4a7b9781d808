#include <algorithm>

#include "base/cancel.h"
#include "fuzz/targets.h"
#include "fuzz/tensor_memory.h"
#include "runtime/session.h"

namespace nybble::fuzz {
namespace {

using Data = std::map<std::string, onnx::Datum>;

// Small integers serve as indices, sizes and flags alike.
Tensor tensor_for(const onnx::ValueInfo& info, uint64_t seed) {
  Shape shape;
  for (const onnx::Dimension& dimension : info.shape.value_or(std::vector<onnx::Dimension>(2)))
    shape.push_back(dimension.size >= 0 ? dimension.size : 2);
  const DType dtype = onnx::dtype_of(info.data_type);
  return harness::seeded_tensor(dtype, shape, {is_float(dtype) ? -1.0 : 0.0, 1}, seed);
}

Data feeds_for(const Session& session) {
  const uint64_t seed = session.model().wire.size();
  Data feeds;
  for (const onnx::ValueInfo& info : session.inputs()) {
    if (info.is_optional && seed % 5 == 0) continue;
    const Tensor tensor = tensor_for(info.piece ? *info.piece : info, seed);
    feeds[info.name] = info.is_sequence ? onnx::Datum(std::vector(seed % 4, tensor)) : tensor;
  }
  return feeds;
}

// A pool's window takes time but no memory, so the limit on tensors does not bound it.
bool has_wide_window(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& node : graph.nodes) {
    for (const onnx::Attribute& attribute : node.attributes) {
      const bool wide = std::ranges::any_of(attribute.integers, [](int64_t size) { return size > 64; });
      if (attribute.graph ? has_wide_window(*attribute.graph) : wide && attribute.name == "kernel_shape")
        return true;
    }
  }
  return false;
}

// A Loop may ask for any number of trips. Such a run must only be possible to cancel.
void run_briefly(const Session& session, const Data& feeds) {
  constexpr int kLongestMs = 2000;
  const CancelScope deadline([](void*) { return true; }, nullptr, kLongestMs);
  try {
    session.run_data(feeds);
  } catch (const Cancelled&) {
    throw Error(ErrorKind::Unsupported, "the run is too long to fuzz");
  }
}

}  // namespace

void run_model(std::string_view bytes) {
  const onnx::Model model = onnx::read_model_bytes(std::string(bytes));
  SessionOptions options{{.threads = 1}, "reference"};
  options.admits_containers = true;
  const Session reference(model, options);
  if (has_wide_window(model.graph)) return;
  const Data feeds = feeds_for(reference);
  try {
    run_briefly(reference, feeds);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidArgument) throw;  // The CPU must survive such inputs too.
  }
  const TensorMemory for_packing([](size_t size) { return size > 64 << 20; });
  options.backend = "cpu";
  run_briefly(Session(model, options), feeds);
}

}  // namespace nybble::fuzz
