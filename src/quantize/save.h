#pragma once

#include <filesystem>

#include "onnx/model.h"

namespace nybble::quantize {

// Streams a model to `path`, keeping every field that the reader does not parse. Weights go to
// PATH.data if asked, or if one file would pass protobuf's 2 GB. Returns the bytes written.
// Wherever it stops, `path` is the whole old model or the whole new one.
int64_t save_model(const onnx::Model& model, const std::filesystem::path& path, bool external_data,
                   std::span<const std::filesystem::path> other_inputs);

// What that would return. With external data it is a little more, to allow for any file name.
int64_t saved_size(const onnx::Model& model, bool external_data);

// Throws if that could not be written, or would replace one of the model's files or of `other_inputs`.
void check_destination(const onnx::Model& model, const std::filesystem::path& path, bool external_data,
                       std::span<const std::filesystem::path> other_inputs);

}  // namespace nybble::quantize
