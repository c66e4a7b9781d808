// The only file that calls CUDA's runtime. It decides nothing: the launches come planned.
#include "training/cuda/module.h"
#include "training/cuda/module/columns.cuh"
#include "training/cuda/module/finish.cuh"
#include "training/cuda/module/grid.cuh"
#include "training/cuda/module/planes.cuh"
#include "training/cuda/module/short.cuh"

namespace nybble::cuda {
namespace {

template <class Pass>
using Entry = void (*)(Geometry, typename Pass::Call);

template <class Pass, class Format>
Entry<Pass> entry_in_format(const KernelLaunch& launch) {
  if (launch.kernel == Kernel::Short) return short_columns<Pass, Format>;
  if (launch.geometry.phase == Phase::Grid) return planes_grid<Pass, Format>;
  if (launch.kernel == Kernel::Planes)
    return launch.geometry.ragged ? planes<Pass, Format, true> : planes<Pass, Format, false>;
  return launch.geometry.packed ? columns<Pass, Format, kPackSize<Format>> : columns<Pass, Format, 1>;
}

template <class Pass>
Entry<Pass> entry_for(const KernelLaunch& launch, DType dtype) {
  if constexpr (Pass::kBackward) {
    if (launch.kernel == Kernel::ParameterGradients) return parameter_gradients;
  }
  if (launch.kernel == Kernel::Conclude) return conclude<Pass>;
  if (dtype == DType::F32) return entry_in_format<Pass, Float32>(launch);
  return dtype == DType::F16 ? entry_in_format<Pass, Float16>(launch)
                             : entry_in_format<Pass, BFloat16>(launch);
}

Failure failure_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// One of the driver's calls on the thread's context, which the runtime lacks. Null if it cannot be had.
template <class Argument>
auto driver_call(const char* name) {
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &entry, cudaEnableDefault, nullptr);
#endif
  return reinterpret_cast<int (*)(Argument)>(entry);
}

// A thread that has chosen no device is said to be on device 0, and cudaSetDevice would make a context
// there. So it is the context that is put back, which may be none.
template <class Action>
Failure on_device(int device, Action action) {
  int previous = 0;
  cudaError_t status = cudaGetDevice(&previous);
  if (status != cudaSuccess) return failure_of(status);
  if (device == 0 && previous == 0) return failure_of(action());

  static const auto get_context = driver_call<void**>("cuCtxGetCurrent");
  static const auto set_context = driver_call<void*>("cuCtxSetCurrent");
  void* context = nullptr;
  if (get_context == nullptr || set_context == nullptr || get_context(&context) != 0)
    return "the driver does not tell the thread's context";
  const bool switches = previous != device || context == nullptr;
  status = switches ? cudaSetDevice(device) : cudaSuccess;
  if (status == cudaSuccess) status = action();
  if (switches) set_context(context);
  return failure_of(status);
}

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }

// No launch needs two.
cudaLaunchAttribute attribute_of(const KernelLaunch& launch) {
  cudaLaunchAttribute attribute = {};
  if (launch.geometry.phase == Phase::Grid) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else if (launch.cluster() > 1) {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(launch.cluster()), 1, 1};
  } else if (launch.starts_early) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  return attribute;
}

cudaLaunchConfig_t config_of(const KernelLaunch& launch, cudaLaunchAttribute& attribute) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(launch.blocks);
  config.blockDim = dim3(launch.threads);
  config.attrs = &attribute;
  config.numAttrs = attribute.id == cudaLaunchAttributeIgnore ? 0 : 1;
  return config;
}

template <class Pass>
Failure launch_pass(int device, void* stream, const KernelLaunch& launch, const typename Pass::Call& call) {
  cudaLaunchAttribute attribute = attribute_of(launch);
  cudaLaunchConfig_t config = config_of(launch, attribute);
  config.stream = as_stream(stream);
  const Entry<Pass> entry = entry_for<Pass>(launch, call.problem.dtype);
  return on_device(device, [&] { return cudaLaunchKernelEx(&config, entry, launch.geometry, call); });
}

class RuntimeModule final : public Module {
 public:
  Failure count_devices(int& count) const override { return failure_of(cudaGetDeviceCount(&count)); }

  Failure describe(int device, DeviceDescription& description) const override {
    cudaDeviceProp properties = {};
    if (const Failure failure = failure_of(cudaGetDeviceProperties(&properties, device))) return failure;
    static_assert(sizeof description.name == sizeof properties.name);
    memcpy(description.name, properties.name, sizeof description.name);
    description.capability = 10 * properties.major + properties.minor;
    description.multiprocessors = properties.multiProcessorCount;
    description.cache_bytes = properties.l2CacheSize;
#ifndef __CUDACC__
    description.emulated = true;
#endif
    return failure_of(cudaDriverGetVersion(&description.driver));
  }

  Failure load_kernels(int device, Residency& residency) const override {
    return on_device(device, [&] {
      const Entry<Forward> largest = planes<Forward, Float32, false>;
      cudaFuncAttributes attributes = {};
      cudaError_t status = cudaFuncGetAttributes(&attributes, largest);
      if (status != cudaSuccess) return status;
      int cooperates = 0;
      status = cudaDeviceGetAttribute(&cooperates, cudaDevAttrCooperativeLaunch, device);
      if (status == cudaSuccess && cooperates != 0) {
        status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
            &residency.grid_blocks, planes_grid<Forward, Float32>, kGridThreads, 0);
      }
      // A new device may be running code that was compiled for an old one.
      for (int size = 2; status == cudaSuccess && attributes.ptxVersion >= 90 && size <= kLargestCluster;
           ++size) {
        KernelLaunch launch{.blocks = size, .threads = most_plane_threads(false, false)};
        launch.geometry.parts = size;
        cudaLaunchAttribute attribute = attribute_of(launch);
        const cudaLaunchConfig_t config = config_of(launch, attribute);
        // A slice of a device may allow fewer blocks than a whole one.
        if (cudaOccupancyMaxActiveClusters(&residency.clusters[size], largest, &config) != cudaSuccess) break;
      }
      return status;
    });
  }

  Failure launch(int device, void* stream, const KernelLaunch& shape,
                 const NormForward& call) const override {
    return launch_pass<Forward>(device, stream, shape, call);
  }

  Failure launch(int device, void* stream, const KernelLaunch& shape,
                 const NormBackward& call) const override {
    return launch_pass<Backward>(device, stream, shape, call);
  }

  Failure allocate(int device, int64_t bytes, void*& memory) const override {
    return on_device(device, [&] { return cudaMalloc(&memory, bytes); });
  }

  Failure create_stream(int device, void*& stream) const override {
    cudaStream_t made = nullptr;
    const Failure failure =
        on_device(device, [&] { return cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking); });
    stream = made;
    return failure;
  }

  Failure create_event(int device, void*& event) const override {
    cudaEvent_t made = nullptr;
    const Failure failure = on_device(device, [&] { return cudaEventCreate(&made); });
    event = made;
    return failure;
  }

  void destroy(int device, Handle kind, void* handle) const override {
    on_device(device, [&] {
      if (kind == Handle::Memory) return cudaFree(handle);
      if (kind == Handle::Stream) return cudaStreamDestroy(as_stream(handle));
      if (kind == Handle::Event) return cudaEventDestroy(as_event(handle));
      return cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(handle));
    });
  }

  Failure copy(int device, void* stream, void* to, const void* from, int64_t bytes) const override {
    return on_device(device,
                     [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)); });
  }

  Failure record(int device, void* stream, void* event) const override {
    return on_device(device, [&] { return cudaEventRecord(as_event(event), as_stream(stream)); });
  }

  Failure synchronize(int device, void* stream) const override {
    return on_device(device, [&] { return cudaStreamSynchronize(as_stream(stream)); });
  }

  Failure elapsed(int device, void* start, void* end, float& milliseconds) const override {
    return on_device(device,
                     [&] { return cudaEventElapsedTime(&milliseconds, as_event(start), as_event(end)); });
  }

  Failure begin_capture(int device, void* stream) const override {
    return on_device(
        device, [&] { return cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeThreadLocal); });
  }

  Failure end_capture(int device, void* stream, void*& graph, int64_t& nodes) const override {
    return on_device(device, [&] {
      cudaGraph_t captured = nullptr;
      cudaError_t status = cudaStreamEndCapture(as_stream(stream), &captured);
      if (status != cudaSuccess) return status;
      size_t count = 0;
      cudaGraphExec_t executable = nullptr;
      status = cudaGraphGetNodes(captured, nullptr, &count);
      if (status == cudaSuccess) status = cudaGraphInstantiateWithFlags(&executable, captured, 0);
      cudaGraphDestroy(captured);
      graph = executable;
      nodes = static_cast<int64_t>(count);
      return status;
    });
  }

  Failure replay(int device, void* stream, void* graph) const override {
    return on_device(device,
                     [&] { return cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)); });
  }
};

}  // namespace
}  // namespace nybble::cuda

extern "C" __attribute__((visibility("default"))) const nybble::cuda::Module* nybble_cuda_module_2() {
  static const nybble::cuda::RuntimeModule instance;
  return &instance;
}
