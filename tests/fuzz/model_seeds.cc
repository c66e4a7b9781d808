// The tester's cases as models, and what those leave out.
#include <set>

#include "base/out_of_memory.h"
#include "fuzz/targets.h"
#include "fuzz/tensor_memory.h"
#include "harness/suites.h"
#include "onnx/writer.h"

namespace nybble::fuzz {
namespace {

using onnx::Message;

constexpr size_t kLargestSeed = 6000;

constexpr const char* kBodies[] = {
    "x = f32[n=2,m=2]; s = Shape(x); Reshape(Add(x, f32[k=2]), Concat(Gather(s, [1]), [-1], axis=0))",
    "s = Shape(f32[n=2,3]); Expand(ConstantOfShape(Mul(s, [1,2])), Concat([2], Div(s, [2,3]), axis=0))",
    "s = SequenceInsert(SequenceConstruct(f32[2], f32[3]), f32[1], 1); SequenceAt(SequenceErase(s), 0)",
    "SequenceLength(SequenceEmpty()), OptionalHasElement(f32[1]), OptionalGetElement(f32[2])",
    "Bernoulli(f32[3]), RandomNormal(shape=[2,2], seed=1.0), RandomUniformLike(f32[2], dtype=f16)",
    "BitCast(f32[3], to=i32), HannWindow(5), BlackmanWindow(4, periodic=0), CumProd(f32[2,3], 1)",
    "Col2Im(f32[1,4,4], [3,3], [2,2]), MaxUnpool(f32[1,1,2,2], i64[1,1,2,2], kernel_shape=[2,2])",
    "a, b = MaxPool(f32[1,2,4,4], kernel_shape=[2,2], storage_order=1); ReduceL2(a), ReduceL1(b)",
    "STFT(f32[1,8,1], 2, const f32[4], 4), NegativeLogLikelihoodLoss(f32[3,4], i64[3], const f32[4])",
    "CausalConvWithState(f32[1,2,4], const f32[2,1,3], const f32[2], f32[1,2,2])",
    "x = f32[1,2,4]; g = f32[1,2,2]; LinearAttention(x, x, x, _, g, g, q_num_heads=2, kv_num_heads=2)",
    "com.microsoft.Attention(f32[1,3,4], const f32[4,12], const f32[12], i32[1,3], num_heads=2)",
    "com.microsoft.RotaryEmbedding(f32[1,2,8], i64[1,2], const f32[4,2], const f32[4,2])",
    "i = i32[1,3]; t = const f32[5,4]; v = f32[4]; com.microsoft.EmbedLayerNormalization(i,i,t,t,t,v,v,i)",
    "com.microsoft.QLinearWhere(bool[3], u8[3], 0.1, u8{1}, u8[3], 0.2, u8{2}, 0.3, u8{3})",
    "conv(in=4, out=4, size=4, kernel=3, pad=1)",
    "conv(in=4, out=4, size=5, kernel=3, stride=2, groups=4)",
    "int4(m=2, k=40, n=3, group=16, level=4)",
    "x = f32[1,2,4,4]; Relu(Add(x, Conv(x, const f32[2,2,3,3], const f32[2], pads=[1,1,1,1])))",
    "Gemm(f32[2,3], const f32[3,4], const f32[4]), ConvTranspose(f32[1,2,3,3], const f32[2,1,2,2])",
    "Softmax(Pad(Tile(Transpose(const f32[2,3]), [2,1]), [0,1,1,0])), Range(0, 6, 2)",
};

std::string subgraph(const std::vector<std::string>& inputs, const std::vector<onnx::NodeSpec>& nodes,
                     const std::vector<std::string>& outputs) {
  Message graph;
  for (const onnx::NodeSpec& node : nodes) graph.bytes(1, onnx::encode_node(node));
  for (const std::string& name : inputs) graph.bytes(11, onnx::encode_value_info({name}));
  for (const std::string& name : outputs) graph.bytes(12, onnx::encode_value_info({name}));
  return graph.str();
}

// One node, which may read x, n and yes, and makes y. `more` holds further fields of the model.
std::string model_around(const onnx::NodeSpec& node, const std::map<std::string, std::string>& subgraphs,
                         const std::string& more = "") {
  Message encoded;
  encoded.append(onnx::encode_node(node));
  for (const auto& [name, body] : subgraphs) encoded.bytes(5, Message().bytes(1, name).bytes(6, body).str());
  Message graph;
  graph.bytes(1, encoded.str())
      .bytes(5, Message().integer(2, 7).integer(7, 3).bytes(8, "n").str())
      .bytes(11, onnx::encode_value_info(onnx::value_info("x", DType::F32, {-1, 3})))
      .bytes(11, onnx::encode_value_info(onnx::value_info("yes", DType::Bool, {})))
      .bytes(12, onnx::encode_value_info({"y"}));
  return Message().bytes(7, graph.str()).bytes(8, Message().integer(2, 21).str()).append(more).str();
}

// From a sequence `s` and an optional `o`, the nodes make a sequence `y` and an optional `z`.
std::string container_model(const std::vector<std::string>& nodes) {
  const std::string tensor = Message().bytes(1, Message().integer(1, 1).str()).str();
  auto info = [&](const char* name, int kind) {
    return Message()
        .bytes(1, name)
        .bytes(2, Message().bytes(kind, Message().bytes(1, tensor).str()).str())
        .str();
  };
  Message graph;
  for (const std::string& node : nodes) graph.bytes(1, node);
  graph.bytes(11, info("s", 4)).bytes(11, info("o", 9)).bytes(12, info("y", 4)).bytes(12, info("z", 9));
  return Message().bytes(7, graph.str()).bytes(8, Message().integer(2, 21).str()).str();
}

std::vector<std::string> nested_models() {
  const std::string negation =
      Message().bytes(1, "body").bytes(6, subgraph({"a"}, {{"Neg", {"a"}, {"b"}}}, {"b"})).str();
  const std::string alpha = Message().bytes(1, "alpha").bytes(21, "slope").integer(20, 1).str();
  Message function;
  function.bytes(1, "Leak")
      .bytes(10, "local")
      .bytes(4, "a")
      .bytes(5, "b")
      .bytes(7, onnx::encode_node({"LeakyRelu", {"a"}, {"b"}}) + Message().bytes(5, alpha).str())
      .bytes(9, Message().integer(2, 21).str());
  return {
      model_around({"If", {"yes"}, {"y"}}, {{"then_branch", subgraph({}, {{"Neg", {"x"}, {"t"}}}, {"t"})},
                                            {"else_branch", subgraph({}, {{"Abs", {"x"}, {"e"}}}, {"e"})}}),
      model_around({"Loop", {"n", "yes", "x"}, {"last", "y"}},
                   {{"body", subgraph({"i", "go", "v"}, {{"Add", {"v", "x"}, {"w"}}}, {"go", "w", "v"})}}),
      model_around({"Scan", {"x", "x"}, {"last", "y"}, {{"num_scan_inputs", int64_t{1}}}},
                   {{"body", subgraph({"v", "row"}, {{"Mul", {"v", "row"}, {"w"}}}, {"w", "row"})}}),
      model_around({"Leak", {"x"}, {"y"}, {{"slope", 0.5F}}, "local"}, {},
                   Message().bytes(25, function.str()).str()),
      container_model({onnx::encode_node({"SequenceMap", {"s"}, {"y"}}) + Message().bytes(5, negation).str(),
                       onnx::encode_node({"Identity", {"o"}, {"z"}})}),
      container_model({onnx::encode_node({"Optional", {}, {"z"}}),
                       onnx::encode_node({"SequenceInsert", {"s", "c"}, {"y"}}),
                       onnx::encode_node({"OptionalHasElement", {"o"}, {"b"}}),
                       onnx::encode_node({"Cast", {"b"}, {"c"}, {{"to", int64_t{1}}}})}),
  };
}

}  // namespace

std::vector<std::string> model_seeds() {
  std::vector<std::string> seeds = nested_models();
  for (const char* body : kBodies) seeds.push_back(harness::build_case(body, 0).model);
  const TensorMemory small([](size_t size) { return size > 8 * kLargestSeed; });
  std::set<std::string> names;
  for (const harness::CaseDescription& description : harness::built_in_cases("check/*")) {
    try {
      if (names.contains(description.name)) continue;
      std::string model = harness::build_case(description.body, 0).model;
      if (model.size() > kLargestSeed) continue;
      seeds.push_back(std::move(model));
      names.insert(description.name);
    } catch (const OutOfMemory&) {
      continue;
    }
  }
  return seeds;
}

}  // namespace nybble::fuzz
