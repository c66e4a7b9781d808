#include "backends/vulkan/ops/depthwise.h"

#include "backends/vulkan/ops/epilogue.h"
#include "backends/vulkan/ops/window.h"
#include "kernels/vulkan/conv/depthwise_rows_interface.h"
#include "kernels/vulkan/epilogue_interface.h"

namespace nybble::vulkan {
namespace {

// What one thread computes, of four channels.
struct PixelRun {
  int64_t pixels;
  bool is_line;  // They are neighbours, for depthwise_rows.comp.

  std::string name() const { return text("{}{}", is_line ? "line:" : "", pixels); }
};

PixelRun choose_run(const Conv& conv, const View& output, Encoder& encoder) {
  const Capabilities& capabilities = encoder.capabilities();
  const WindowAxis& across = conv.window[1];
  const int64_t channels = output.shape[3], width = output.shape[2];
  const int64_t threads = output.size(0, 3) * ceil_div(channels, 4) / capabilities.cores;
  std::vector<PixelRun> runs = {{1, false}, {4, false}};
  size_t preferred = capabilities.software || (threads >= 2048 && !encoder.is_general()) ? 1 : 0;
  if (channels % 4 == 0 && channels == conv.groups && across.dilation == 1 && across.size <= 9 &&
      across.stride <= 2) {
    runs.insert(runs.end(), {{2, true}, {4, true}, {7, true}, {8, true}});
    if (threads >= 512 && width > 1 && !capabilities.software && !encoder.is_general())
      preferred = threads < 2048                            ? 2
                  : across.size <= 3 || threads < 4096      ? 3
                  : round_up(width, 7) < round_up(width, 8) ? 4
                                                            : 5;
  }
  return encoder.choose(
      text("Depthwise {}x{}x{} window {}x{} stride {} {}", tuned_size(output.size(0, 2)), width, channels,
           conv.window[0].size, across.size, across.stride, name_of(output.dtype)),
      runs, preferred);
}

}  // namespace

void encode_depthwise(const Task& task, const Range& weights, const Range& channels, Encoder& encoder) {
  const auto& conv = std::get<Conv>(task.op);
  const View& input = task.operands[kGemmInput];
  const View& output = task.output;
  const int64_t width = output.shape[3], quads = ceil_div(width, 4);
  const PixelRun run = choose_run(conv, output, encoder);
  const bool integer = is_8bit(input.dtype), aligned = width % 4 == 0;
  const int32_t offset = unsigned_offset(input.dtype);
  const int64_t bits = fixed_bits(task, encoder.capabilities());
  const WindowParameters window = window_parameters(conv.window, input.shape, output.shape);
  Dispatch dispatch{.buffers = {output.range, channels, task.operands[kGemmResidual].range,
                                encoder.nonempty(input), weights}};
  if (run.is_line) {
    const DepthwiseRowsConstants constants{.SOURCE_TYPE = input.dtype,
                                           .PIXELS = run.pixels,
                                           .WIDTH = conv.window[1].size,
                                           .STRIDE = conv.window[1].stride};
    dispatch.pipeline = {integer ? Shader::DepthwiseRowsInt8 : Shader::DepthwiseRowsFloat, kPlainThreads,
                         specialize(EpilogueConstants{.ALIGNED = true, .FIXED_BITS = bits}, constants)};
    dispatch.groups =
        ceil_div(output.size(0, 2) * ceil_div(output.shape[2], run.pixels) * quads, kPlainThreads);
    dispatch.parameters = DepthwiseRowsParameters{.window = window,
                                                  .epilogue = epilogue_parameters(task),
                                                  .lines = output.size(0, 2),
                                                  .quads = quads,
                                                  .input_flip = offset,
                                                  .input_zero = conv.input_zero_point + offset};
  } else {
    dispatch.pipeline = {
        integer ? Shader::DepthwiseInt8 : Shader::DepthwiseFloat,
        kPlainThreads,
        {aligned, bits, run.pixels, aligned && width == conv.groups,
         unrolled_side(conv.window, encoder.capabilities()), static_cast<int64_t>(input.dtype)}};
    dispatch.groups = ceil_div(ceil_div(output.size(0, 3), run.pixels) * quads, kPlainThreads);
    dispatch.parameters = {window, epilogue_parameters(task),     output.size(0, 3), conv.groups, width,
                           offset, conv.input_zero_point + offset};
  }
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
