// Making a session, and asking about it.
#include "api/session.h"

#include "api/boundary.h"
#include "api/options.h"
#include "api/tensors.h"

using namespace nybble;

api::DescribedTensor::DescribedTensor(const onnx::ValueInfo& value, bool optional) {
  for (size_t axis = 0; value.shape && axis < value.shape->size(); ++axis) {
    shape_.push_back(std::max<int64_t>((*value.shape)[axis].size, -1));
    axis_names_.push_back((*value.shape)[axis].name.c_str());
  }
  const auto dtype = dtype_numbered(value.data_type);
  info_ = {.name = value.name.c_str(),
           .dtype = dtype ? to_dlpack(*dtype) : nybble_dtype{},
           .ndim = value.shape ? static_cast<int32_t>(shape_.size()) : -1,
           .shape = shape_.data(),
           .axis_names = axis_names_.data(),
           .optional = optional};
}

nybble_session::nybble_session(onnx::Model model, const SessionOptions& options)
    : session(std::move(model), options),
      device(session.device()),
      metadata(onnx::metadata_of(session.model())) {
  for (const onnx::ValueInfo& input : session.inputs()) inputs.emplace_back(input, false);
  for (const onnx::ValueInfo& input : session.optional_inputs()) inputs.emplace_back(input, true);
  for (const onnx::ValueInfo& output : session.outputs()) outputs.emplace_back(output, false);
  for (const auto& [key, value] : metadata.custom) custom_metadata.push_back({key.c_str(), value.c_str()});
  described_metadata = {metadata.producer.c_str(),   metadata.producer_version.c_str(),
                        metadata.domain.c_str(),     metadata.description.c_str(),
                        metadata.graph_name.c_str(), metadata.version,
                        custom_metadata.data(),      custom_metadata.size()};
}

const Device* nybble_session::device_for_tensors() const {
  if (session.accelerator() != nullptr && session.device().backend != "vulkan")
    fail(ErrorKind::Unsupported, "tensors cannot stay on a {} device", session.device().backend);
  return session.accelerator();
}

namespace {

template <class Read>
nybble_status create_session(const nybble_session_options* options, nybble_session** session,
                             const Read& read) {
  return api::create(session, [&] {
    const nybble_session_options given = api::read_options(options);
    const CancelScope scope = api::watch(given.cancellation);
    return std::make_unique<nybble_session>(read(), api::session_options_from(given));
  });
}

}  // namespace

nybble_status nybble_session_create(const char* path, const nybble_session_options* options,
                                    nybble_session** session) {
  return create_session(options, session, [&] { return onnx::read_model(api::required(path, "path")); });
}

nybble_status nybble_session_create_from_memory(const void* model, size_t byte_count,
                                                const nybble_session_options* options,
                                                nybble_session** session) {
  return create_session(options, session, [&] {
    return onnx::read_model_bytes({static_cast<const char*>(api::required(model, "model")), byte_count});
  });
}

void nybble_session_destroy(nybble_session* session) { delete session; }

const nybble_device_info* nybble_session_device(const nybble_session* session) {
  return session == nullptr ? nullptr : session->device.info();
}

const nybble_metadata* nybble_session_metadata(const nybble_session* session) {
  return session == nullptr ? nullptr : &session->described_metadata;
}

nybble_status nybble_session_prepare(const nybble_session* session, const nybble_named_shape* shapes,
                                     size_t shape_count, const nybble_run_options* options) {
  return api::guarded([&] {
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    std::map<std::string, Shape> named;
    for (const auto& [name, ndim, sizes] :
         std::span(shape_count > 0 ? api::required(shapes, "shapes") : shapes, shape_count)) {
      if (ndim < 0 || ndim > kMaxRank)
        fail(ErrorKind::InvalidArgument, "ndim must be from 0 to {}, but is {}", kMaxRank, ndim);
      if (ndim > 0) api::required(sizes, "a shape");
      named[api::required(name, "a name")].assign(sizes, sizes + ndim);
    }
    api::required(session, "session")->session.prepare(named);
  });
}

size_t nybble_session_input_count(const nybble_session* session) {
  return session == nullptr ? 0 : session->inputs.size();
}

const nybble_tensor_info* nybble_session_input(const nybble_session* session, size_t index) {
  return index < nybble_session_input_count(session) ? session->inputs[index].info() : nullptr;
}

size_t nybble_session_output_count(const nybble_session* session) {
  return session == nullptr ? 0 : session->outputs.size();
}

const nybble_tensor_info* nybble_session_output(const nybble_session* session, size_t index) {
  return index < nybble_session_output_count(session) ? session->outputs[index].info() : nullptr;
}

struct nybble_placement {
  std::vector<Placement> nodes;
  std::vector<nybble_node_info> infos;
};

nybble_status nybble_placement_create(const nybble_session* session, nybble_placement** placement) {
  return api::create(placement, [&] {
    auto made = std::make_unique<nybble_placement>();
    made->nodes = api::required(session, "session")->session.placement();
    for (const Placement& node : made->nodes) {
      made->infos.push_back(
          {node.name.c_str(), node.op_type.c_str(), node.backend.c_str(), node.reason.c_str(), node.folded});
    }
    return made;
  });
}

size_t nybble_placement_count(const nybble_placement* placement) {
  return placement == nullptr ? 0 : placement->infos.size();
}

const nybble_node_info* nybble_placement_get(const nybble_placement* placement, size_t index) {
  return index < nybble_placement_count(placement) ? &placement->infos[index] : nullptr;
}

void nybble_placement_destroy(nybble_placement* placement) { delete placement; }
