// `nybble check` on a backend with deliberate faults, for tests/python/test_check.py.
// Usage: faulty_check CASES.txt|MODEL.onnx REPORT...
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <thread>

#include "harness/check/reports.h"
#include "harness/check/runner.h"

namespace nybble {
namespace {

// Each fault is set off by one operator. Otherwise the backend is the reference.
constexpr Opcode kRefused = Opcode::Floor;
constexpr Opcode kCannotCompile = Opcode::Ceil;
constexpr Opcode kCannotRun = Opcode::Sin;
constexpr Opcode kCrashes = Opcode::Cos;
constexpr Opcode kHangs = Opcode::Erf;
constexpr Opcode kBecomesSigmoid = Opcode::Tanh;

bool uses(const Op& op, Opcode opcode) {
  const auto* elementwise = std::get_if<Elementwise>(&op);
  return elementwise != nullptr &&
         std::ranges::count(elementwise->expression, opcode, &Instruction::opcode) > 0;
}

class FaultyPartition : public Partition {
 public:
  explicit FaultyPartition(std::unique_ptr<Partition> sound) : sound_(std::move(sound)) {}

  std::unique_ptr<Recording> record(const Plan& plan) const override {
    Plan spoiled = plan;
    for (Step& step : spoiled.steps) {
      if (uses(*step.op, kCannotRun)) fail(ErrorKind::Device, "the device, \"lost\"\tat <last>");
      if (uses(*step.op, kCrashes)) std::raise(SIGSEGV);
      if (uses(*step.op, kHangs)) std::this_thread::sleep_for(std::chrono::hours(1));
      step.op = &ops_.emplace_back(spoil(*step.op));
    }
    return sound_->record(spoiled);
  }

 private:
  static Op spoil(Op op) {
    if (auto* elementwise = std::get_if<Elementwise>(&op)) {
      for (Instruction& instruction : elementwise->expression) {
        if (instruction.opcode == kBecomesSigmoid) instruction.opcode = Opcode::Sigmoid;
      }
    }
    // Two small faults: a zero point that is off by one, and a slightly wrong constant.
    if (auto* conv = std::get_if<Conv>(&op); conv != nullptr && conv->epilogue.output)
      ++conv->epilogue.output->zero_point;
    if (auto* norm = std::get_if<Norm>(&op)) norm->epsilon *= 10;
    return op;
  }

  std::unique_ptr<Partition> sound_;
  mutable std::deque<Op> ops_;
};

class FaultyBackend : public Backend {
 public:
  const DeviceInfo& device() const override { return device_; }

  std::optional<std::string> refusal(const Graph& graph, NodeId node) const override {
    return uses(graph[node].op, kRefused) ? std::optional("no kernel") : std::nullopt;
  }

  std::unique_ptr<Partition> compile(const Graph& graph, std::span<const NodeId> nodes) const override {
    for (NodeId id : nodes) {
      if (uses(graph[id].op, kCannotCompile)) fail(ErrorKind::Internal, "=no shader");
    }
    return std::make_unique<FaultyPartition>(sound_->compile(graph, nodes));
  }

 private:
  DeviceInfo device_{.backend = "faulty", .name = "<b>faulty</b>"};
  std::shared_ptr<Backend> sound_ = make_backend("reference", {});
};

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) {
  using namespace nybble;
  using namespace nybble::harness::check;
  const std::string path = argv[1];
  Settings settings{.flows = {{"faulty"}}, .timeout_seconds = 2, .reports = {argv + 2, argv + argc}};
  settings.make_backend = [](std::string_view, const BackendOptions&) {
    return std::make_shared<FaultyBackend>();
  };
  std::vector<TestCase> cases;
  if (path.ends_with(".onnx")) {
    cases = {model_case(onnx::read_model(path), {}, 0)};
  } else {
    cases = described_cases(harness::parse_cases(MappedFile(path).bytes(), path), 0);
    settings.flows.push_back({"faulty", quantize::Scheme::StaticInt8});
  }
  for (const std::string& line : summary_lines(run_cases(cases, settings))) std::puts(line.c_str());
}
