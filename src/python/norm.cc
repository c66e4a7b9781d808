// The norm kernels on raw addresses, for nybble.torch. It links nothing of PyTorch, so it serves any version.
#include <nanobind/stl/string.h>

#include <atomic>

#include "base/pages.h"
#include "python/bindings.h"
#include "training/cuda/norm.h"
#include "training/direct_norm.h"

namespace nybble::python {
namespace {

using Address = uintptr_t;

// Releasing the GIL takes as long as a smaller problem does.
constexpr int64_t kFewElements = 1 << 14;
// The C library maps each block of this size afresh, and faulting it in takes longer than the kernel.
constexpr int64_t kFreshBytes = 32 << 20;

// GOMP_parallel, which the OpenMP runtimes of GNU, LLVM and Intel all export.
using ParallelRegion = void (*)(void (*body)(void*), void* argument, unsigned threads, unsigned flags);
std::atomic<ParallelRegion> parallel_region = nullptr;

// A region may start fewer threads than it is asked for, so each takes numbers until none is left.
void run_in_region(void* /*context*/, int count, cpu::NormThreads::Body body, void* argument) {
  std::atomic<int> next = 0;
  auto work = [&] {
    for (int thread = next++; thread < count; thread = next++) body(argument, thread);
  };
  parallel_region.load()([](void* self) { (*static_cast<decltype(work)*>(self))(); }, &work, count, 0);
}

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): it is a tensor's data_ptr().
}

class BoundNorm {
 public:
  // No groups makes it a BatchNorm, and a negative device the CPU.
  BoundNorm(const nb::tuple& shape, bool channels_last, int dtype, int parameter_dtype, int64_t groups,
            bool frozen, float epsilon, int activation, int device)
      : problem_{.kind = groups == 0 ? NormKind::Batch : NormKind::Group,
                 .layout = channels_last ? NormLayout::ChannelsLast : NormLayout::ChannelsFirst,
                 .dtype = static_cast<DType>(dtype),
                 .parameter_dtype = static_cast<DType>(parameter_dtype),
                 .batch = nb::cast<int64_t>(shape[0]),
                 .channels = nb::cast<int64_t>(shape[1]),
                 .groups = groups,
                 .epsilon = epsilon,
                 .activation = static_cast<NormActivation>(activation),
                 .frozen = frozen},
        device_(device) {
    for (size_t axis = 2; axis < shape.size(); ++axis) problem_.positions *= nb::cast<int64_t>(shape[axis]);
  }

  int64_t cuda_workspace_bytes() const { return norm_workspace_bytes(problem_, {device_}); }

  // `statistics` holds the means, then the inverse deviations. `queue` is a stream, or a number of threads.
  void forward(Address x, Address scale, Address bias, Address y, Address statistics, Address running_mean,
               Address running_variance, float momentum, Address workspace, Address queue) const {
    RunningStatistics running{
        .mean = at(running_mean), .variance = at(running_variance), .batch_weight = momentum};
    if (!problem_.frozen)
      std::tie(running.new_mean, running.new_variance) = std::pair(at(running_mean), at(running_variance));
    run(NormForward{problem_, at(x), at(scale), at(bias), at(y), at<float>(statistics),
                    inverses_in(statistics), running, at(workspace)},
        y, queue);
  }

  void backward(Address x, Address dy, Address scale, Address bias, Address statistics, Address dx,
                Address dscale, Address dbias, Address workspace, Address queue) const {
    run(NormBackward{problem_, at(x), at(dy), at(scale), at(bias), at<float>(statistics),
                     inverses_in(statistics), at(dx), at(dscale), at(dbias), at(workspace)},
        dx, queue);
  }

 private:
  float* inverses_in(Address statistics) const {
    return statistics == 0 ? nullptr : at<float>(statistics) + problem_.statistics();
  }

  template <class Call>
  void run(Call call, Address output, Address queue) const {
    if (device_ >= 0) return run_norm(call, {device_, at(queue)});
    const int threads = static_cast<int>(queue);
    const NormPlace place{.threads = parallel_region.load() != nullptr
                                         ? cpu::NormThreads{threads, run_in_region}
                                         : shared_threads(threads)};
    thread_local Tensor workspace;
    if (const int64_t bytes = norm_workspace_bytes(problem_, place);
        workspace.data() == nullptr || bytes > workspace.byte_size())
      workspace = Tensor(DType::U8, {bytes});
    call.workspace = workspace.mutable_data();
    std::optional<nb::gil_scoped_release> released;
    if (problem_.elements() > kFewElements) released.emplace();
    if (const int64_t bytes = problem_.elements() * size_of(problem_.dtype); bytes >= kFreshBytes)
      advise_huge_pages(at(output), bytes);
    run_norm(call, place);
  }

  NormProblem problem_;
  int device_;
};

}  // namespace

void bind_norm(nb::module_& module) {
  module.def("cuda_norm_refusal", cuda::norm_refusal);
  module.def("run_norms_in",
             [](Address region) { parallel_region = at<std::remove_pointer_t<ParallelRegion>>(region); });
  nb::class_<BoundNorm>(module, "Norm")
      .def(nb::init<nb::tuple, bool, int, int, int64_t, bool, float, int, int>())
      .def("cuda_workspace_bytes", &BoundNorm::cuda_workspace_bytes)
      .def("forward", &BoundNorm::forward)
      .def("backward", &BoundNorm::backward);
}

}  // namespace nybble::python
