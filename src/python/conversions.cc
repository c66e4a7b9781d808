#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "python/bindings.h"

namespace nybble::python {

onnx::Model model_from(nb::handle source) {
  const bool is_path = nb::isinstance<nb::str>(source);
  const auto bytes =
      is_path ? nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(source.ptr())) : nb::cast<nb::bytes>(source);
  if (!bytes.is_valid()) throw nb::python_error();
  std::string contents(bytes.c_str(), bytes.size());
  const nb::gil_scoped_release release;
  return is_path ? onnx::read_model(contents) : onnx::read_model_bytes(std::move(contents));
}

Tensor tensor_from(const std::string& name, nb::handle native) {
  if (nb::isinstance<Tensor>(native)) return nb::cast<Tensor>(native);
  const auto type_name = nb::cast<std::string>(native[0]);
  const auto dtype = dtype_named(type_name);
  if (!dtype) fail(ErrorKind::InvalidArgument, "input '{}' has the unsupported type {}", name, type_name);
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>(native[1], false);
  return {*dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.data(), nullptr};
}

Feeds feeds_from(const nb::dict& arrays) {
  Feeds feeds;
  for (auto [key, entry] : arrays) {
    const auto name = nb::cast<std::string>(key);
    feeds[name] = tensor_from(name, entry);
  }
  return feeds;
}

nb::tuple array_from(const Tensor& tensor) {
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                               static_cast<uint8_t>(8 * size_of(tensor.dtype())), 1};
  return nb::make_tuple(
      string_from(name_of(tensor.dtype())),
      nb::ndarray<nb::numpy>(kept->mutable_data(), shape.size(), shape.data(), owner, nullptr, bits));
}

nb::str string_from(std::string_view bytes) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

}  // namespace nybble::python
