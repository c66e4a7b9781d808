#include <algorithm>

#include "onnx/lower/attention.h"

namespace nybble::onnx {
namespace {

// The node's first input, which is [B,H,S,D] or [B,S,H*D], as [B,S,H,D]. Unless the node counts the heads,
// they have `pairs` of features each.
Value rotary_input(const Lowering& node, const Dim& pairs) {
  const Value x = node.float_input(0, 3);
  const Dims& dims = x.dims();
  const int64_t heads = node.integer("num_heads", 0);
  if (x.rank() > 4) fail(ErrorKind::InvalidModel, "the input has rank {}, not 3 or 4", x.rank());
  if (x.rank() == 4) return swap_heads_and_tokens(x);
  if (heads > 0 || node.integer("rotary_embedding_dim", 0) > 0) return split_heads(x, heads);
  return x.reshape({dims[0], dims[1], floor_div(dims[2], pairs * 2), pairs * 2});
}

// How many pairs of each head turn. A table may have more columns only if the node says how many count.
Dim rotated_pairs(const Lowering& node, Value x, Value table) {
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  if (rotated < 0 || rotated % 2 != 0)
    fail(ErrorKind::InvalidModel, "rotary_embedding_dim is {}, but must be even", rotated);
  const Dim& columns = table.dims().back();
  if (rotated == 0)
    node.graph().require(Condition::Kind::Equal, columns * 2, x.dims()[3], "the rotated and the head's size");
  node.graph().require(Condition::Kind::AtMost, rotated / 2, columns, "the columns of the rotary table");
  return rotated > 0 ? rotated / 2 : columns;
}

void output_rotated(Lowering& node, Value x, Value cos, Value sin) {
  const Value y = rotate(x.widened(), cos.widened(), sin.widened(), node.flag("interleaved")).cast(x.dtype());
  node.output(node.input(0).rank() == 4 ? swap_heads_and_tokens(y) : y.reshape(node.input(0).dims()));
}

void lower_rotary_embedding(Lowering& node) {
  const Value x = rotary_input(node, node.input(1, 2).dims().back());
  auto angles = [&](size_t i) {
    const Value table = node.input_of_rank(i, node.has(3) ? 2 : 3);
    const Value rows = node.has(3) ? table.gather(0, node.input_of_rank(3, 2)) : table;
    return rows.slice(2, 0, rotated_pairs(node, x, table));
  };
  output_rotated(node, x, angles(1), angles(2));
}

// ONNX Runtime takes a table's rows to be as long as the rotation, even if it has more columns.
Value table_for(const Lowering& node, size_t i, Value x) {
  const Value table = node.input_of_rank(i, 2);
  const Dims dims = {table.dims()[0], rotated_pairs(node, x, table)};
  return dims == table.dims() ? table : table.flatten(0).slice(1, 0, product(dims)).reshape(dims);
}

// It takes the positions first, and may give only the first of them.
void lower_microsoft_rotary_embedding(Lowering& node) {
  // ONNX Runtime applies no scale here, and a packed batch only lifts one of its checks.
  node.ignore({"scale", "is_packed_batching"});
  const Value x = rotary_input(node, node.input_of_rank(2, 2).dims()[1]);
  const Value given = node.input(1).cast(DType::I64);
  const Value positions =
      given.rank() == 2 ? given : iota(node.graph(), x.dims()[1]).along_axis(1, 2) + given.reshape({});
  output_rotated(node, x, table_for(node, 2, x).gather(0, positions),
                 table_for(node, 3, x).gather(0, positions));
}

// Each token has a time, a row and a column, and each pair of features turns by one of the three.
void lower_multimodal_rotary_embedding(Lowering& node) {
  Graph& graph = node.graph();
  node.ignore({"is_packed_batching"});  // As above.
  const std::vector<int64_t> sections = node.integers("mrope_section");
  const int64_t layout = node.integer("mrope_layout", 0);
  if (sections.size() != 3 || std::ranges::min(sections) < 0 || (layout != 0 && layout != 1))
    fail(ErrorKind::InvalidModel, "needs three sizes in mrope_section, and an mrope_layout of 0 or 1");
  const Value x = rotary_input(node, node.input_of_rank(2, 2).dims()[1]);
  const Value positions = node.input_of_rank(1, 3);
  const Dim pairs = rotated_pairs(node, x, node.input(2));
  graph.require(Condition::Kind::Equal, positions.dims()[0], 3, "the given and expected kinds of position");
  graph.require(Condition::Kind::Equal, Dim(sections[0]) + sections[1] + sections[2], pairs,
                "the sum of mrope_section and the rotated pairs");
  const Value pair = iota(graph, pairs);
  auto follows = [&](int64_t kind) {
    if (layout == 0)
      return size_scalar(graph, sections[0] + (kind - 1) * sections[1]).apply(LessOrEqual, pair);
    return pair.apply(Remainder, 3)
        .apply(Equal, kind)
        .apply(And, pair < size_scalar(graph, Dim(sections[kind]) * 3));
  };
  auto angles = [&](size_t i) {
    const Value all = table_for(node, i, x).gather(0, positions).widened();
    return select(follows(2), all.pick(0, 2), select(follows(1), all.pick(0, 1), all.pick(0, 0))) *
           node.real("scale", 1);
  };
  output_rotated(node, x, angles(2), angles(3));
}

// It is given the angles, and each of q and k with its halves already swapped.
void lower_gemma_rotary_embedding(Lowering& node) {
  const Value angles = node.input_of_rank(0, 3).unsqueeze(1);
  for (const size_t i : {0, 1}) {
    const Value x = node.input_of_rank(1 + 2 * i, 4);
    node.output(i, x * angles.apply(Cos).cast(x.dtype()) +
                       node.input_of_rank(2 + 2 * i, 4) * angles.apply(Sin).cast(x.dtype()));
  }
}

}  // namespace

// Each pair (a, b) becomes a * (cos, sin) + b * (-sin, cos), which is one elementwise expression.
Value rotate(Value x, Value cos, Value sin, bool interleaved) {
  Graph& graph = x.graph();
  if (cos.rank() != 3 || sin.rank() != 3)
    fail(ErrorKind::InvalidModel, "the angles have ranks {} and {}, not 3", cos.rank(), sin.rank());
  const Dims& dims = x.dims();
  const Dim pairs = cos.dims()[2];
  graph.require(Condition::Kind::AtMost, pairs * 2, dims[3], "the size of a head");
  const int member = interleaved ? 4 : 3;
  Dims paired = {dims[0], dims[1], dims[2], pairs};
  paired.insert(paired.begin() + member, 2);
  const Value turned = x.slice(3, 0, pairs * 2).reshape(paired);
  cos = cos.unsqueeze(2).unsqueeze(member);
  sin = sin.unsqueeze(2).unsqueeze(member);
  const Value is_first = (iota(graph, 2) < 1).along_axis(member, 5);
  const Value y = turned.slice(member, 0, 1) * select(is_first, cos, sin) +
                  turned.slice(member, 1, 1) * select(is_first, sin.apply(Opcode::Neg), cos);
  return concat(
      {y.reshape({dims[0], dims[1], dims[2], pairs * 2}), x.slice(3, pairs * 2, dims[3] - pairs * 2)}, 3);
}

// LongRope has one table for short sequences and one for long. They become parts of one constant.
bool choose_tables(Lowering& node) {
  Graph& graph = node.graph();
  auto only_stores = [&](const char* name) {
    const Attribute* branch = node.attribute(name);
    return branch != nullptr && branch->graph &&
           std::ranges::all_of(branch->graph->nodes,
                               [](const NodeProto& each) { return each.op_type == "Constant"; });
  };
  const auto* condition = graph[node.input(0).id()].as<ShapeValue>();
  if (condition == nullptr || condition->values.size() != 1 || !only_stores("then_branch") ||
      !only_stores("else_branch"))
    return false;
  const std::vector<Binding> firsts = node.call("then_branch", {}), seconds = node.call("else_branch", {});
  auto are_alike = [&](const Binding& a, const Binding& b) {
    return graph.is_constant(a.tensor) && graph.is_constant(b.tensor) && graph.rank(a.tensor) == 2 &&
           graph.rank(b.tensor) == 2 && graph.dtype(a.tensor) == graph.dtype(b.tensor) &&
           graph.dims(a.tensor)[1] == graph.dims(b.tensor)[1];
  };
  if (!std::ranges::equal(firsts, seconds, are_alike)) return false;
  const Dim is_second = is_equal(condition->values[0], 0);
  for (size_t i = 0; i < firsts.size(); ++i) {
    const Value first(graph, firsts[i].tensor), second(graph, seconds[i].tensor);
    const Dim& rows = first.dims()[0];
    node.output(
        i,
        concat({first, second}, 0).slice(0, rows * is_second, rows + (second.dims()[0] - rows) * is_second));
  }
  return true;
}

void add_rotary_lowerings(Lowerings& table) {
  table["RotaryEmbedding"] = lower_rotary_embedding;
  table["com.microsoft.RotaryEmbedding"] = lower_microsoft_rotary_embedding;
  table["com.microsoft.MRotaryEmbedding"] = lower_multimodal_rotary_embedding;
  table["com.microsoft.GemmaRotaryEmbedding"] = lower_gemma_rotary_embedding;
}

}  // namespace nybble::onnx
