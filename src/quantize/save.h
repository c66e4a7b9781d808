#pragma once

#include <filesystem>

#include "onnx/model.h"

namespace nybble::quantize {

// Streams a model to `path`, keeping every field that the reader does not parse. Weights go to
// PATH.data if asked, or if one file would pass protobuf's 2 GB. Returns the bytes written.
int64_t save_model(const onnx::Model& model, const std::filesystem::path& path, bool external_data);

}  // namespace nybble::quantize
