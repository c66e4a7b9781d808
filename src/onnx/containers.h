// Sequences and optionals as a model's inputs and outputs. A lowered graph has only tensors, so a
// container stands there as its pieces.
#pragma once

#include <variant>

#include "ir/graph.h"
#include "onnx/model.h"

namespace nybble::onnx {

struct Binding;

// An optional without a value, a tensor, or a sequence.
using Datum = std::variant<std::monostate, Tensor, std::vector<Tensor>>;
// The number of pieces in each input that is a container and has a value.
using Lengths = std::map<std::string, int64_t>;

// The name of the graph's input that stands for a piece.
std::string piece_name(const std::string& container, int64_t index);
// Adds a container's pieces to `feeds`, and their number to `lengths`. Throws unless they fit `input`.
void take_apart(const ValueInfo& input, const Datum& datum, std::map<std::string, Tensor>& feeds,
                Lengths& lengths);

void add_container_output(Graph& graph, const ValueInfo& output, const Binding& binding);
// One datum for each of the model's outputs, from the results of its graph.
std::vector<Datum> put_together(const std::vector<ValueInfo>& outputs, const std::vector<Tensor>& results);

}  // namespace nybble::onnx
