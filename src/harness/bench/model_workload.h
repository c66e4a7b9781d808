// Workloads that take the product's normal path: import, passes, placement, backend.
#pragma once

#include <filesystem>

#include "harness/bench/workload.h"
#include "harness/case.h"
#include "runtime/session.h"

namespace nybble::bench {

struct ModelOptions {
  std::shared_ptr<Backend> backend;
  SessionOptions session;
  uint64_t seed = 0;
  int64_t rotation_bytes = 0;
  // The inputs that the user gave, if any. The others are seeded.
  std::function<Feeds(const Session&)> given_inputs;
  std::map<std::string, Shape> shapes;  // For seeded inputs whose sizes vary.
};

// Those that are given, and seeded ones for the rest.
Feeds complete_inputs(Feeds own, const Session& session, const ModelOptions& options);

// A case stands for one layer of a larger network, so its weights rotate with its inputs.
Benchmark case_benchmark(const harness::CaseDescription& description, const ModelOptions& options);
// A whole model keeps one set of weights, as it does in use.
Benchmark model_benchmark(const std::string& name, const onnx::Model& model, const ModelOptions& options);

// Writes FOLDER/ID/model.onnx, and NAME.npy beside it for each input.
// It refuses to replace any of `kept`, and adds its own files to them.
void save_case(const harness::CaseDescription& description, uint64_t seed,
               const std::filesystem::path& folder, std::vector<std::filesystem::path>& kept);

}  // namespace nybble::bench
