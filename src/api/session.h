#pragma once

#include <deque>

#include "api/devices.h"
#include "api/worker.h"
#include "onnx/metadata.h"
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

  // Where the caller's tensors may stay, or null for the host.
  const nybble::Device* device_for_tensors() const;

  nybble::Session session;
  nybble::api::DescribedDevice device;
  std::deque<nybble::api::DescribedTensor> inputs, outputs;
  nybble::onnx::Metadata metadata;
  std::vector<nybble_metadata_entry> custom_metadata;
  nybble_metadata described_metadata;
  mutable nybble::api::Worker worker;  // Last, so that its runs end before the rest goes.
};
