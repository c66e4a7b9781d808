#pragma once

#include "ort_plugin/api.h"
#include "ort_plugin/device_memory.h"
#include "runtime/session.h"

namespace nybble::ort_plugin {

// A group of nodes, which ONNX Runtime runs as one. Any number of threads may run it at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(Ort::ConstGraph graph, Ort::ConstNode node, std::shared_ptr<Backend> backend,
            SessionOptions options);

 private:
  using Data = std::map<std::string, onnx::Datum>;

  void run(Ort::KernelContext context);
  const Session& session_for(const Data& data);

  std::shared_ptr<Backend> backend_;
  SessionOptions options_;
  Session session_;
  std::map<std::string, size_t> input_positions_;  // Among the fused node's.
  std::vector<DeviceMemory::Flag> fetched_;        // By output: whether the host took the last run's.

  std::mutex mutex_;
  std::optional<Session> shapeless_session_;
};

}  // namespace nybble::ort_plugin
