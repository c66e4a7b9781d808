#include "harness/bench/norm_workload.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/memory_size.h"
#include "base/pages.h"
#include "harness/bench/norm_arrays.h"
#include "harness/bench/norm_device.h"
#include "harness/bench/norm_expected.h"
#include "harness/seeded.h"

namespace nybble::bench {
namespace {

constexpr int64_t kCheckedElements = 4 << 20;
constexpr int64_t kSeededElements = 1'000'003;  // Longer tensors repeat these, out of step with any axis.

bool is_direct(const DeviceInfo& device) { return device.backend == "cpu" || device.backend == "cuda"; }

int64_t bytes_of_a_copy(const harness::NormForm& form) {
  return (form.backward ? 4 : 2) * form.problem.elements() * size_of(form.problem.dtype);
}

class NormWorkload : public Workload {
 public:
  NormWorkload(std::string description, const harness::NormForm& form, const ModelOptions& options)
      : description_(std::move(description)),
        form_(form),
        device_(make_norm_device(options.backend->device())),
        workspace_(device_->allocate(device_->workspace_bytes(form.problem))) {
    make_host_arrays(options.seed);
    const int64_t needed = std::max<int64_t>(ceil_div(options.rotation_bytes, bytes_of_a_copy(form)), 1);
    rotation_ = {std::min(needed, kMostCopies), options.rotation_bytes == 0 ? "warm"
                                                : needed > kMostCopies      ? "partly cold"
                                                                            : "cold"};
    while (std::ssize(copies_) < rotation_.copies) add_copy();
  }

  std::string description() const override { return description_; }
  Rotation rotation() const override { return rotation_; }

  void run(std::vector<ProfiledLaunch>* profile) override {
    const NormPointers& pointers = copies_[runs_++ % copies_.size()];
    const NormBackward backward = backward_on(pointers);
    device_->run(forward_on(pointers), form_.backward ? &backward : nullptr, profile);
  }

  Verdict verify(std::vector<ProfiledLaunch>* profile) override {
    const NormPointers& pointers = copies_[runs_ % copies_.size()];
    auto for_each_output = [&](const auto& visit) {
      for (int i = Y; i < kArrays; ++i) {
        if (pointers[i] != nullptr) visit(host_[i], pointers[i]);
      }
    };
    for_each_output([&](Tensor& host, void* own) {
      std::fill_n(host.mutable_data(), host.byte_size(), kPoison);
      device_->copy(own, host.data(), host.byte_size());
    });
    run(profile);
    for_each_output(
        [&](Tensor& host, void* own) { device_->copy(host.mutable_data(), own, host.byte_size()); });

    NormPointers on_host = {};
    std::ranges::transform(host_, on_host.begin(), [](Tensor& host) { return host.mutable_data(); });
    const int64_t groups = group_count(form_.problem);
    const int64_t checked =
        std::clamp<int64_t>(kCheckedElements / (form_.problem.elements() / groups), 1, groups);
    NormJudge judge;
    for (int64_t i = 0; i < checked; ++i) {
      const int64_t group = groups - 1 - i * groups / checked;
      judge.add(forward_on(on_host), group);
      if (form_.backward) judge.add(backward_on(on_host), group);
    }
    return judge.verdict();
  }

 private:
  void make_host_arrays(uint64_t seed) {
    const NormProblem& problem = form_.problem;
    auto add = [&](NormArray array, DType dtype, int64_t count, harness::Range range = {}) {
      const std::shared_ptr<std::byte> memory = allocate_pages(count * size_of(dtype));
      host_[array] = Tensor(dtype, {count}, memory.get(), memory);
      if (array >= Y) return;
      const Tensor seeded = harness::seeded_tensor(dtype, {std::min(count, kSeededElements)}, range,
                                                   harness::derive_seed(seed, array));
      for (int64_t done = 0, all = host_[array].byte_size(); done < all; done += seeded.byte_size())
        std::copy_n(seeded.data(), std::min(seeded.byte_size(), all - done), memory.get() + done);
    };
    add(X, problem.dtype, problem.elements(), {-1.5, 2.5});
    add(Y, problem.dtype, problem.elements());
    for (const NormArray array : {Scale, Bias}) add(array, DType::F32, problem.channels, {0.5, 1.5});
    for (const NormArray array : {Mean, Inverse}) add(array, DType::F32, problem.statistics());
    if (problem.kind == NormKind::Batch) {
      for (const NormArray array : {OldMean, OldVariance, NewMean, NewVariance})
        add(array, DType::F32, problem.channels, {0.5, 1.5});
    }
    if (!form_.backward) return;
    for (const NormArray array : {Dy, Dx}) add(array, problem.dtype, problem.elements(), {-1, 1});
    for (const NormArray array : {Dscale, Dbias}) add(array, DType::F32, problem.channels);
  }

  void add_copy() {
    NormPointers& pointers = copies_.emplace_back();
    for (int i = 0; i < kArrays; ++i) {
      const Tensor& host = host_[i];
      if (host.data() == nullptr) continue;
      const bool is_first = copies_.size() == 1;
      pointers[i] =
          memory_.emplace_back(is_first ? device_->mirror(host) : device_->allocate(host.byte_size())).get();
      if (!is_first) device_->copy(pointers[i], host.data(), host.byte_size());
    }
  }

  NormForward forward_on(const NormPointers& p) const {
    const NormForward forward = forward_of(form_.problem, p, {}, workspace_.get());
    validate(forward);
    return forward;
  }

  NormBackward backward_on(const NormPointers& p) const {
    return backward_of(form_.problem, p, workspace_.get());
  }

  std::string description_;
  harness::NormForm form_;
  std::unique_ptr<NormDevice> device_;
  std::shared_ptr<void> workspace_;
  std::array<Tensor, kArrays> host_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<NormPointers> copies_;
  Rotation rotation_;
  size_t runs_ = 0;
};

}  // namespace

std::string norm_refusal(const harness::NormForm& form, const DeviceInfo& device) {
  if (form.backward && !is_direct(device)) return text("{} has no backward pass", device.backend);
  // A model is also run on the reference, in float64.
  constexpr int64_t kModelBytesForEachElement = 40;
  const int64_t bytes =
      is_direct(device) ? bytes_of_a_copy(form) : form.problem.elements() * kModelBytesForEachElement;
  if (bytes <= usable_memory_bytes() / 2) return "";
  return text("it needs {} GiB, over half of the memory", ceil_div(bytes, int64_t{1} << 30));
}

Benchmark norm_benchmark(const harness::CaseDescription& description, const harness::NormForm& form,
                         const ModelOptions& options) {
  if (!is_direct(options.backend->device())) return case_benchmark(description, options);
  return {description.id, [=] { return std::make_unique<NormWorkload>(description.body, form, options); }};
}

}  // namespace nybble::bench
