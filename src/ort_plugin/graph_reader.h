#pragma once

#include "ort_plugin/api.h"
#include "ort_plugin/source_graph.h"

namespace nybble::ort_plugin {

// ONNX Runtime's weights last only for the present callback. To keep them, those in a file of external
// data are mapped from there, and the others are copied.
enum class Weights { Borrowed, Kept };

SourceGraph read_graph(Ort::ConstGraph graph, Weights weights);
// Whether nybble has the node's operator, and all those in its bodies. The nodes of `body` share its opsets.
bool has_operators_of(Ort::ConstNode node, Ort::ConstGraph body);

}  // namespace nybble::ort_plugin
