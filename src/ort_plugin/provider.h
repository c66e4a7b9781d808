#pragma once

#include "ort_plugin/api.h"
#include "runtime/options.h"

namespace nybble::ort_plugin {

// One device's execution provider, for one of ONNX Runtime's sessions.
class Provider : public OrtEp {
 public:
  Provider(const DeviceInfo& device, const OrtSessionOptions* options, const OrtLogger* logger);

 private:
  void claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) const;

  Ort::Logger logger_;
  SessionOptions options_;
  std::shared_ptr<Backend> backend_;
};

}  // namespace nybble::ort_plugin
