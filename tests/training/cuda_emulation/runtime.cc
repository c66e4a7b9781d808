// CUDA's runtime on host memory. Work on a stream of one's own runs only when the stream is waited for,
// so that a forgotten wait shows; work on the null stream runs at once.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "cuda_runtime.h"

struct EmulatedGraph {
  std::vector<std::function<void()>> nodes;
};

struct EmulatedStream {
  int device = 0;
  EmulatedGraph pending;
  std::optional<EmulatedGraph> captured;
};

struct EmulatedEvent {
  std::optional<std::chrono::steady_clock::time_point> time;
};

namespace {

struct EmulatedDevice {
  const char* name;
  int capability;
  emulation::Order order;
};

constexpr EmulatedDevice kDevices[] = {
    {"Hopper emulated on the CPU, threads ascending", 90, emulation::Order::Ascending},
    {"Hopper emulated on the CPU, threads descending", 90, emulation::Order::Descending},
    {"Hopper emulated on the CPU, threads shuffled", 90, emulation::Order::Shuffled},
    {"Turing emulated on the CPU, threads shuffled", 75, emulation::Order::Shuffled},
};

thread_local int current_device = 0;
thread_local const EmulatedDevice* current_context = nullptr;
std::atomic<unsigned> chosen_devices = 0;  // A bit for each, on which cudaSetDevice would make a context.
thread_local bool is_capturing = false;

std::mutex mutex;
auto& mappings = *new std::map<void*, std::pair<char*, size_t>>;

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  if (stream == nullptr) {
    work();
    return cudaSuccess;
  }
  if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
  (stream->captured ? *stream->captured : stream->pending).nodes.push_back(std::move(work));
  return cudaSuccess;
}

template <class T>
cudaError_t give(T* place, T value) {
  *place = value;
  return cudaSuccess;
}

template <class T>
cudaError_t destroy(T* object) {
  delete object;
  return cudaSuccess;
}

int get_context(const EmulatedDevice** context) { return give(context, current_context); }

int set_context(const EmulatedDevice* context) {
  if (context != nullptr) current_device = static_cast<int>(context - kDevices);
  return give(&current_context, context);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) unsigned take_chosen_devices() {
  return chosen_devices.exchange(0);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** entry, int, int, void*) {
  if (std::string_view(name) == "cuCtxGetCurrent") return give(entry, reinterpret_cast<void*>(get_context));
  if (std::string_view(name) == "cuCtxSetCurrent") return give(entry, reinterpret_cast<void*>(set_context));
  return cudaErrorInvalidValue;
}

int emulation::capability() { return kDevices[current_device].capability; }

cudaError_t emulation::launch(const cudaLaunchConfig_t& config, std::function<void()> kernel) {
  Grid grid{config.gridDim, config.blockDim};
  if (config.numAttrs > 0 && config.attrs->id != cudaLaunchAttributeProgrammaticStreamSerialization) {
    grid.is_cooperative = config.attrs->id == cudaLaunchAttributeCooperative;
    grid.cluster = grid.is_cooperative ? grid.blocks : config.attrs->val.clusterDim.x;
  }
  if (grid.blocks == 0 || grid.threads == 0 || grid.threads > 1024 || grid.blocks % grid.cluster != 0 ||
      grid.cluster > (grid.is_cooperative  ? kMultiprocessors * kGridBlocks
                      : capability() >= 90 ? 8
                                           : 1)) {
    return cudaErrorInvalidConfiguration;
  }
  const Order order = kDevices[current_device].order;
  return enqueue(config.stream, [=, kernel = std::move(kernel)] { run_grid(grid, order, kernel); });
}

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kWords[] = {"no error",
                                    "invalid argument",
                                    "out of memory",
                                    "invalid device ordinal",
                                    "invalid launch",
                                    "a stream of another device",
                                    "not allowed during capture"};
  return kWords[error];
}

cudaError_t cudaGetDeviceCount(int* count) { return give<int>(count, std::size(kDevices)); }
cudaError_t cudaDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return attribute == cudaDevAttrCooperativeLaunch ? give(value, 1) : cudaErrorInvalidValue;
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, 13000); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= std::ssize(kDevices)) return cudaErrorInvalidDevice;
  chosen_devices |= 1U << device;
  set_context(&kDevices[device]);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto [name, capability, order] = kDevices[device];
  *properties = {"", capability / 10, capability % 10, emulation::kMultiprocessors, 1 << 20};
  std::snprintf(properties->name, sizeof properties->name, "%s", name);
  return cudaSuccess;
}

// Filled with NaN, between two unreadable pages, and as near to the second as 16-byte alignment allows.
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (is_capturing) return cudaErrorStreamCaptureUnsupported;
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = (bytes + page - 1) / page * page;
  auto* start =
      static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
  if (mprotect(start + page, usable, PROT_READ | PROT_WRITE) != 0) {
    munmap(start, usable + 2 * page);
    return cudaErrorMemoryAllocation;
  }
  std::memset(start + page, 0xFF, usable);
  *memory = start + page + (usable - bytes) / 16 * 16;
  const std::scoped_lock lock(mutex);
  mappings[*memory] = {start, usable + 2 * page};
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::scoped_lock lock(mutex);
  const auto mapping = mappings.extract(memory);
  if (mapping.empty()) return cudaErrorInvalidValue;
  munmap(mapping.mapped().first, mapping.mapped().second);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  return give(stream, new EmulatedStream{current_device});
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->captured) return cudaErrorStreamCaptureUnsupported;
  for (const auto& work : std::exchange(stream->pending.nodes, {})) work();
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, new EmulatedEvent); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->time.reset();
  return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->time || !end->time) return cudaErrorInvalidValue;
  return give(milliseconds, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  stream->captured.emplace();
  return give(&is_capturing, true);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  is_capturing = false;
  return give(graph, new EmulatedGraph(*std::exchange(stream->captured, std::nullopt)));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t, size_t* count) {
  return give(count, graph->nodes.size());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, int /*flags*/) {
  return give(executable, new EmulatedGraph(*graph));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return enqueue(stream, [nodes = executable->nodes] {
    for (const auto& work : nodes) work();
  });
}
