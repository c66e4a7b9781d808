// The options that several subcommands take.
#pragma once

#include <map>

#include "cli/command.h"
#include "runtime/session.h"

namespace nybble::cli {

// --backend, --device, --threads, --strict, --precision and --variant.
class SessionArguments {
 public:
  void declare(std::vector<Option>& options);
  SessionOptions options() const;

 private:
  SessionOptions options_;
  std::string precision_ = "exact";
};

Option shape_option(std::vector<std::string>& target);
Option input_option(std::vector<std::string>& target);

// From NAME=1x3x224x224.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments);
// Fixes the sizes of the named inputs, which must agree with what the model declares.
void apply_shapes(const std::map<std::string, Shape>& shapes, onnx::Model& model);
// The model, its external data, and the files of these --input arguments.
std::vector<std::filesystem::path> files_read(const onnx::Model& model,
                                              const std::vector<std::string>& inputs);
// From NAME=FILE.npy. An array of a neighbouring type is converted, with a note.
Feeds read_feeds(const std::vector<std::string>& arguments, const Session& session);

}  // namespace nybble::cli
