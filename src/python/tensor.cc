#include "device/tensors.h"
#include "python/bindings.h"

namespace nybble::python {
namespace {

nb::tuple to_array(const Tensor& self) {
  Tensor copy;
  {
    const nb::gil_scoped_release release;
    copy = on_host(self);
  }
  return array_from(copy);
}

nb::tuple shape_of(const Tensor& self) {
  nb::list sizes;
  for (const int64_t size : self.shape()) sizes.append(size);
  return nb::tuple(sizes);
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("dtype", [](const Tensor& self) { return string_from(name_of(self.dtype())); })
      .def("shape", shape_of)
      .def("is_on_host", [](const Tensor& self) { return !self.buffer(); })
      .def("to_array", to_array);
}

}  // namespace nybble::python
