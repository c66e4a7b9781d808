#include "backends/cpu/conv/patch.h"

#include <algorithm>

#include "backends/cpu/gemm/finisher.h"

namespace nybble::cpu {
namespace {

bool can_read_in_place(const ConvShape& shape, const InputForm& form, bool joins_taps) {
  const int64_t taps = joins_taps ? shape.across.window.size : 1;
  return form.planar == nullptr && !shape.down.meets_padding() && !shape.across.meets_padding() &&
         !form.converts() && taps * shape.group_channels % form.kernels->lane_depth == 0 &&
         (taps == 1 || shape.group_channels == shape.channels);
}

}  // namespace

ConvShape ConvShape::of(const Conv& op, const Step& step) {
  return of(op, step.operands[kGemmInput].shape, step.output.shape[3]);
}

ConvShape ConvShape::of(const Conv& op, const Shape& given, int64_t output_channels) {
  const Shape input = op.channels_last(given);
  const auto axis = [&](int i) {
    return Axis{input[i + 1], *op.window[i].output_size(input[i + 1]).known(),
                op.window[i].resolved(input[i + 1])};
  };
  return {input[0], axis(0), axis(1), input[3], input[3] / op.groups, output_channels};
}

ConvShape ConvShape::of_matrix(int64_t rows, int64_t depth, int64_t columns) {
  return {.across = {rows, rows}, .channels = depth, .group_channels = depth, .output_channels = columns};
}

InputForm::InputForm(const GemmKernels& product_kernels, DType dtype, int32_t stored_zero_point,
                     const LayoutKernels* for_planes)
    : kernels(&product_kernels), size(size_of(dtype)), planar(for_planes) {
  const ByteFlip change(dtype, kernels->signed_input);
  flip = change.mask;
  zero_point = stored_zero_point + change.shift;
}

void InputForm::fill_padding(std::byte* output, int64_t count) const {
  if (count == 0) return;
  std::memset(output, kernels->lane_depth == 2 ? 0 : zero_point, count * staged_size());
  if (kernels->lane_depth != 2 || zero_point == 0) return;
  // Copies of doubling length are faster here than a loop over the elements.
  *reinterpret_cast<int16_t*>(output) = zero_point;
  for (int64_t done = 2; done < 2 * count; done *= 2)
    std::memcpy(output + done, output, std::min(done, 2 * count - done));
}

PixelBlocks::PixelBlocks(const ConvShape& shape, int64_t most_pixels)
    : all_{0, shape.images, 0, shape.down.output, 0, shape.across.output},
      largest_{0, even_part(all_.images, most_pixels / (all_.rows * all_.columns)),
               0, even_part(all_.rows, most_pixels / all_.columns),
               0, even_part(all_.columns, most_pixels)},
      down_(ceil_div(all_.rows, largest_.rows)),
      across_(ceil_div(all_.columns, largest_.columns)) {}

PixelBlock PixelBlocks::operator[](int64_t index) const {
  const int64_t image = index / across_ / down_ * largest_.images;
  const int64_t row = index / across_ % down_ * largest_.rows;
  const int64_t column = index % across_ * largest_.columns;
  return {image,  std::min(largest_.images, all_.images - image),
          row,    std::min(largest_.rows, all_.rows - row),
          column, std::min(largest_.columns, all_.columns - column)};
}

PixelBlocks balanced_blocks(const ConvShape& shape, const Balance& balance) {
  const auto duration = [&](const PixelBlocks& blocks) {
    const double waiting = balance.threads > 1 ? 0.3 : 0;  // Threads never run at quite the same speed.
    return (ceil_div(blocks.count() * balance.tasks_each, balance.threads) + waiting) *
           (blocks.largest().pixels() + balance.overhead);
  };
  PixelBlocks best(shape, balance.most_pixels);
  for (int64_t pixels = best.largest().pixels(); (pixels = pixels * 7 / 8) >= balance.fewest_pixels;) {
    if (const PixelBlocks blocks(shape, pixels); duration(blocks) < duration(best)) best = blocks;
  }
  return best;
}

Patch::Axis::Axis(const ConvShape::Axis& of, int64_t most_outputs, bool in_place)
    : window(of.window),
      lists_taps(!in_place &&
                 most_outputs * window.size < (most_outputs - 1) * window.stride + window.reach()) {}

int64_t Patch::Axis::extent(int64_t outputs) const {
  return lists_taps ? outputs * window.size : (outputs - 1) * window.stride + window.reach();
}

int64_t Patch::Axis::source(int64_t first_output, int64_t position) const {
  if (lists_taps)
    position = position / window.size * window.stride + position % window.size * window.dilation;
  return first_output * window.stride - window.pad_before + position;
}

Patch::Patch(const ConvShape& shape, const InputForm& form, bool joins_taps, const PixelBlock& largest)
    : shape_(shape),
      form_(form),
      joins_taps_(joins_taps),
      in_place_(can_read_in_place(shape, form, joins_taps)),
      down_(shape.down, largest.rows, in_place_),
      across_(shape.across, largest.columns, in_place_),
      pixel_bytes_((in_place_ ? shape.channels : shape.group_channels) * form.staged_size()),
      row_bytes_(pixel_bytes_ * (in_place_ ? shape.across.input : across_.extent(largest.columns))),
      image_bytes_(row_bytes_ * (in_place_ ? shape.down.input : down_.extent(largest.rows))),
      images_(largest.images) {}

// A segment's last lane may reach past its end.
int64_t Patch::bytes() const {
  return in_place_ ? 0 : images_ * image_bytes_ + kLaneBytes + (form_.planar != nullptr ? row_bytes_ : 0);
}

std::vector<int64_t> Patch::segment_offsets() const {
  std::vector<int64_t> offsets;
  for (int64_t y = 0; y < down_.window.size; ++y) {
    for (int64_t x = 0; x < (joins_taps_ ? 1 : across_.window.size); ++x)
      offsets.push_back(y * down_.tap_step() * row_bytes_ + x * across_.tap_step() * pixel_bytes_);
  }
  return offsets;
}

std::span<const std::byte> Patch::following(const std::byte* input, const PixelBlock& block) const {
  if (form_.planar != nullptr) return {};
  const int64_t pixel_bytes = shape_.channels * form_.size;
  const int64_t row_bytes = shape_.across.input * pixel_bytes;
  const WindowAxis& down = down_.window;
  const bool whole_rows = block.columns == shape_.across.output;
  const int64_t row =
      (block.row + (whole_rows ? block.rows : 0)) * down.stride + down.reach() - down.pad_before - 1;
  const int64_t column = whole_rows ? 0 : (block.column + block.columns) * across_.window.stride;
  const int64_t bytes =
      whole_rows ? block.rows * down.stride * row_bytes : block.columns * across_.window.stride * pixel_bytes;
  return {input + (block.image * shape_.down.input + row) * row_bytes + column * pixel_bytes,
          static_cast<size_t>(bytes)};
}

void Patch::fill_row(const std::byte* input, const PixelBlock& block, std::byte* output,
                     std::byte* line) const {
  const int64_t count = shape_.group_channels;
  const int64_t extent = across_.extent(block.columns);
  const int64_t run = across_.lists_taps ? 1 : extent;
  for (int64_t position = 0; position < extent; position += run, output += run * pixel_bytes_) {
    const int64_t first = across_.source(block.column, position);
    const int64_t begin = input == nullptr ? run : std::clamp<int64_t>(-first, 0, run);
    const int64_t end = std::clamp(shape_.across.input - first, begin, run);
    form_.fill_padding(output, begin * count);
    if (begin < end && form_.planar != nullptr) {
      std::byte* pixels = output + begin * pixel_bytes_;
      form_.planar->transpose(form_.size,
                              {input + (first + begin) * form_.size, shape_.down.input * shape_.across.input,
                               form_.converts() ? line : pixels, count, count, end - begin});
      if (form_.converts()) form_.kernels->stage({line, 1, 0, (end - begin) * count}, form_.flip, pixels);
    } else if (begin < end) {
      InputRuns runs{input + (first + begin) * shape_.channels * form_.size, end - begin, shape_.channels,
                     count};
      if (count == shape_.channels) runs.count *= std::exchange(runs.runs, 1);
      form_.kernels->stage(runs, form_.flip, output + begin * pixel_bytes_);
    }
    form_.fill_padding(output + end * pixel_bytes_, (run - end) * count);
  }
}

void Patch::prepare(const std::byte* input, const PixelBlock& block, std::byte* patch,
                    const std::byte** starts) const {
  const int64_t pixel_step = across_.output_step() * pixel_bytes_;
  const int64_t row_step = down_.output_step() * row_bytes_;
  const int64_t plane_row_bytes = shape_.across.input * form_.size;
  const int64_t input_row_bytes = plane_row_bytes * (form_.planar != nullptr ? 1 : shape_.channels);
  for (int64_t i = 0; i < block.images; ++i) {
    const std::byte* image =
        input + (block.image + i) * shape_.down.input * plane_row_bytes * shape_.channels;
    for (int64_t position = 0; !in_place_ && position < down_.extent(block.rows); ++position) {
      const int64_t row = down_.source(block.row, position);
      fill_row(row >= 0 && row < shape_.down.input ? image + row * input_row_bytes : nullptr, block,
               patch + i * image_bytes_ + position * row_bytes_, patch + images_ * image_bytes_);
    }
    const std::byte* first =
        in_place_ ? image + block.row * row_step + block.column * pixel_step : patch + i * image_bytes_;
    for (int64_t y = 0; y < block.rows; ++y) {
      for (int64_t x = 0; x < block.columns; ++x) *starts++ = first + y * row_step + x * pixel_step;
    }
  }
}

}  // namespace nybble::cpu
