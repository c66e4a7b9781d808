#include "onnx/metadata.h"

#include "onnx/wire.h"

namespace nybble::onnx {

Metadata metadata_of(const Model& model) {
  Metadata metadata;
  for_each_field(model.wire, [&](const Field& field) {
    if (field.number == 2) metadata.producer = field.payload;
    if (field.number == 3) metadata.producer_version = field.payload;
    if (field.number == 4) metadata.domain = field.payload;
    if (field.number == 5) metadata.version = static_cast<int64_t>(field.bits);
    if (field.number == 6) metadata.description = field.payload;
    if (field.number != 14) return;
    std::string key, value;
    for_each_field(field.payload, [&](const Field& part) {
      if (part.number == 1) key = part.payload;
      if (part.number == 2) value = part.payload;
    });
    metadata.custom[key] = value;
  });
  for_each_field(model.graph.wire, [&](const Field& field) {
    if (field.number == 2) metadata.graph_name = field.payload;
    if (field.number == 10) metadata.graph_description = field.payload;
  });
  return metadata;
}

}  // namespace nybble::onnx
