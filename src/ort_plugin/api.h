// ONNX Runtime's API, and what every callback into this library shares.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <functional>

#include "onnx/model.h"

namespace nybble::ort_plugin {

constexpr const char* kProviderName = "NybbleExecutionProvider";
// "NY". ONNX Runtime takes memory that carries a GPU maker's number for that of CUDA or the like.
constexpr uint32_t kVendorId = 0x4E59;

// Runs a callback's body. What it throws becomes a status, since no exception may reach the caller.
OrtStatus* guarded(const std::function<void()>& body) noexcept;
void log_message(const Ort::Logger& logger, OrtLoggingLevel severity, const std::string& message);

int64_t onnx_type_of(ONNXTensorElementDataType type);
// Borrows the value's memory, wherever that is. Throws if its type is not supported.
onnx::TensorProto describe_tensor(Ort::ConstValue value);

}  // namespace nybble::ort_plugin
