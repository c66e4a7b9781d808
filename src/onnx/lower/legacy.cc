// Operators and forms that ONNX has withdrawn, but that old exports hold.
#include "onnx/lower/window.h"

namespace nybble::onnx {
namespace {

void lower_image_scaler(Lowering& node) {
  const Value x = node.float_input(0, 2);
  const Value y = x * node.real("scale", 1);
  const std::vector<float> bias = node.reals("bias");
  node.output(bias.empty() ? y : y + real_list(node.graph(), bias).cast(x.dtype()).along_axis(1, x.rank()));
}

void lower_crop(Lowering& node) {
  Value x = node.input_of_rank(0, 4);
  const Shape border = per_axis(node, "border", {0, 0, 0, 0}, 0);  // Left, top, right, bottom.
  const bool is_sized = !node.integers("scale").empty();
  for (const int i : {0, 1}) {
    const Dim room = x.dims()[2 + i] - border[1 - i];
    const Dim size = is_sized ? per_axis(node, "scale", {0, 0}, 0)[i] : max(room - border[3 - i], 0);
    node.graph().require(Condition::Kind::AtMost, max(size, 1), room, "the size beyond the border");
    x = x.slice(2 + i, border[1 - i], size);
  }
  node.output(x);
}

void lower_dynamic_slice(Lowering& node) {
  node.output(
      node.lower_as("Slice", {node.binding(0), node.binding(1), node.binding(2), node.binding(3)})[0]);
}

}  // namespace

// Each sequence is a Scan of its own. What it gives is padded with zeros to the full length.
void lower_batched_scan(Lowering& node) {
  Graph& graph = node.graph();
  const Dims longest = node.input(node.input_count() - 1, 2).dims();
  const int64_t batch = fixed(graph, longest[0], "the size of the batch");
  const int64_t carried = static_cast<int64_t>(node.input_count()) - 1 - node.integer("num_scan_inputs");
  if (batch < 1 || batch > kMaxPieces) fail(ErrorKind::Unsupported, "cannot scan a batch of {}", batch);
  const Attribute directions{.name = "scan_input_directions", .integers = node.integers("directions")};
  const Dims lengths = node.has(0) ? node.sizes(0) : Dims(batch, longest[1]);
  if (std::ssize(lengths) != batch)
    fail(ErrorKind::InvalidModel, "{} lengths are given for a batch of {}", lengths.size(), batch);
  std::vector<std::vector<Value>> results(node.output_count());
  for (int64_t b = 0; b < batch; ++b) {
    const Dim length = max(lengths[b], 0);
    graph.require(Condition::Kind::Equal, lengths[b], min(length, longest[1]),
                  "a length and the nearest that fits");
    std::vector<Binding> inputs;
    for (size_t i = 1; i < node.input_count(); ++i) {
      const bool is_carried = std::ssize(inputs) < carried;
      const Value x = node.input(i, is_carried ? 1 : 2);
      for (int axis = 0; axis < (is_carried ? 1 : 2); ++axis)
        graph.require(Condition::Kind::Equal, x.dims()[axis], longest[axis],
                      "the leading sizes of the inputs");
      inputs.push_back({(is_carried ? x.pick(0, b) : x.pick(0, b).slice(0, 0, length)).id()});
    }
    for (int64_t i = 0; const Value& y : node.lower_as("Scan", inputs, {directions}, results.size())) {
      results[i].push_back(i < carried ? y : y.pad(0, 0, longest[1] - length, y.scalar(0)));
      ++i;
    }
  }
  for (size_t i = 0; i < results.size(); ++i) node.output(i, stack(results[i], 0));
}

void add_legacy_lowerings(Lowerings& table) {
  table["Crop"] = lower_crop;
  table["DynamicSlice"] = lower_dynamic_slice;
  table["ImageScaler"] = lower_image_scaler;
  table["Scale"] = [](Lowering& node) { node.output(node.float_input(0) * node.real("scale", 1)); };
}

}  // namespace nybble::onnx
