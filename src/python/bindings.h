// The private module nybble._native. The public API is in python/nybble.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>

#include "base/cancel.h"
#include "onnx/model.h"
#include "runtime/session.h"

namespace nybble::python {

namespace nb = nanobind;

// Another thread sets it to cancel a call.
struct StopFlag {
  std::atomic<bool> is_set = false;
};

// Releases the GIL for a long call, during which Python's signal handlers still run. If one raises, as
// Ctrl-C's does, the call is cancelled and ends with that exception. A lock that such a call may hold
// must not be waited for with the GIL.
class WithoutGil {
 public:
  explicit WithoutGil(StopFlag* stop = nullptr);

 private:
  nb::gil_scoped_release release_;
  CancelScope scope_;
};

// A path as str, or the model itself as bytes. Releases the GIL while it reads.
onnx::Model model_from(nb::handle source);
// Borrows the array in what nybble._arrays.to_native returns, or in each entry of a dict of such. A bound
// Tensor is taken as it is.
Tensor tensor_from(const std::string& name, nb::handle native);
Feeds feeds_from(const nb::dict& arrays);
// What nybble._arrays.from_native takes. The array shares the tensor's memory.
nb::tuple array_from(const Tensor& tensor);
// The outputs, with the types and sizes that follow from the inputs'. `sizes` fixes named ones.
std::vector<onnx::ValueInfo> infer_outputs(const onnx::Model& model,
                                           const std::map<std::string, int64_t>& sizes);
nb::dict dict_from(const DeviceInfo& device);
nb::list list_from(const std::vector<Placement>& placement);
// Names in a model need not be valid UTF-8.
nb::str string_from(std::string_view bytes);

void bind_decoder(nb::module_& module);
void bind_norm(nb::module_& module);
void bind_ort(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_session(nb::module_& module);
void bind_tensor(nb::module_& module);

}  // namespace nybble::python
