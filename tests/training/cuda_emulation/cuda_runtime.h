// Stands in for NVIDIA's header: the part of the language and of the runtime that nybble's module uses.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "threads.h"

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

// Variables, not macros, since the runtime has fields of the same names.
inline const emulation::Position& threadIdx = emulation::place().thread;
inline const emulation::Position& blockIdx = emulation::place().block;
inline const emulation::Position& blockDim = emulation::place().threads;
inline const emulation::Position& gridDim = emulation::place().blocks;

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

using std::min;
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
// As documented, a divisor past 2^126 gives 0. A product with the reciprocal is as inexact as the GPU's.
inline float __fdividef(float a, float b) { return a * (std::abs(b) > 0x1p126F ? 0 : 1 / b); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }

inline void __syncthreads() { emulation::block_barrier(); }
inline float __shfl_sync(unsigned /*all*/, float value, int lane) { return emulation::shuffle(value, lane); }

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidDevice,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle,
  cudaErrorStreamCaptureUnsupported,
};
enum {
  cudaLaunchAttributeIgnore,
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeCooperative,
  cudaDevAttrCooperativeLaunch,
  cudaStreamNonBlocking,
  cudaMemcpyDefault,
  cudaStreamCaptureModeThreadLocal
};

using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = struct EmulatedGraph*;
using cudaGraphExec_t = cudaGraph_t;

struct cudaDeviceProp {
  char name[256];
  int major, minor, multiProcessorCount, l2CacheSize;
};
struct cudaFuncAttributes {
  int ptxVersion;
};
struct cudaLaunchAttribute {
  int id;
  struct {
    struct {
      unsigned x, y, z;
    } clusterDim;
    int cooperative, programmaticStreamSerializationAllowed;
  } val;
};
using dim3 = unsigned;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, int attribute, int device);
cudaError_t cudaDriverGetVersion(int* version);
constexpr int cudaEnableDefault = 0;
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** entry, int version, int flags,
                                             void* found);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t, size_t* count);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, int flags);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);

namespace emulation {
constexpr int kMultiprocessors = 8;
constexpr int kGridBlocks = 2;  // On each, in a cooperative launch.
int capability();               // Of the current device.
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> kernel);
}  // namespace emulation

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  attributes->ptxVersion = emulation::capability();
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveClusters(int* count, Kernel, const cudaLaunchConfig_t* config) {
  *count = emulation::kMultiprocessors / config->attrs->val.clusterDim.x;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, Kernel, int /*threads*/,
                                                          size_t /*bytes*/) {
  *count = emulation::kGridBlocks;
  return cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  return emulation::launch(*config, [=] { kernel(arguments...); });
}
