// Each bin is one interpolation, with the channels along the vector. A box's bins are then transposed.
#include <algorithm>

#include "backends/cpu/operator.h"
#include "ir/roi_taps.h"

namespace nybble::cpu {
namespace {

// Neighbouring samples share pixels, which a mean then reads once.
void merge_roi_taps(RoiTaps<float>& axis) {
  auto& taps = axis.taps;
  std::ranges::sort(taps, {}, &RoiTaps<float>::Tap::position);
  size_t count = 0;
  for (const auto [position, weight] : taps) {
    if (count == 0 || taps[count - 1].position != position) taps[count++] = {position, 0};
    taps[count - 1].weight += weight / axis.samples;
  }
  taps.resize(count);
}

// One thread's work, a box at a time.
class BoxAligner {
 public:
  BoxAligner(const RoiAlign& op, const Shape& images, const ReductionKernels& kernels)
      : op_(op), images_(images), kernels_(kernels), across_(op.bins[1]) {}

  // `bins` is [bins..., channels].
  void align(const float* images, int64_t image, const float* box, float* bins) {
    const bool exists = image >= 0 && image < images_[0];
    for (int64_t x = 0; x < op_.bins[1]; ++x) find(across_[x], box, 1, x, images_[2]);
    for (int64_t y = 0; y < op_.bins[0]; ++y) {
      find(down_, box, 0, y, exists ? images_[1] : 0);
      for (const RoiTaps<float>& across : across_) {
        fill_bin(images + (exists ? image : 0) * images_[1] * images_[2] * images_[3], across, bins);
        bins += images_[3];
      }
    }
  }

 private:
  void find(RoiTaps<float>& taps, const float* box, int axis, int64_t bin, int64_t size) const {
    taps.find(op_, box, axis, bin, size);
    if (!op_.largest) merge_roi_taps(taps);
  }

  void fill_bin(const float* pixels, const RoiTaps<float>& across, float* bin) {
    const int64_t channels = images_[3], taps = std::ssize(down_.taps) * std::ssize(across.taps);
    if (taps == 0) return static_cast<void>(std::fill_n(bin, channels, 0));
    positions_.clear();
    weights_.clear();
    for (const auto& [y, y_weight] : down_.taps) {
      for (const auto& [x, x_weight] : across.taps) {
        positions_.push_back(static_cast<int32_t>(y * images_[2] + x));
        weights_.push_back(y_weight * x_weight);
      }
    }
    kernels_.interpolate(
        {pixels, positions_.data(), weights_.data(), taps, 1, 1, channels, bin, op_.largest});
    if (op_.largest && (down_.has_outside() || across.has_outside()))
      std::transform(bin, bin + channels, bin, [](float value) { return std::max(value, 0.0F); });
  }

  const RoiAlign& op_;
  const Shape& images_;
  const ReductionKernels& kernels_;
  RoiTaps<float> down_;
  std::vector<RoiTaps<float>> across_;
  std::vector<int32_t> positions_;
  std::vector<float> weights_;
};

}  // namespace

Binder compile_roi_align(Compilation& context) {
  return [op = *context.node.as<RoiAlign>(), &isa = context.isa](const Step& step) {
    const int64_t bins = op.bins[0] * op.bins[1], channels = step.output.shape[1];
    const auto run = [=, &isa, images = step.operands[0].shape,
                      boxes = step.output.shape[0]](const Call& call) {
      call.pool.run(boxes, [&](Tasks& tasks) {
        BoxAligner aligner(op, images, isa.reductions);
        auto* by_bin = reinterpret_cast<float*>(call.scratch_for(tasks));
        while (const auto box = tasks.next()) {
          aligner.align(call.operand<float>(0), call.operand<int32_t>(2)[*box],
                        call.operand<float>(1) + 4 * *box, by_bin);
          float* output = reinterpret_cast<float*>(call.output) + *box * bins * channels;
          isa.layout.transpose(sizeof(float), {by_bin, channels, output, bins, bins, channels});
        }
      });
    };
    return Kernel{"roi_align", run, bins * channels * size_of(DType::F32)};
  };
}

}  // namespace nybble::cpu
