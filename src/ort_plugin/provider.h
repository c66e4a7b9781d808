#pragma once

#include "ort_plugin/api.h"
#include "runtime/options.h"

namespace nybble::ort_plugin {

// One device's execution provider, for one of ONNX Runtime's sessions.
class Provider : public OrtEp {
 public:
  Provider(const DeviceInfo& device, const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  bool leaves_body(Ort::ConstGraph body, Ort::ConstNode parent) const;

  Ort::Logger logger_;
  SessionOptions options_;
  std::shared_ptr<Backend> backend_;
  bool has_whole_model_ = false;
};

}  // namespace nybble::ort_plugin
