// Operators that draw fresh values each run, from a stream that the `seed` attribute starts.
#include "onnx/host_functions.h"
#include "onnx/lower/lowering.h"

namespace nybble::onnx {
namespace {

Value random_values(const Lowering& node, Distribution distribution, const Dims& dims) {
  // The steps of an unrolled loop are nodes with one seed, which must not all draw the same.
  uint64_t seed = node.graph().size();
  if (const Attribute* given = node.attribute("seed")) {
    seed += given->integers.empty() ? std::hash<float>()(node.real("seed", 0)) : node.integer("seed");
  } else {
    seed = std::random_device()();
  }
  auto draw = [distribution, stream = std::make_shared<RandomStream>(seed)](
                  std::span<const Tensor>, Tensor& output) { stream->fill(distribution, output); };
  return {node.graph(), node.graph().add(HostFunction{{DType::F32, dims}, draw, true}, {})};
}

DType requested_type(const Lowering& node, DType fallback) {
  return dtype_of(node.integer("dtype", static_cast<int64_t>(fallback)));
}

Value normal_values(const Lowering& node, const Dims& dims) {
  return random_values(node, Distribution::Normal, dims) * node.real("scale", 1) + node.real("mean", 0);
}

Value uniform_values(const Lowering& node, const Dims& dims) {
  const float low = node.real("low", 0);
  return random_values(node, Distribution::Uniform, dims) * (node.real("high", 1) - low) + low;
}

void lower_bernoulli(Lowering& node) {
  const Value x = node.float_input(0);
  node.output((random_values(node, Distribution::Uniform, x.dims()) < x.cast(DType::F32))
                  .cast(requested_type(node, x.dtype())));
}

void lower_multinomial(Lowering& node) {
  Graph& graph = node.graph();
  const Value chances = softmax(node.input_of_rank(0, 2).cast(DType::F32), 1);
  graph.require(Condition::Kind::AtMost, 1, chances.dims()[1], "the number of classes");
  const Value totals(graph, graph.add(Scan{Scanning::Sum, 1}, {chances.id()}));
  const Value draws =
      random_values(node, Distribution::Uniform, {chances.dims()[0], node.integer("sample_size", 1)});
  node.output(on_host({totals, draws}, {DType::I64, draws.dims()},
                      [](std::span<const Tensor> operands, Tensor& output) {
                        find_classes(operands[0], operands[1], output);
                      })
                  .cast(requested_type(node, DType::I32)));
}

void lower_dropout(Lowering& node) {
  const Value x = node.input(0);
  const Value ratio =
      node.has(1) ? node.input(1).cast(DType::F32) : Value(x.graph(), add_scalar(x.graph(), DType::F32, 0.5));
  if (node.has(2) && node.constant_integer(2) != 0) {
    const Value kept =
        ratio.reshape({}).apply(LessOrEqual, random_values(node, Distribution::Uniform, x.dims()));
    const Value share = (ratio.scalar(1) - ratio.reshape({})).cast(x.dtype());
    node.output(select(kept, x / share, x.scalar(0)));
    return node.output(1, kept);
  }
  node.ignore({"ratio", "seed"});
  node.output(x);
  if (node.wants(1))
    node.output(1, x.scalar(1).cast(node.opset() < 10 ? x.dtype() : DType::Bool).expand(x.dims()));
}

}  // namespace

void add_random_lowerings(Lowerings& table) {
  auto add = [&](const std::string& name, Value (*draw)(const Lowering&, const Dims&)) {
    table[name] = [draw](Lowering& node) {
      node.output(draw(node, to_dims(node.integers("shape"))).cast(requested_type(node, DType::F32)));
    };
    table[name + "Like"] = [draw](Lowering& node) {
      node.output(draw(node, node.input(0).dims()).cast(requested_type(node, node.input(0).dtype())));
    };
  };
  add("RandomNormal", normal_values);
  add("RandomUniform", uniform_values);
  table["Bernoulli"] = lower_bernoulli;
  table["Multinomial"] = lower_multinomial;
  table["Dropout"] = lower_dropout;
}

}  // namespace nybble::onnx
