// nybble's C API: runs ONNX models.
//
// A function that can fail returns a status; nybble_last_error then gives the cause, and a handle
// that it was to make is NULL. Each handle has a destroy function, which accepts NULL. A struct or
// string that a handle returns lasts as long as the handle, and such structs may gain fields at
// their end. What is passed in is not used after the call, a session's warning handler aside.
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
  NYBBLE_PRECISION_FAST = 1,   // Also allows float16, and int8 activations against int4 weights.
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

typedef struct nybble_session_options {
  size_t size;                  // sizeof(nybble_session_options)
  const char* backend;          // NULL or "auto" takes a real GPU if there is one, else the CPU.
  const int32_t* device_index;  // NULL takes the backend's best device.
  const char* variant;          // NULL takes the device's best.
  int32_t threads;              // 0 takes every core that is allowed.
  nybble_precision precision;
  bool strict;  // A node that computes on tensor data may not leave the backend.
  nybble_warning_handler warnings;
  nybble_cancellation cancellation;  // Of the load alone.
} nybble_session_options;

typedef struct nybble_run_options {
  size_t size;  // sizeof(nybble_run_options)
  nybble_cancellation cancellation;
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

// ---- Running. Tensors are in host memory. Those that are dense, and aligned to their element size,
// are used in place; any other is copied.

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
