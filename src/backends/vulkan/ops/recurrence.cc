#include <algorithm>
#include <numeric>

#include "backends/vulkan/operators.h"

namespace nybble::vulkan {

void encode_recurrence(const Task& task, Encoder& encoder) {
  const auto& op = std::get<Recurrence>(task.op);
  const bool is_software = encoder.capabilities().software;
  const int64_t steps = task.output.shape[0] - 2, batch = task.output.shape[1], size = task.output.shape[2];
  const int64_t width = op.gates() * size;
  const int64_t threads = is_software ? kPlainThreads : encoder.capabilities().threads;
  const int64_t slices =
      std::gcd<int64_t>(size, std::bit_floor<uint64_t>(std::clamp<int64_t>(threads / width, 1, 8)));
  const int64_t run = std::gcd(size / slices, is_software ? 4 : 32);
  // A dispatch stays far below a watchdog, and below the turns that a software driver allows a shader's
  // loops.
  const int64_t stretch =
      std::max<int64_t>((is_software ? 1 << 19 : 1 << 26) / std::max<int64_t>(size * width, 512), 1);
  for (int64_t first = 0; first == 0 || first < steps; first += stretch) {
    Dispatch dispatch{
        {Shader::Recurrence, threads, {static_cast<int64_t>(op.cell), size, width, slices, run}},
        batch,
        {first, std::min(first + stretch, steps), batch, task.operands[kRecurrenceBias].present(),
         task.operands[kRecurrenceLive].present()},
        {task.output.range}};
    for (const View& operand : task.operands) dispatch.buffers.push_back(operand.range);
    encoder.dispatch(std::move(dispatch));
  }
}

}  // namespace nybble::vulkan
