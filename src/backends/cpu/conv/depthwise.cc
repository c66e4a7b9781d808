// Channels lie along the lanes. A lane that holds several elements takes them from consecutive rows of the
// window, so input is first stacked that way, a row at a time.
#include "backends/cpu/conv/depthwise.h"

#include <algorithm>
#include <numeric>

namespace nybble::cpu {
namespace {

constexpr int64_t kWorkingBytes = 32 << 10;
constexpr int64_t kFewestColumns = 8;

struct DepthwiseWeights {
  struct Tap {
    int64_t stack, column;
  };
  std::vector<Tap> taps;
  int64_t stacks;
  int64_t channels;  // Padded.
  // Where stacks have a row to spare, those of one output row serve the next too, with the weights moved
  // down by one: the second phase.
  int64_t phases;
  const std::byte* lanes;
  const int32_t* offsets;

  int64_t phase_lanes() const { return std::ssize(taps) * channels; }
};

DepthwiseWeights pack_weights(const Tensor& weights, const WindowAxis& down, const RawWeights& raw,
                              const InputForm& form, WeightStore& store) {
  const int64_t channels = weights.shape()[0];
  const int64_t height = weights.shape()[1];
  const int64_t width = weights.shape()[2];
  const int64_t depth = form.kernels->lane_depth;
  const int32_t shift = ByteFlip(raw.dtype, true).shift;
  const auto centred = [&](int64_t i) {
    return weights.integer(i) + shift - raw.zero_point(i / (height * width));
  };
  // Less its zero point, a weight may not fit a byte. It is then shared among repeats of its tap.
  const int64_t low = depth == 4 ? -128 : -32768;
  const int64_t high = -low - 1;
  int64_t repeats = 1;
  for (int64_t i = 0; depth > 1 && i < weights.size(); ++i)
    repeats = std::max(repeats, centred(i) < 0 ? ceil_div(-centred(i), -low) : ceil_div(centred(i), high));

  DepthwiseWeights packed{.stacks = ceil_div(height, depth),
                          .channels = round_up(channels, form.kernels->lanes),
                          .phases = height % depth != 0 && down.stride == 1 && down.dilation == 1 ? 2 : 1};
  for (int64_t i = 0; i < repeats * packed.stacks * width; ++i)
    packed.taps.push_back({i / width % packed.stacks, i % width});
  auto* offsets = store.allocate<int32_t>(packed.channels);
  std::byte* lanes = store.allocate(packed.phases * packed.phase_lanes() * kLaneBytes);
  for (int64_t c = 0, i = 0; c < channels; ++c) {
    for (int64_t tap = 0; tap < height * width; ++tap, ++i) {
      const auto position = [&](int64_t phase, int64_t repeat) {
        const int64_t y = tap / width + phase;
        const int64_t packed_tap = (repeat * packed.stacks + y / depth) * width + tap % width;
        return (phase * packed.phase_lanes() + packed_tap * packed.channels + c) * depth + y % depth;
      };
      if (depth == 1) {
        reinterpret_cast<float*>(lanes)[position(0, 0)] =
            static_cast<float>(is_8bit(raw.dtype) ? centred(i) : weights.real(i));
        continue;
      }
      int64_t rest = centred(i);
      offsets[c] -= rest * form.zero_point;
      for (int64_t repeat = 0; rest != 0; ++repeat) {
        const int64_t part = std::clamp(rest, low, high);
        for (int64_t phase = 0; phase < packed.phases; ++phase)
          store_integer(depth == 4 ? DType::I8 : DType::I16, lanes, position(phase, repeat), part);
        rest -= part;
      }
    }
  }
  packed.lanes = lanes;
  packed.offsets = offsets;
  return packed;
}

class DepthwiseRun {
 public:
  DepthwiseRun(const ConvShape& shape, DepthwiseWeights weights, const InputForm& form,
               const Finisher& finisher, int threads)
      : shape_(shape), weights_(std::move(weights)), form_(form), finisher_(finisher) {
    // Enough slots that a stack lasts until the last output row that needs it.
    const int64_t depth = form.kernels->lane_depth;
    slots_ =
        shape.down.window.dilation > 1
            ? weights_.stacks
            : (weights_.stacks - 1) * depth / std::gcd(depth, shape.down.window.stride * weights_.phases) + 1;
    const int64_t pixel_bytes = shape.channels * kLaneBytes;
    const int64_t fitting = kWorkingBytes / (pixel_bytes * (slots_ * shape.across.window.stride + 1));
    columns_ = even_part(shape.across.output, std::max(fitting, kFewestColumns));
    strips_ = ceil_div(shape.across.output, columns_);
    rows_ = round_up(
        even_part(shape.down.output, shape.down.output * shape.images * strips_ / tasks_wanted(threads)),
        weights_.phases);
    bands_ = ceil_div(shape.down.output, rows_);
    slot_bytes_ = round_up(extent(columns_) * pixel_bytes + form.kernels->lanes * kLaneBytes, kCacheLine);
    slots_at_ = scratch_.add(slots_ * slot_bytes_);
    sums_at_ = scratch_.add(columns_ * weights_.channels * kLaneBytes);
    padding_at_ = scratch_.add(padding_bytes());
    taps_at_ = scratch_.add((std::ssize(weights_.taps) + weights_.stacks) * sizeof(std::byte*));
    keys_at_ = scratch_.add(slots_ * sizeof(int64_t));
  }

  int64_t scratch_bytes() const { return scratch_.size(); }

  void operator()(const Call& call) const {
    call.pool.run(shape_.images * bands_ * strips_, [&](Tasks& tasks) {
      std::byte* scratch = call.scratch_for(tasks);
      std::memset(scratch + padding_at_, form_.zero_point ^ form_.flip, padding_bytes());
      while (const auto task = tasks.next()) {
        const int64_t row = *task / strips_ % bands_ * rows_;
        const int64_t column = *task % strips_ * columns_;
        convolve(call,
                 {*task / strips_ / bands_, 1, row, std::min(rows_, shape_.down.output - row), column,
                  std::min(columns_, shape_.across.output - column)},
                 scratch);
      }
    });
  }

 private:
  int64_t extent(int64_t columns) const {
    return (columns - 1) * shape_.across.window.stride + shape_.across.window.reach();
  }
  int64_t padding_bytes() const { return extent(columns_) * shape_.channels * form_.size; }

  void fill_stack(const Call& call, const PixelBlock& block, int64_t top, const std::byte* padding,
                  std::byte* output) const {
    const int64_t depth = form_.kernels->lane_depth;
    const int64_t channels = shape_.channels;
    const int64_t first = block.column * shape_.across.window.stride - shape_.across.window.pad_before;
    const int64_t count = extent(block.columns);
    const int64_t begin = std::clamp<int64_t>(-first, 0, count);
    const int64_t end = std::clamp(shape_.across.input - first, begin, count);
    std::array<const std::byte*, 4> rows{};
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t row = top + i * shape_.down.window.dilation;
      const int64_t pixel = (block.image * shape_.down.input + row) * shape_.across.input + first + begin;
      const bool inside = row >= 0 && row < shape_.down.input && begin < end;
      rows[i] = inside ? call.operands[kGemmInput] + pixel * channels * form_.size : padding;
    }
    form_.fill_padding(output, begin * channels * depth);
    form_.kernels->stack(rows.data(), (end - begin) * channels, form_.flip,
                         output + begin * channels * kLaneBytes);
    form_.fill_padding(output + end * channels * kLaneBytes, (count - end) * channels * depth);
  }

  void convolve(const Call& call, const PixelBlock& block, std::byte* scratch) const {
    const WindowAxis& down = shape_.down.window;
    const WindowAxis& across = shape_.across.window;
    const int64_t stack_step = form_.kernels->lane_depth * down.dilation;
    const auto taps =
        std::span(reinterpret_cast<const std::byte**>(scratch + taps_at_), weights_.taps.size());
    const std::byte** stacks = taps.data() + taps.size();
    const auto tops =
        std::span(reinterpret_cast<int64_t*>(scratch + keys_at_), slots_);  // Of each slot's stack.
    std::ranges::fill(tops, INT64_MIN);
    for (int64_t row = block.row; row < block.row + block.rows; ++row) {
      const int64_t phase = (row - block.row) & (weights_.phases - 1);
      const int64_t first_top = row * down.stride - down.pad_before - phase;
      const auto is_spare = [&](int64_t top) { return top < first_top; };
      if (down.dilation > 1) std::ranges::fill(tops, INT64_MIN);  // Neighbouring rows share no input.
      for (int64_t s = 0; s < weights_.stacks; ++s) {
        const int64_t top = first_top + s * stack_step;
        auto slot = std::ranges::find(tops, top);
        const bool missing = slot == tops.end();
        if (missing) *(slot = std::ranges::find_if(tops, is_spare)) = top;
        std::byte* stack = scratch + slots_at_ + (slot - tops.begin()) * slot_bytes_;
        if (missing) fill_stack(call, block, top, scratch + padding_at_, stack);
        stacks[s] = stack;
      }
      for (size_t t = 0; t < taps.size(); ++t) {
        const auto [stack, column] = weights_.taps[t];
        taps[t] = stacks[stack] + column * across.dilation * shape_.channels * kLaneBytes;
      }
      form_.kernels->depthwise(
          {taps.data(), std::ssize(taps), across.stride * shape_.channels, block.columns, weights_.channels,
           weights_.lanes + phase * weights_.phase_lanes() * kLaneBytes, weights_.offsets, scratch + sums_at_,
           across.size == 3 && across.stride == across.dilation});
      const int64_t first_pixel =
          (block.image * shape_.down.output + row) * shape_.across.output + block.column;
      finisher_(call, {scratch + sums_at_, weights_.channels, block.columns, shape_.channels, first_pixel, 0,
                       shape_.channels});
    }
  }

  ConvShape shape_;
  DepthwiseWeights weights_;
  InputForm form_;
  Finisher finisher_;
  int64_t slots_, slot_bytes_, columns_, strips_, rows_, bands_;
  ScratchLayout scratch_;
  int64_t slots_at_, sums_at_, padding_at_, taps_at_, keys_at_;
};

}  // namespace

Binder compile_depthwise(Compilation& context, const RawWeights& raw, const InputForm& form,
                         const Finisher& finisher) {
  return [op = *context.node.as<Conv>(),
          weights = pack_weights(context.take(kGemmWeights), context.node.as<Conv>()->window[0], raw, form,
                                 context.store),
          form, finisher, threads = context.pool.size()](const Step& step) {
    const DepthwiseRun run(ConvShape::of(op, step), weights, form, finisher, threads);
    return Kernel{form.size == 1 ? "depthwise_int8" : "depthwise_f32", run, run.scratch_bytes()};
  };
}

}  // namespace nybble::cpu
