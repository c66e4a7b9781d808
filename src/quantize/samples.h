// The inputs on which a model is calibrated and measured.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "runtime/session.h"

namespace nybble::quantize {

// The key of an array that came without a name, as NumPy's own default is.
constexpr const char* kUnnamedArray = "arr_0";

struct Sample {
  std::string label;  // For messages.
  Feeds feeds;
};

using Warn = std::function<void(const std::string&)>;

struct Samples {
  std::function<std::optional<Sample>()> next;  // Gives nothing at the end.
  int64_t count = 0;                            // 0 if unknown.
  Warn warn;
  std::vector<std::filesystem::path> files;
};

// One .npy or .npz file, or those under a folder in the order of their paths. Each is one sample.
Samples samples_from_path(const std::filesystem::path& path, const Warn& warn);
// The same samples. At their end it throws if they were all zeros, and warns of a float input that was.
Samples refusing_zeros(Samples samples);

std::vector<onnx::ValueInfo> required_inputs(const onnx::Model& model);  // Those with no initializer.

// Names and converts the arrays as the model wants them. Throws if they do not fit or are not finite.
Feeds fitted_feeds(const Feeds& arrays, const onnx::Model& model);

// Adds seeded stand-ins for the inputs that `feeds` lacks: noise for floats, rows of the table for
// indices, else ones.
Feeds with_generated_inputs(Feeds feeds, const onnx::Model& model, uint64_t seed);

}  // namespace nybble::quantize
