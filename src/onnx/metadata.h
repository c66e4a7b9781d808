#pragma once

#include <map>
#include <string>

#include "onnx/model.h"

namespace nybble::onnx {

// What a file says of itself.
struct Metadata {
  std::string producer, producer_version, domain, description, graph_name, graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> custom;
};

Metadata metadata_of(const Model& model);

}  // namespace nybble::onnx
