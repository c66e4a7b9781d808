#include "kernels/fourier.h"

#include <memory>

#include "backends/cpu/operator.h"

namespace nybble::cpu {
namespace {

using FloatLanes [[gnu::vector_size(16)]] = float;
using DoubleLanes [[gnu::vector_size(16)]] = double;

// Each frame takes a lane. An inverse transform is the conjugate of the conjugate's transform.
template <class T, class Lanes>
class FrameTransform {
 public:
  FrameTransform(const Fourier& op, const Step& step)
      : signals_(step.operands[0].shape),
        output_(step.output.shape),
        length_(step.operands[2].shape[0]),
        sign_(op.inverse ? -1 : 1),
        plan_(std::make_shared<const FourierPlan<T>>(length_)) {}

  Kernel kernel() const { return {"fourier", *this, 2 * plan_->size() * int64_t{sizeof(Values)}}; }

  void operator()(const Call& call) const {
    const int64_t frames = output_[0] * output_[1];
    call.pool.run(ceil_div(frames, kFrames), [&](Tasks& tasks) {
      auto* data = reinterpret_cast<Values*>(call.scratch_for(tasks));
      while (const auto task = tasks.next()) {
        const int64_t first = *task * kFrames, count = std::min(kFrames, frames - first);
        std::fill_n(data, length_, Values{});
        for (int lane = 0; lane < count; ++lane) read(call, first + lane, data, lane);
        const Values* result = plan_->transform(data, data + plan_->size());
        for (int lane = 0; lane < count; ++lane) write(call, first + lane, result, lane);
      }
    });
  }

 private:
  using Values = Complex<Lanes>;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the lanes may be one number.
  static constexpr int64_t kFrames = sizeof(Lanes) / sizeof(T);

  void read(const Call& call, int64_t frame, Values* data, int lane) const {
    const int64_t start = call.operand<int32_t>(1)[frame % output_[1]], parts = signals_[2];
    const T* signal = call.operand<T>(0) + frame / output_[1] * signals_[1] * parts;
    const T* window = call.operand<T>(2);
    T* lanes = reinterpret_cast<T*>(data) + lane;
    for (int64_t i = std::max<int64_t>(-start, 0); i < std::min(length_, signals_[1] - start); ++i) {
      lanes[2 * i * kFrames] = signal[(start + i) * parts] * window[i];
      if (parts == 2) lanes[(2 * i + 1) * kFrames] = signal[(start + i) * 2 + 1] * window[i] * sign_;
    }
  }

  void write(const Call& call, int64_t frame, const Values* result, int lane) const {
    T* bins = reinterpret_cast<T*>(call.output) + frame * output_[2] * 2;
    const T* lanes = reinterpret_cast<const T*>(result) + lane;
    for (int64_t i = 0; i < output_[2]; ++i) {
      bins[2 * i] = lanes[2 * i * kFrames];
      bins[2 * i + 1] = lanes[(2 * i + 1) * kFrames] * sign_;
    }
  }

  Shape signals_, output_;
  int64_t length_;
  T sign_;
  std::shared_ptr<const FourierPlan<T>> plan_;
};

// With few frames, the threads' vectors would take more memory than the output.
template <class T, class Lanes>
Kernel bind_fourier(const Fourier& op, const Step& step) {
  const bool has_many = step.output.shape[0] * step.output.shape[1] >= 16;
  return has_many ? FrameTransform<T, Lanes>(op, step).kernel() : FrameTransform<T, T>(op, step).kernel();
}

}  // namespace

Binder compile_fourier(Compilation& context) {
  return [op = *context.node.as<Fourier>()](const Step& step) {
    return step.output.dtype == DType::F32 ? bind_fourier<float, FloatLanes>(op, step)
                                           : bind_fourier<double, DoubleLanes>(op, step);
  };
}

}  // namespace nybble::cpu
