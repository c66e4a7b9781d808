#include "backends/vulkan/encoder.h"

#include <algorithm>

#include "base/error.h"

namespace nybble::vulkan {

int64_t View::size(size_t begin, size_t end) const {
  return element_count(std::span(shape).first(std::min(end, shape.size())).subspan(begin));
}

View Encoder::scratch(DType dtype, const Shape& shape) {
  if (scratch_used_ == scratch_.size()) scratch_.emplace_back();
  const int64_t bytes = std::max<int64_t>(element_count(shape) * size_of(dtype), 1);
  return View::dense(scratch_[scratch_used_++].take(device_.allocator(), Memory::Device, bytes), dtype,
                     shape);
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

void run_now(const Device& device, const std::function<void(Encoder&)>& encode) {
  std::deque<GrowingBuffer> scratch;
  Encoder encoder(device, scratch);
  encode(encoder);
  CommandList(device, std::move(encoder.commands)).run();
}

std::optional<std::string> range_refusal(const Capabilities& capabilities, int64_t bytes) {
  if (bytes <= capabilities.largest_range) return {};
  return text("a tensor of {} bytes is over the Vulkan device's limit of {} for one buffer", bytes,
              capabilities.largest_range);
}

}  // namespace nybble::vulkan
