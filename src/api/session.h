#pragma once

#include <deque>

#include "api/devices.h"
#include "runtime/session.h"

namespace nybble::api {

// Owns what its C description points to, other than the names, which are the model's.
class DescribedTensor {
 public:
  DescribedTensor(const onnx::ValueInfo& value, bool optional);
  DescribedTensor(const DescribedTensor&) = delete;
  DescribedTensor& operator=(const DescribedTensor&) = delete;

  const nybble_tensor_info* info() const { return &info_; }

 private:
  Shape shape_;
  std::vector<const char*> axis_names_;
  nybble_tensor_info info_;
};

}  // namespace nybble::api

struct nybble_session {
  nybble_session(nybble::onnx::Model model, const nybble::SessionOptions& options);

  nybble::Session session;
  nybble::api::DescribedDevice device;
  std::deque<nybble::api::DescribedTensor> inputs, outputs;
};
