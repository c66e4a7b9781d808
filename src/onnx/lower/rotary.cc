#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

// `x` is [B,H,S,D], or [B,S,H*D]. `angles` picks [B,S,R] from a table of cosines or sines.
template <class Angles>
void output_rotated(Lowering& node, Value cos, Value sin, Angles angles) {
  const Value x = node.float_input(0, 3);
  const Dims& dims = x.dims();
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  auto table = [&](Value whole) {
    const Value rows = angles(whole, dims[x.rank() - 2]).widened();
    return rotated > 0 ? rows.slice(rows.rank() - 1, 0, rotated / 2) : rows;
  };
  if (x.rank() > 4) fail(ErrorKind::InvalidModel, "the input has rank {}, not 3 or 4", x.rank());
  const int64_t heads = node.integer("num_heads", 0);
  const Dim width = heads > 0 ? floor_div(dims[2], heads) : cos.dims().back() * 2;
  const Value by_token = x.rank() == 4 ? x.transpose({0, 2, 1, 3})
                                       : x.reshape({dims[0], dims[1], floor_div(dims[2], width), width});
  const Value y =
      rotate(by_token.widened(), table(cos), table(sin), node.flag("interleaved")).cast(x.dtype());
  node.output(x.rank() == 4 ? y.transpose({0, 2, 1, 3}) : y.reshape(dims));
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

void add_rotary_lowerings(Lowerings& table) {
  table["RotaryEmbedding"] = [](Lowering& node) {
    output_rotated(node, node.input(1, 2), node.input(2, 2), [&](Value whole, const Dim&) {
      return node.has(3) ? whole.gather(0, node.input(3)) : whole;
    });
  };
  // The same name in another domain takes the positions first, and may give only the first of them.
  table["com.microsoft.RotaryEmbedding"] = [](Lowering& node) {
    if (node.flag("is_packed_batching")) fail(ErrorKind::Unsupported, "packed batches are not supported");
    output_rotated(node, node.input(2, 2), node.input(3, 2), [&](Value whole, const Dim& length) {
      const Value given = node.input(1);
      return whole.gather(
          0, given.rank() == 2 ? given : iota(node.graph(), length).along_axis(1, 2) + given.reshape({}));
    });
  };
}

}  // namespace nybble::onnx
