// Compiles a model's pipelines, and prints a line of what the driver tells of each. The results are not read,
// so the driver may be one that executes nothing. Closing the device waits for those still being compiled.
// Usage: compile_pipelines {session|decoder MODEL.onnx}...
#include <algorithm>
#include <cstdio>

#include "backends/vulkan/driver/device.h"
#include "generate/decoder.h"
#include "runtime/session.h"

namespace nybble {
namespace {

constexpr int64_t kTokens = 128;

std::shared_ptr<const Device> open_observed_device() {
  auto instance = std::make_unique<vulkan::Instance>(vulkan::validation_requested());
  vulkan::Adapter adapter = choose_adapter(find_adapters(*instance), {});
  std::printf("device\t%s\t%s\n", adapter.info.name.c_str(), adapter.info.variant.c_str());
  adapter.on_compiled = [](const vulkan::CompiledPipeline& pipeline) {
    std::string line = text("pipeline\t{}\t{}", pipeline.description, pipeline.seconds);
    for (const auto& [name, value] : pipeline.statistics) line += text("\t{}={}", name, value);
    std::puts(line.c_str());
    std::fflush(stdout);
  };
  return std::make_shared<vulkan::Device>(std::move(instance), std::move(adapter));
}

void run_session(const onnx::Model& model, const SessionOptions& options) {
  const Session session(model, options);
  Feeds feeds;
  for (const onnx::ValueInfo& input : session.inputs()) {
    Shape shape;
    for (const onnx::Dimension& axis : input.shape.value())
      shape.push_back(axis.size >= 0 ? axis.size : shape.empty() ? 1 : kTokens);
    Tensor& zeros = feeds[input.name] = Tensor(onnx::dtype_of(input.data_type), shape);
    std::fill_n(zeros.mutable_data(), zeros.byte_size(), std::byte{});
  }
  session.run(feeds);
}

void run_decoder(const onnx::Model& model, const DecoderOptions& options) {
  Decoder decoder(model, options);
  for (const int64_t count : {kTokens, int64_t{1}, int64_t{4}})
    decoder.step({{0, Feed{std::vector<int64_t>(count)}}});
}

}  // namespace
}  // namespace nybble

int main(int argc, char** argv) try {
  using namespace nybble;
  const std::vector<std::string> words(argv + 1, argv + argc);
  DecoderOptions options;
  options.strict = true;
  options.accelerator = open_observed_device();
  for (size_t i = 0; i < words.size(); i += 2) {
    const onnx::Model model = onnx::read_model(words.at(i + 1));
    for (const Precision precision : {Precision::Exact, Precision::Fast}) {
      options.precision = precision;
      words[i] == "decoder" ? run_decoder(model, options) : run_session(model, options);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
