// A thin C++17 wrapper of nybble.h, whose comments apply: handles free themselves, and failures throw.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "nybble/nybble.h"

namespace nybble {
// Keeps these symbols apart from those of the library's own classes.
inline namespace wrapper {

class Error : public std::runtime_error {
 public:
  Error(nybble_status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  nybble_status status() const { return status_; }

 private:
  nybble_status status_;
};

inline void check(nybble_status status) {
  if (status != NYBBLE_OK) throw Error(status, nybble_last_error());
}

// Options with their size set and every default.
struct SessionOptions : nybble_session_options {
  SessionOptions() : nybble_session_options{} { size = sizeof(nybble_session_options); }
};
struct RunOptions : nybble_run_options {
  RunOptions() : nybble_run_options{} { size = sizeof(nybble_run_options); }
};

template <class T>
constexpr nybble_dtype dtype_of() {
  using Plain = std::remove_cv_t<T>;
  static_assert(std::is_arithmetic_v<Plain>, "give other types as a nybble_dtype");
  constexpr uint8_t code = std::is_same_v<Plain, bool>       ? NYBBLE_DTYPE_BOOL
                           : std::is_floating_point_v<Plain> ? NYBBLE_DTYPE_FLOAT
                           : std::is_signed_v<Plain>         ? NYBBLE_DTYPE_INT
                                                             : NYBBLE_DTYPE_UINT;
  return {code, 8 * sizeof(T), 1};
}

// Names a tensor, for use as an input or an output: the caller's dense array in host memory, or any that
// is described, such as a DeviceTensor or an Output.
class Binding {
 public:
  Binding(std::string name, const void* data, nybble_dtype dtype, std::vector<int64_t> shape)
      : name_(std::move(name)),
        tensor_{const_cast<void*>(data),
                {NYBBLE_DEVICE_CPU, 0},
                static_cast<int32_t>(shape.size()),
                dtype,
                nullptr,
                nullptr,
                0},
        shape_(std::move(shape)) {}
  template <class T>
  Binding(std::string name, const T* data, std::vector<int64_t> shape)
      : Binding(std::move(name), data, dtype_of<T>(), std::move(shape)) {}
  Binding(std::string name, const nybble_tensor& tensor)
      : name_(std::move(name)), tensor_(tensor), shape_(tensor.shape, tensor.shape + tensor.ndim) {}

  nybble_named_tensor get() const {
    nybble_named_tensor named{name_.c_str(), tensor_};
    named.tensor.shape = shape_.data();
    return named;
  }

 private:
  std::string name_;
  nybble_tensor tensor_;
  std::vector<int64_t> shape_;
};

// The elements of a tensor on the host or on a device.
template <class T>
std::vector<T> to_vector(const nybble_tensor& tensor) {
  size_t count = 1;
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) count *= static_cast<size_t>(tensor.shape[axis]);
  std::vector<T> values(count);
  const nybble_tensor target{
      values.data(), {NYBBLE_DEVICE_CPU, 0}, tensor.ndim, dtype_of<T>(), tensor.shape, nullptr, 0};
  check(nybble_tensor_copy(&target, &tensor));
  return values;
}

// One result, which lasts as long as its Outputs.
class Output {
 public:
  explicit Output(const nybble_named_tensor& output) : output_(output) {}

  std::string_view name() const { return output_.name; }
  const nybble_tensor& tensor() const { return output_.tensor; }
  std::vector<int64_t> shape() const { return {tensor().shape, tensor().shape + tensor().ndim}; }
  size_t size() const {
    size_t count = 1;
    for (int32_t axis = 0; axis < tensor().ndim; ++axis) count *= static_cast<size_t>(tensor().shape[axis]);
    return count;
  }
  template <class T>
  T* data() const {
    if (tensor().dtype.code != dtype_of<T>().code || tensor().dtype.bits != dtype_of<T>().bits)
      throw Error(NYBBLE_INVALID_ARGUMENT, "output '" + std::string(name()) + "' has another element type");
    if (tensor().device.type != NYBBLE_DEVICE_CPU)
      throw Error(NYBBLE_INVALID_ARGUMENT,
                  "output '" + std::string(name()) + "' is on a device; use to_vector");
    return static_cast<T*>(tensor().data);
  }

 private:
  nybble_named_tensor output_;
};

namespace detail {

template <class Handle>
using Owner = std::unique_ptr<Handle, void (*)(Handle*)>;

// Calls `create(arguments..., &handle)`.
template <class Handle, class Create, class... Arguments>
Owner<Handle> own(void (*destroy)(Handle*), Create create, Arguments... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, destroy};
}

template <class Item, class Handle, class Info>
std::vector<Item> items(const Handle* handle, const Info* (*get)(const Handle*, size_t)) {
  std::vector<Item> all;
  while (const Info* info = get(handle, all.size())) all.emplace_back(*info);
  return all;
}

inline std::vector<nybble_named_tensor> tensors(const std::vector<Binding>& bindings) {
  std::vector<nybble_named_tensor> all;
  all.reserve(bindings.size());
  for (const Binding& binding : bindings) all.push_back(binding.get());
  return all;
}

}  // namespace detail

// Owns a handle and the memory that its items point to.
template <class Handle, class Item>
class List {
 public:
  template <class Info>
  List(detail::Owner<Handle> handle, const Info* (*get)(const Handle*, size_t))
      : handle_(std::move(handle)), items_(detail::items<Item>(handle_.get(), get)) {}

  size_t size() const { return items_.size(); }
  const Item& operator[](size_t index) const { return items_.at(index); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  detail::Owner<Handle> handle_;
  std::vector<Item> items_;
};

using DeviceList = List<nybble_device_list, nybble_device_info>;
using Outputs = List<nybble_outputs, Output>;
using Placement = List<nybble_placement, nybble_node_info>;

inline DeviceList devices() {
  return {detail::own(nybble_device_list_destroy, nybble_device_list_create), nybble_device_list_get};
}

// A tensor in the memory of a session's device.
class DeviceTensor {
 public:
  // Uninitialised.
  DeviceTensor(const nybble_session* session, nybble_dtype dtype, std::vector<int64_t> shape)
      : dtype_(dtype),
        shape_(std::move(shape)),
        buffer_(detail::own(nybble_buffer_destroy, nybble_buffer_create, session, byte_count())) {}

  nybble_tensor tensor() const {
    return nybble_buffer_tensor(buffer_.get(), dtype_, static_cast<int32_t>(shape_.size()), shape_.data());
  }

 private:
  size_t byte_count() const {
    size_t count = (dtype_.bits + 7U) / 8;
    for (const int64_t size : shape_) count *= static_cast<size_t>(size);
    return count;
  }

  nybble_dtype dtype_;
  std::vector<int64_t> shape_;
  detail::Owner<nybble_buffer> buffer_;
};

// Cancels its run if it goes before that has ended.
class Future {
 public:
  explicit Future(detail::Owner<nybble_future> handle) : handle_(std::move(handle)) {}

  bool ready() const { return nybble_future_ready(handle_.get()); }
  Outputs get() {
    return {detail::own(nybble_outputs_destroy, nybble_future_wait, handle_.get()), nybble_outputs_get};
  }

 private:
  detail::Owner<nybble_future> handle_;
};

class Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {})
      : handle_(detail::own(nybble_session_destroy, nybble_session_create, path.c_str(), &options)) {}

  static Session from_memory(const void* model, size_t byte_count, const SessionOptions& options = {}) {
    return Session(
        detail::own(nybble_session_destroy, nybble_session_create_from_memory, model, byte_count, &options));
  }

  nybble_session* get() const { return handle_.get(); }
  const nybble_device_info& device() const { return *nybble_session_device(get()); }
  std::vector<nybble_tensor_info> inputs() const {
    return detail::items<nybble_tensor_info>(get(), nybble_session_input);
  }
  std::vector<nybble_tensor_info> outputs() const {
    return detail::items<nybble_tensor_info>(get(), nybble_session_output);
  }
  const nybble_metadata& metadata() const { return *nybble_session_metadata(get()); }
  Placement placement() const {
    return {detail::own(nybble_placement_destroy, nybble_placement_create, get()), nybble_placement_get};
  }

  void prepare(const std::map<std::string, std::vector<int64_t>>& shapes,
               const RunOptions& options = {}) const {
    std::vector<nybble_named_shape> named;
    for (const auto& [name, shape] : shapes)
      named.push_back({name.c_str(), static_cast<int32_t>(shape.size()), shape.data()});
    check(nybble_session_prepare(get(), named.data(), named.size(), &options));
  }

  template <class T>
  DeviceTensor to_device(const T* data, const std::vector<int64_t>& shape) const {
    DeviceTensor placed(get(), dtype_of<T>(), shape);
    const Binding source("", data, shape);
    const nybble_tensor to = placed.tensor(), from = source.get().tensor;
    check(nybble_tensor_copy(&to, &from));
    return placed;
  }

  Future run_async(const std::vector<Binding>& inputs, const RunOptions& options = {}) const {
    const auto sources = detail::tensors(inputs);
    return Future(detail::own(nybble_future_destroy, nybble_session_run_async, get(), sources.data(),
                              sources.size(), &options));
  }

  Outputs run(const std::vector<Binding>& inputs, const RunOptions& options = {}) const {
    const auto sources = detail::tensors(inputs);
    return {detail::own(nybble_outputs_destroy, nybble_session_run, get(), sources.data(), sources.size(),
                        &options),
            nybble_outputs_get};
  }

  void run_into(const std::vector<Binding>& inputs, const std::vector<Binding>& outputs,
                const RunOptions& options = {}) const {
    const auto sources = detail::tensors(inputs);
    const auto targets = detail::tensors(outputs);
    check(nybble_session_run_into(get(), sources.data(), sources.size(), targets.data(), targets.size(),
                                  &options));
  }

 private:
  explicit Session(detail::Owner<nybble_session> handle) : handle_(std::move(handle)) {}

  detail::Owner<nybble_session> handle_;
};

}  // namespace wrapper
}  // namespace nybble
