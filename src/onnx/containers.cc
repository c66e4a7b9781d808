#include "onnx/containers.h"

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// A container's outputs start with a scalar: the number of pieces that follow, or one of these.
enum Form : int64_t { kNothing = -1, kOneTensor = -2, kStacked = -3 };

std::vector<Tensor> unstacked(const Tensor& whole) {
  const int64_t count = whole.shape()[0];
  if (count > kMaxPieces) fail(ErrorKind::Unsupported, "a sequence has over {} tensors", kMaxPieces);
  const auto owner = std::make_shared<const Tensor>(whole);
  std::vector<Tensor> pieces;
  for (int64_t i = 0; i < count; ++i) {
    pieces.emplace_back(whole.dtype(), Shape(whole.shape().begin() + 1, whole.shape().end()),
                        whole.data() + i * (whole.byte_size() / count), owner);
  }
  return pieces;
}

}  // namespace

std::string piece_name(const std::string& container, int64_t index) {
  return text("{}[{}]", container, index);
}

void take_apart(const ValueInfo& input, const Datum& datum, std::map<std::string, Tensor>& feeds,
                Lengths& lengths) {
  if (input.is_optional && std::holds_alternative<std::monostate>(datum)) return;
  const auto* sequence = std::get_if<std::vector<Tensor>>(&datum);
  const auto* tensor = std::get_if<Tensor>(&datum);
  if (input.is_sequence ? sequence == nullptr : tensor == nullptr) {
    fail(ErrorKind::InvalidArgument, "input '{}' must be {}", input.name,
         input.is_sequence ? "a list of tensors" : "a tensor or nothing");
  }
  // As in ONNX Runtime, the declared shape does not bind a sequence's tensors.
  if (!input.is_sequence && !input.piece->admits(tensor->shape())) {
    fail(ErrorKind::InvalidArgument, "input '{}' has the shape {}, which is not the declared one", input.name,
         to_string(tensor->shape()));
  }
  const auto pieces = input.is_sequence ? std::span(*sequence) : std::span(tensor, 1);
  if (std::ssize(pieces) > kMaxPieces)
    fail(ErrorKind::Unsupported, "input '{}' has over {} tensors", input.name, kMaxPieces);
  for (int64_t index = 0; const Tensor& piece : pieces) {
    const std::string name = piece_name(input.name, index++);
    if (const DType wanted = dtype_of(input.piece->data_type); piece.dtype() != wanted) {
      fail(ErrorKind::InvalidArgument, "input '{}' must be {}, but is {}", name, name_of(wanted),
           name_of(piece.dtype()));
    }
    feeds[name] = piece;
  }
  lengths[input.name] = std::ssize(pieces);
}

void add_container_output(Graph& graph, const ValueInfo& output, const Binding& binding) {
  const int64_t form = binding.sequence             ? std::ssize(*binding.sequence)
                       : binding.stacked != kAbsent ? kStacked
                       : binding.tensor != kAbsent  ? kOneTensor
                                                    : kNothing;
  graph.add_output(text("the form of {}", output.name), size_scalar(graph, form).id());
  if (binding.sequence) {
    for (int64_t index = 0; const Value& piece : *binding.sequence)
      graph.add_output(piece_name(output.name, index++), piece.id());
  } else if (form != kNothing) {
    graph.add_output(output.name, form == kStacked ? binding.stacked : binding.tensor);
  }
}

std::vector<Datum> put_together(const std::vector<ValueInfo>& outputs, const std::vector<Tensor>& results) {
  std::vector<Datum> data;
  auto next = results.begin();
  for (const ValueInfo& output : outputs) {
    switch (const int64_t form = output.piece ? next++->integer(0) : kOneTensor) {
      case kNothing: data.emplace_back(); break;
      case kOneTensor: data.emplace_back(*next++); break;
      case kStacked: data.emplace_back(unstacked(*next++)); break;
      default: data.emplace_back(std::vector(next, next + form)); next += form;
    }
  }
  return data;
}

}  // namespace nybble::onnx
