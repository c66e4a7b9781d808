#include "runtime/automatic.h"

#include <algorithm>

#include "backends/reference/evaluate.h"
#include "backends/registry.h"
#include "base/files.h"
#include "ir/routine.h"
#include "onnx/importer.h"
#include "runtime/speeds.h"

namespace nybble {
namespace {

constexpr int64_t kUsualTokens = 128, kUsualSide = 224, kUsualSamples = 16000;
constexpr double kNodesPerLaunch = 3;  // Before they are fused.

// Of one run.
struct ModelWork {
  double flops = 0;
  double weight_bytes = 0;
  double transferred_bytes = 0;  // The inputs and outputs.
  double launches = 0;
};

int64_t usual_size(const Graph& graph, const Symbol& symbol) {
  if (symbol.kind != Symbol::Kind::AxisOfInput) return kUsualTokens;
  const int rank = graph.rank(symbol.node);
  if (symbol.index == 0 && rank > 1) return 1;
  if (rank <= 2 && is_float(graph.dtype(symbol.node))) return kUsualSamples;
  return rank >= 4 ? kUsualSide : kUsualTokens;
}

// A body counts once, since a GPU gains nothing from a loop of small ones.
void add_work(const Graph& graph, bool is_body, ModelWork& work) {
  DimEvaluator sizes([&](const Symbol& symbol) { return usual_size(graph, symbol); });
  auto type_of = [&](NodeId id) {
    if (id == kAbsent) return SizedType{};
    Shape shape = sizes(graph.dims(id));
    for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
    return SizedType{graph.dtype(id), shape};
  };
  auto bytes_of = [&](NodeId id) {
    return static_cast<double>(element_count(type_of(id).shape) * size_of(graph.dtype(id)));
  };
  for (const NodeId id : graph.live_nodes()) {
    const Node& node = graph[id];
    if (!is_body && (node.as<Input>() || graph.is_output(id))) work.transferred_bytes += bytes_of(id);
    if (node.stage != Stage::Run || node.as<Input>() || node.as<Reshape>()) continue;
    work.launches += 1 / kNodesPerLaunch;
    if (const auto* control = node.as<Control>()) {
      for (const Body& body : control->routine->bodies) add_work(body.graph, true, work);
      continue;
    }
    std::vector<SizedType> operands;
    for (const NodeId operand : node.operands) operands.push_back(type_of(operand));
    work.flops += static_cast<double>(work_of(node.op, operands, type_of(id)).flops);
    if (epilogue_of(node.op) != nullptr && graph.is_constant(node.operands[kGemmWeights]))
      work.weight_bytes += bytes_of(node.operands[kGemmWeights]);
  }
}

// Where the model leaves sizes open, it takes one item of a usual length.
ModelWork typical_work(const onnx::Model& model) {
  ModelWork work;
  try {
    read_files(model.files, [&] {
      add_work(onnx::import_model(model, evaluate_node, {.lengths = onnx::Lengths(), .has_recurrence = true}),
               false, work);
    });
  } catch (const Error&) {
    // Its form depends on its inputs, or loading it will tell what is wrong. The weights give a rough idea.
    work = {.launches = static_cast<double>(model.graph.nodes.size()) / kNodesPerLaunch};
    for (const onnx::TensorProto& tensor : model.graph.initializers)
      work.weight_bytes += static_cast<double>(tensor.raw.value_or(tensor.wire).size());
    work.flops = 2 * kUsualTokens * work.weight_bytes / sizeof(float);
  }
  return work;
}

double estimated_us(const ModelWork& work, DeviceKind kind, const Speeds& speeds) {
  struct Costs {
    double share_of_flops, share_of_bandwidth;  // That whole models reach.
    double run_us, launch_us, transfer_us_per_byte;
  };
  const Costs costs = kind == DeviceKind::Cpu ? Costs{0.7, 1, 1, 1, 0} : Costs{0.4, 0.7, 40, 4, 1e-4};
  return work.flops / (costs.share_of_flops * speeds.flops_per_us) +
         work.weight_bytes / (costs.share_of_bandwidth * speeds.bytes_per_us) + costs.run_us +
         costs.launch_us * work.launches + costs.transfer_us_per_byte * work.transferred_bytes;
}

struct Verdict {
  bool takes_gpu;
  std::string reason;
};

Verdict compare_with_cpu(const onnx::Model& model, const DeviceInfo& gpu, const DeviceInfo& cpu) try {
  const ModelWork work = typical_work(model);
  const double on_cpu = estimated_us(work, cpu.kind, speeds_of(cpu)),
               on_gpu = estimated_us(work, gpu.kind, speeds_of(gpu));
  return {on_gpu < on_cpu,
          text("a run of {:.3g} GFLOP over {:.3g} MB of weights should take {:.3g} ms on the CPU and {:.3g} "
               "ms on {}",
               work.flops / 1e9, work.weight_bytes / 1e6, on_cpu / 1e3, on_gpu / 1e3, gpu.name)};
} catch (const Error& error) {
  if (error.kind() != ErrorKind::Unsupported) throw;
  return {false, text("the GPU's speed is unknown: {}", error.what())};
}

}  // namespace

std::string load_on_backend(const onnx::Model& model, const SessionOptions& options,
                            const std::function<void(std::shared_ptr<Backend>)>& load) {
  const bool is_automatic = options.backend == "auto" && !options.accelerator;
  const std::optional<DeviceInfo> gpu = is_automatic ? real_gpu(options) : std::nullopt;
  if (!gpu) {
    load(make_backend(is_automatic ? "cpu" : options.backend, options));
    return is_automatic ? "no GPU was found" : "";
  }
  const auto cpu = make_backend("cpu", {.threads = options.threads, .precision = options.precision});
  Verdict verdict{true, "its device or variant was named"};
  try {
    if (!options.device && options.variant.empty()) verdict = compare_with_cpu(model, *gpu, cpu->device());
    if (verdict.takes_gpu) load(make_backend("vulkan", options));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Device) throw;
    verdict = {false, text("{} cannot load the model ({})", gpu->name, error.what())};
    if (options.warn) options.warn(verdict.reason + "; using cpu instead");
  }
  if (!verdict.takes_gpu) load(cpu);
  return verdict.reason;
}

}  // namespace nybble
