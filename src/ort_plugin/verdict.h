// Whether nybble can run some nodes together. The importer decides, so no second list of operators can
// drift from it. A node's fate may depend on its company: a size computed beside it is known on import,
// and a sequence exists only between nodes that are imported together.
#pragma once

#include "ort_plugin/source_graph.h"

namespace nybble::ort_plugin {

struct Refusal {
  size_t node;
  std::string reason;
};

// From the operator's name and the opset alone. Empty if nybble has it.
std::string operator_refusal(const SourceGraph& graph, size_t node);
// A node that keeps the others from being imported, if there is one.
std::optional<Refusal> find_refusal(const SourceGraph& graph, std::span<const size_t> nodes);

}  // namespace nybble::ort_plugin
