#include <algorithm>

#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// A tensor with a letter for each axis.
struct Labelled {
  Value value;
  std::string labels;

  // The axes in the order of the groups' letters, each group merged into one.
  Value grouped(const std::vector<std::string>& groups) const {
    std::vector<int> order;
    Dims dims;
    for (const std::string& group : groups) {
      for (char label : group) order.push_back(static_cast<int>(labels.find(label)));
      dims.push_back(product(sizes(group)));
    }
    return value.transpose(order).reshape(dims);
  }

  Dims sizes(const std::string& group) const {
    Dims dims;
    for (char label : group) dims.push_back(value.dims()[labels.find(label)]);
    return dims;
  }
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string those(const std::string& labels, const std::function<bool(char)>& keep) {
  std::string kept;
  std::ranges::copy_if(labels, std::back_inserter(kept), keep);
  return kept;
}

// The axes of an ellipsis get labels that sort before the letters, and line up from the right.
std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (int64_t i = count; i > 0; --i) labels += static_cast<char>('A' - i);
  return labels;
}

std::string spell_out(std::string term, int64_t ellipsis_rank) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos && ellipsis_rank >= 0) term.replace(dots, 3, ellipsis_labels(ellipsis_rank));
  return term;
}

Labelled take_diagonals(Labelled x) {
  for (size_t second = x.labels.size(); second-- > 0;) {
    const size_t first = x.labels.find(x.labels[second]);
    if (first == second) continue;
    const Dim size = x.value.dims()[first];
    x.value.graph().require(Condition::Kind::Equal, size, x.value.dims()[second],
                            "the sizes of axes with one label");
    const Value adjacent = x.value.move_axis(static_cast<int>(second), static_cast<int>(first) + 1);
    Dims dims = adjacent.dims();
    dims.erase(dims.begin() + first);
    dims[first] = size * size;
    x = {adjacent.reshape(dims).slice(static_cast<int>(first), 0, size, size + 1), x.labels.erase(second, 1)};
  }
  return x;
}

Labelled sum_unless_in(Labelled x, const std::string& needed) {
  for (int axis = x.value.rank(); axis-- > 0;) {
    if (!has(needed, x.labels[axis]))
      x = {x.value.reduce(Reduction::Sum, {axis}).pick(axis, 0), x.labels.erase(axis, 1)};
  }
  return x;
}

Labelled contract(Labelled a, Labelled b, const std::string& needed) {
  a = sum_unless_in(a, needed + b.labels);
  b = sum_unless_in(b, needed + a.labels);
  const std::string batch =
      those(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
  const std::string inner = those(a.labels, [&](char label) { return !has(needed, label); });
  for (const char label : inner) {
    const Dim size = broadcast_dims(a.value.graph(), a.sizes({label}), b.sizes({label}))[0];
    for (Labelled* x : {&a, &b}) {
      Dims dims = x->value.dims();
      dims[x->labels.find(label)] = size;
      x->value = x->value.expand(dims);
    }
  }
  const std::string rows = those(a.labels, [&](char label) { return !has(b.labels, label); });
  const std::string columns = those(b.labels, [&](char label) { return !has(a.labels, label); });
  auto matrices = [&](const Labelled& x, const std::string& down, const std::string& across) {
    std::vector<std::string> groups;
    for (char label : batch) groups.emplace_back(1, label);
    groups.insert(groups.end(), {down, across});
    return x.grouped(groups);
  };
  const Value y = matrix_product(matrices(a, rows, inner), matrices(b, inner, columns));
  Dims dims(y.dims().begin(), y.dims().end() - 2);
  for (const Dims& part : {a.sizes(rows), b.sizes(columns)})
    dims.insert(dims.end(), part.begin(), part.end());
  return {y.reshape(dims), batch + rows + columns};
}

void lower_einsum(Lowering& node) {
  std::string equation = node.string("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  auto fail_equation = [&] {
    fail(ErrorKind::InvalidModel, "the equation '{}' does not fit the inputs", equation);
  };
  std::vector<Labelled> operands;
  std::string all;
  const std::string terms = equation.substr(0, arrow) + ",";
  for (size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    Value x = node.input(operands.size()).widened();
    if (is_8bit(x.dtype())) x = x.cast(DType::I32);
    const std::string labels = spell_out(term, x.rank() + 3 - std::ssize(term));
    if (std::ssize(labels) != x.rank() || has(labels, '.') || bits_of(x.dtype()) <= 8) fail_equation();
    all += labels;
    operands.push_back(take_diagonals({x, labels}));
  }
  std::ranges::sort(all);
  const int64_t ellipsis_rank = all.empty() ? 0 : std::clamp('A' - all[0], 0, kMaxRank);
  const std::string once =
      those(all, [&](char label) { return label >= 'A' && std::ranges::count(all, label) == 1; });
  const std::string output =
      spell_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), ellipsis_rank);
  if (operands.size() != node.input_count()) fail_equation();

  Labelled result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    result = contract(result, operands[i], needed);
  }
  result = sum_unless_in(result, output);
  if (!std::ranges::is_permutation(result.labels, output)) fail_equation();
  std::vector<std::string> groups;
  for (char label : output) groups.emplace_back(1, label);
  node.output(result.grouped(groups).cast(node.input(0).dtype()));
}

}  // namespace

void add_einsum_lowerings(Lowerings& table) { table["Einsum"] = lower_einsum; }

}  // namespace nybble::onnx
