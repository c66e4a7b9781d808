#include "backends/vulkan/encoder.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace nybble::vulkan {

int64_t View::size(size_t begin, size_t end) const {
  return element_count(std::span(shape).first(std::min(end, shape.size())).subspan(begin));
}

View Encoder::scratch(DType dtype, const Shape& shape) {
  const Range range{scratch_, scratch_bytes, std::max<int64_t>(element_count(shape) * size_of(dtype), 1)};
  scratch_bytes += round_up(range.size, kAlignment);
  return View::dense(range, dtype, shape);
}

Range Encoder::nonempty(const View& image) {
  return image.size() > 0 ? image.range : scratch(image.dtype, {image.shape.back()}).range;
}

Range Encoder::table(std::span<const uint32_t> words) const {
  const auto bytes = static_cast<int64_t>(words.size_bytes());
  Range range = device_.allocator().allocate(Memory::Table, bytes);
  range.buffer->write(0, words.data(), bytes);
  return range;
}

Range Encoder::index_check(int64_t axis_size) {
  const std::array<int64_t, 2> clear{};
  if (check) return check->report;
  check = {device_.allocator().allocate(Memory::Download, sizeof(clear)), axis_size};
  check->report.buffer->write(0, clear.data(), sizeof(clear));
  return check->report;
}

void Encoder::dispatch(Dispatch dispatch) {
  for (const Range& range : dispatch.buffers) {
    if (const auto reason = range_refusal(capabilities(), range.size))
      throw Error(ErrorKind::Unsupported, *reason);
  }
  if (dispatch.groups > 0) commands.emplace_back(std::move(dispatch));
}

void Encoder::share_out(const Work& work) {
  constexpr double kFlopsPerByte = 8;
  const double seconds =
      (work.flops + kFlopsPerByte * work.bytes) / capabilities().profile.sure_flops / capabilities().cores;
  for (Command& command : std::span(commands).subspan(layout_count)) {
    auto& dispatch = std::get<Dispatch>(command);
    dispatch.seconds = seconds / (commands.size() - layout_count);
  }
}

void run_now(const Device& device, const std::function<void(Encoder&)>& encode) {
  Encoder encoder(device, std::make_shared<Buffer>(0));
  encode(encoder);
  const Range scratch = device.allocator().allocate(Memory::Device, encoder.scratch_bytes);
  CommandList commands(device, std::move(encoder.commands));
  device.with_queue(
      [&](nybble::Queue& queue) { commands.enqueue(static_cast<Queue&>(queue), {&scratch, 1}, {}); });
}

std::optional<std::string> range_refusal(const Capabilities& capabilities, int64_t bytes) {
  if (bytes <= capabilities.largest_range) return {};
  return text("a tensor of {} bytes is over the Vulkan device's limit of {} for one buffer", bytes,
              capabilities.largest_range);
}

}  // namespace nybble::vulkan
