#include "ort_plugin/verdict.h"

#include <algorithm>

#include "backends/reference/evaluate.h"
#include "onnx/importer.h"

namespace nybble::ort_plugin {
namespace {

struct Verdict {
  enum class Answer { Yes, No, Unknown };
  Answer answer;
  std::string reason;
  bool has_stand_ins = false;
};
using enum Verdict::Answer;

// What is made up where the import needs something of an input that only the first run will show.
struct StandIns {
  int rank;
  int first_integer;  // They count up, which serves for axes from 0 and for sizes from 1.
};

void add_stand_in(const onnx::Model& model, const onnx::NeedsInput& need, StandIns style,
                  onnx::ImportOptions& options) {
  const onnx::ValueInfo& input = *std::ranges::find(model.graph.inputs, need.input, &onnx::ValueInfo::name);
  Shape declared;
  for (const onnx::Dimension& dimension : input.shape.value_or(std::vector<onnx::Dimension>(style.rank)))
    declared.push_back(dimension.size);
  Shape& shape = options.shapes.try_emplace(need.input, declared).first->second;
  if (need.part == onnx::NeedsInput::Part::Size) shape[need.axis] = 1;
  if (need.part != onnx::NeedsInput::Part::Value) return;
  std::ranges::replace(shape, -1, 1);
  Tensor& value = options.values[need.input] = Tensor(onnx::dtype_of(input.data_type), shape);
  for (int64_t i = 0; i < value.size(); ++i)
    value.set_real(i, is_float(value.dtype()) ? 1 : static_cast<double>(style.first_integer + i));
}

Verdict try_import(const onnx::Model& model, StandIns style) {
  onnx::ImportOptions options;
  while (true) {
    try {
      onnx::import_model(model, evaluate_node, options);
      return {Yes};
    } catch (const onnx::NeedsInput& need) {
      add_stand_in(model, need, style, options);
    } catch (const Error& error) {
      const bool has_stand_ins = !options.shapes.empty();
      return {has_stand_ins && error.kind() != ErrorKind::Unsupported ? Unknown : No, error.what(),
              has_stand_ins};
    }
  }
}

Verdict judge(const SourceGraph& graph, std::span<const size_t> nodes) {
  onnx::Model model = cut_model(graph, nodes);
  // Every node is lowered whatever the outputs are, so a constant serves as the one that a model needs.
  const std::string output = "nybble: no output";
  model.graph.initializers.push_back({output, static_cast<int64_t>(DType::U8), {}, "0"});
  model.graph.outputs.push_back({output});
  for (onnx::ValueInfo& input : model.graph.inputs) {
    if (input.is_optional) input = onnx::ValueInfo(*input.piece);
  }
  Verdict verdict{Unknown};
  for (const StandIns style : {StandIns{2, 0}, StandIns{4, 1}, StandIns{3, 0}, StandIns{1, 1}}) {
    Verdict attempt = try_import(model, style);
    if (attempt.answer == Yes || !attempt.has_stand_ins) return attempt;
    if (attempt.answer == No) verdict = std::move(attempt);
  }
  return verdict;
}

// The last node of the shortest start that is refused.
Refusal bisect(const SourceGraph& graph, std::span<const size_t> nodes, std::string reason) {
  size_t accepted = 0;
  size_t refused = nodes.size();
  while (refused - accepted > 1) {
    // Starts grow by doubling, so that the cost follows the node's position and not the graph's size.
    const size_t count = std::min(2 * accepted + 1, (accepted + refused) / 2);
    Verdict verdict = judge(graph, nodes.first(count));
    (verdict.answer == No ? refused : accepted) = count;
    if (verdict.answer == No) reason = std::move(verdict.reason);
  }
  return {nodes[refused - 1], std::move(reason)};
}

}  // namespace

std::string operator_refusal(const SourceGraph& graph, size_t node) try {
  onnx::Model model = graph.header;
  model.graph.nodes = {graph.nodes[node]};
  onnx::check_support(model);
  return "";
} catch (const Error& error) {
  return error.what();
}

std::optional<Refusal> find_refusal(const SourceGraph& graph, std::span<const size_t> nodes) {
  const Verdict together = judge(graph, nodes);
  if (together.answer == Yes) return {};
  if (together.answer == No) return bisect(graph, nodes, together.reason);
  // The import stopped early, so the later nodes have not been seen.
  for (const size_t& node : nodes) {
    if (const Verdict alone = judge(graph, {&node, 1}); alone.answer == No)
      return Refusal{node, alone.reason};
  }
  return {};
}

}  // namespace nybble::ort_plugin
