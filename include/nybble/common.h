// What every part of nybble's C API shares: statuses and tensors. Include nybble/nybble.h.
//
// An options struct starts with its own size, which lets later versions add to it. Zero is the
// default of each other field, and NULL stands for all the defaults:
//
//   nybble_session_options options = {.size = sizeof options, .threads = 4};
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(nybble_EXPORTS)
#define NYBBLE_API __declspec(dllexport)
#elif defined(_WIN32)
#define NYBBLE_API __declspec(dllimport)
#elif defined(__GNUC__)
#define NYBBLE_API __attribute__((visibility("default")))
#else
#define NYBBLE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Later versions may add failures, so compare with NYBBLE_OK.
typedef int32_t nybble_status;
enum {
  NYBBLE_OK = 0,
  NYBBLE_INVALID_ARGUMENT = 1,  // A wrong option, or a tensor's name, type, shape or index values.
  NYBBLE_FILE_NOT_FOUND = 2,
  NYBBLE_IO_ERROR = 3,
  NYBBLE_INVALID_MODEL = 4,
  NYBBLE_UNSUPPORTED = 5,   // Valid, but beyond nybble or, under `strict`, the chosen backend.
  NYBBLE_DEVICE_ERROR = 6,  // No driver, a lost device, or no device memory.
  NYBBLE_OUT_OF_MEMORY = 7,
  NYBBLE_CANCELLED = 8,
  NYBBLE_INTERNAL_ERROR = 9,  // A bug in nybble.
};

// One line on the cause of this thread's latest failure. It lasts until the thread's next one.
NYBBLE_API const char* nybble_last_error(void);
// As in "NYBBLE_INVALID_MODEL".
NYBBLE_API const char* nybble_status_name(nybble_status status);
// Of the library that is loaded, as in "0.1.0".
NYBBLE_API const char* nybble_version(void);

// The three structs below have the layout and numbers of DLPack's DLDataType, DLDevice and DLTensor,
// so memcpy converts either way.

enum {
  NYBBLE_DTYPE_INT = 0,
  NYBBLE_DTYPE_UINT = 1,
  NYBBLE_DTYPE_FLOAT = 2,
  NYBBLE_DTYPE_BFLOAT = 4,
  NYBBLE_DTYPE_BOOL = 6,  // Of 8 bits.
  NYBBLE_DTYPE_FLOAT8_E4M3FN = 10,
  NYBBLE_DTYPE_FLOAT8_E4M3FNUZ = 11,
  NYBBLE_DTYPE_FLOAT8_E5M2 = 12,
  NYBBLE_DTYPE_FLOAT8_E5M2FNUZ = 13,
  NYBBLE_DTYPE_FLOAT8_E8M0FNU = 14,
  NYBBLE_DTYPE_FLOAT4_E2M1FN = 17,
};

typedef struct nybble_dtype {
  uint8_t code;  // A NYBBLE_DTYPE_.
  uint8_t bits;
  uint16_t lanes;  // Always 1.
} nybble_dtype;

enum {
  NYBBLE_DEVICE_CPU = 1,
  NYBBLE_DEVICE_CUDA = 2,
  NYBBLE_DEVICE_CUDA_HOST = 3,  // Pinned memory, which the CPU can read.
  NYBBLE_DEVICE_VULKAN = 7,     // Then a tensor's `data` is a nybble_buffer.
};

// Where a tensor's memory is.
typedef struct nybble_device {
  int32_t type;  // A NYBBLE_DEVICE_.
  int32_t index;
} nybble_device;

// Describes memory and owns none. Elements of 2 or 4 bits are dense and packed, low bits first.
typedef struct nybble_tensor {
  void* data;
  nybble_device device;
  int32_t ndim;
  nybble_dtype dtype;
  const int64_t* shape;
  const int64_t* strides;  // In elements. NULL means dense and row-major.
  uint64_t byte_offset;    // From `data` to the first element.
} nybble_tensor;

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
