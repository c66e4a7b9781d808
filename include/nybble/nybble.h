// nybble's C API: runs ONNX models.
//
// A function that can fail returns a status; nybble_last_error then gives the cause, and a handle
// that it was to make is NULL. Each handle has a destroy function, which accepts NULL. A struct or
// string that a handle returns lasts as long as the handle, and such structs may gain fields at
// their end. What is passed in is not used after the call, a session's warning handler and a
// future's callbacks aside.
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C.

#include "nybble/common.h"
#include "nybble/norm.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Devices

typedef int32_t nybble_device_kind;
enum {
  NYBBLE_DEVICE_KIND_CPU = 0,
  NYBBLE_DEVICE_KIND_GPU = 1,
  NYBBLE_DEVICE_KIND_SOFTWARE = 2,  // A GPU driver that runs on the CPU.
};

typedef struct nybble_device_info {
  const char* backend;
  int32_t index;  // Among the backend's devices.
  nybble_device_kind kind;
  const char* name;
  const char* driver;
  const char* const* variants;  // The sets of kernels that run here, best last.
  size_t variant_count;
} nybble_device_info;

typedef struct nybble_device_list nybble_device_list;

// Every device of every backend on this machine.
NYBBLE_API nybble_status nybble_device_list_create(nybble_device_list** list);
NYBBLE_API size_t nybble_device_list_count(const nybble_device_list* list);
// NULL past the end, as from every function that takes an index.
NYBBLE_API const nybble_device_info* nybble_device_list_get(const nybble_device_list* list, size_t index);
NYBBLE_API void nybble_device_list_destroy(nybble_device_list* list);

// ---- Options

typedef int32_t nybble_precision;
enum {
  NYBBLE_PRECISION_EXACT = 0,  // Computes what the file says.
  NYBBLE_PRECISION_FAST = 1,   // Also allows 16-bit floats, and int8 activations against int4 weights.
};

// `requested` is asked on the calling thread when a call starts, and about every 10 ms after that.
// If it answers true, the call fails with NYBBLE_CANCELLED, and its handle stays usable.
typedef struct nybble_cancellation {
  bool (*requested)(void* context);
  void* context;
} nybble_cancellation;

// `report` is told once of each kind of fallback, while the session loads or during any later run.
// It must not use the session.
typedef struct nybble_warning_handler {
  void (*report)(void* context, const char* message);
  void* context;
} nybble_warning_handler;

typedef struct nybble_vulkan_device nybble_vulkan_device;  // See nybble/vulkan.h.

typedef struct nybble_session_options {
  size_t size;                  // sizeof(nybble_session_options)
  const char* backend;          // NULL or "auto" takes the faster of a GPU and the CPU.
  const int32_t* device_index;  // NULL takes the backend's best device.
  const char* variant;          // NULL takes the device's best.
  int32_t threads;              // 0 takes every core that is allowed.
  nybble_precision precision;
  bool strict;  // A node that computes on tensor data may not leave the backend.
  nybble_warning_handler warnings;
  nybble_cancellation cancellation;  // Of the load alone.
  const nybble_vulkan_device*
      vulkan_device;  // The application's own, in place of `device_index` and `variant`.
} nybble_session_options;

typedef struct nybble_run_options {
  size_t size;  // sizeof(nybble_run_options)
  nybble_cancellation cancellation;
  bool on_device;  // The outputs that nybble allocates stay in the memory of the session's device.
  // For nybble_session_run_async: called on nybble's thread once the future is ready. It must not destroy
  // the session.
  void (*done)(void* context);
  void* done_context;
} nybble_run_options;

// ---- Sessions

// A model, compiled for one backend. Any number of threads may use it at once.
typedef struct nybble_session nybble_session;

// The file is mapped: while the session lasts, it may be replaced or removed, but not rewritten.
NYBBLE_API nybble_status nybble_session_create(const char* path, const nybble_session_options* options,
                                               nybble_session** session);
// The model cannot have external data.
NYBBLE_API nybble_status nybble_session_create_from_memory(const void* model, size_t byte_count,
                                                           const nybble_session_options* options,
                                                           nybble_session** session);
NYBBLE_API void nybble_session_destroy(nybble_session* session);

NYBBLE_API const nybble_device_info* nybble_session_device(const nybble_session* session);

// An input or output, as the file declares it.
typedef struct nybble_tensor_info {
  const char* name;
  nybble_dtype dtype;             // All zero if the file gives no type that nybble has.
  int32_t ndim;                   // -1 if the file does not say.
  const int64_t* shape;           // -1 for a size that varies.
  const char* const* axis_names;  // As in "batch", or "".
  bool optional;                  // An input with a stored default. These come after the others.
} nybble_tensor_info;

NYBBLE_API size_t nybble_session_input_count(const nybble_session* session);
NYBBLE_API const nybble_tensor_info* nybble_session_input(const nybble_session* session, size_t index);
NYBBLE_API size_t nybble_session_output_count(const nybble_session* session);
NYBBLE_API const nybble_tensor_info* nybble_session_output(const nybble_session* session, size_t index);

typedef struct nybble_metadata_entry {
  const char* key;
  const char* value;
} nybble_metadata_entry;

// What the file says of itself. A string that it lacks is "".
typedef struct nybble_metadata {
  const char* producer;
  const char* producer_version;
  const char* domain;
  const char* description;
  const char* graph_name;
  int64_t version;
  const nybble_metadata_entry* custom;  // Sorted by key.
  size_t custom_count;
} nybble_metadata;

NYBBLE_API const nybble_metadata* nybble_session_metadata(const nybble_session* session);

typedef struct nybble_named_shape {
  const char* name;
  int32_t ndim;
  const int64_t* shape;
} nybble_named_shape;

// Plans and compiles ahead for inputs of these shapes. An input of one declared shape need not be named.
NYBBLE_API nybble_status nybble_session_prepare(const nybble_session* session,
                                                const nybble_named_shape* shapes, size_t shape_count,
                                                const nybble_run_options* options);

// ---- Device memory

// Memory on a session's device, which every session on that device can use. It may outlast them all.
typedef struct nybble_buffer nybble_buffer;

// Uninitialised. For a session on the CPU it is host memory.
NYBBLE_API nybble_status nybble_buffer_create(const nybble_session* session, size_t byte_count,
                                              nybble_buffer** buffer);
// Describes a dense tensor at the start of the buffer, and points to `shape`. On a GPU its `byte_offset`
// may be set to a multiple of 256, and it takes up its size rounded up to 32 bytes.
NYBBLE_API nybble_tensor nybble_buffer_tensor(const nybble_buffer* buffer, nybble_dtype dtype, int32_t ndim,
                                              const int64_t* shape);
// A run that is using it keeps the memory until it ends.
NYBBLE_API void nybble_buffer_destroy(nybble_buffer* buffer);

// Between two tensors of one type and shape, each on the host or on a device. Returns when it is done.
NYBBLE_API nybble_status nybble_tensor_copy(const nybble_tensor* to, const nybble_tensor* from);

// ---- Running. Tensors are on the host or the session's device. Those on the host that are dense, and
// aligned to their element size, are used in place; any other is copied.

typedef struct nybble_named_tensor {
  const char* name;
  nybble_tensor tensor;
} nybble_named_tensor;

// The results of one run, in the model's order. They are dense, and may outlast the session.
typedef struct nybble_outputs nybble_outputs;

NYBBLE_API nybble_status nybble_session_run(const nybble_session* session, const nybble_named_tensor* inputs,
                                            size_t input_count, const nybble_run_options* options,
                                            nybble_outputs** outputs);
NYBBLE_API size_t nybble_outputs_count(const nybble_outputs* outputs);
NYBBLE_API const nybble_named_tensor* nybble_outputs_get(const nybble_outputs* outputs, size_t index);
NYBBLE_API void nybble_outputs_destroy(nybble_outputs* outputs);

// Fills the caller's tensors with the outputs that they name, and drops the others. Each must have
// its result's type and shape, and overlap no other tensor. A failure leaves their contents undefined.
NYBBLE_API nybble_status nybble_session_run_into(const nybble_session* session,
                                                 const nybble_named_tensor* inputs, size_t input_count,
                                                 const nybble_named_tensor* outputs, size_t output_count,
                                                 const nybble_run_options* options);

// A run that goes on in the background. Those of one session run in the order in which they were started.
typedef struct nybble_future nybble_future;

// Inputs on the host are copied first; those on the device must stay as they are until the future is ready.
// The options' callbacks are called on nybble's thread. Destroying the session cancels its runs.
NYBBLE_API nybble_status nybble_session_run_async(const nybble_session* session,
                                                  const nybble_named_tensor* inputs, size_t input_count,
                                                  const nybble_run_options* options, nybble_future** future);
NYBBLE_API bool nybble_future_ready(const nybble_future* future);
// Returns the run's status, and hands over its outputs, which it can do once.
NYBBLE_API nybble_status nybble_future_wait(nybble_future* future, nybble_outputs** outputs);
// Cancels the run if it has not ended, and waits for that, so that no callback comes afterwards.
NYBBLE_API void nybble_future_destroy(nybble_future* future);

// ---- Placement

typedef struct nybble_node_info {
  const char* name;
  const char* op_type;
  const char* backend;
  const char* reason;  // Why it left the chosen backend, or why it needs no kernel; else "".
  bool folded;         // It launches nothing when the model runs.
} nybble_node_info;

// Where each node of the model runs, in the file's order.
typedef struct nybble_placement nybble_placement;

// Fails until the first run if the graph's form depends on an input.
NYBBLE_API nybble_status nybble_placement_create(const nybble_session* session, nybble_placement** placement);
NYBBLE_API size_t nybble_placement_count(const nybble_placement* placement);
NYBBLE_API const nybble_node_info* nybble_placement_get(const nybble_placement* placement, size_t index);
NYBBLE_API void nybble_placement_destroy(nybble_placement* placement);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
