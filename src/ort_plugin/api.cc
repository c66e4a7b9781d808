#include "ort_plugin/api.h"

#include "base/error.h"

namespace nybble::ort_plugin {
namespace {

OrtErrorCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument: return ORT_INVALID_ARGUMENT;
    case ErrorKind::FileNotFound: return ORT_NO_SUCHFILE;
    case ErrorKind::InvalidModel: return ORT_INVALID_GRAPH;
    case ErrorKind::Unsupported: return ORT_NOT_IMPLEMENTED;
    case ErrorKind::Device: return ORT_EP_FAIL;
    default: return ORT_FAIL;
  }
}

}  // namespace

OrtStatus* guarded(const std::function<void()>& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return Ort::GetApi().CreateStatus(code_of(error.kind()), error.what());
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::bad_alloc&) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, "nybble ran out of memory");
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

void log_message(const Ort::Logger& logger, OrtLoggingLevel severity, const std::string& message) {
  if (severity >= logger.GetLoggingSeverityLevel())
    logger.LogMessage(severity, ORT_TSTR("nybble"), 0, kProviderName, message.c_str());
}

// ONNX Runtime numbers three types in another order than ONNX.
int64_t onnx_type_of(ONNXTensorElementDataType type) {
  constexpr int64_t kFloat8E8M0 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 + 1;
  switch (static_cast<int64_t>(type)) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2: return static_cast<int64_t>(DType::U2);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2: return static_cast<int64_t>(DType::I2);
    case kFloat8E8M0: return static_cast<int64_t>(DType::F8E8M0);
    default: return type;
  }
}

onnx::TensorProto describe_tensor(Ort::ConstValue value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  onnx::TensorProto proto{.data_type = onnx_type_of(info.GetElementType()), .dims = info.GetShape()};
  onnx::dtype_of(proto.data_type);
  proto.raw.emplace(static_cast<const char*>(value.GetTensorRawData()), onnx::stored_size(proto).value_or(0));
  return proto;
}

}  // namespace nybble::ort_plugin
