#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace nybble {

struct SessionOptions : BackendOptions {
  std::string backend = "auto";
  // Makes it an error for a node that computes on tensor data to leave the backend.
  bool strict = false;
  // Told once about each kind of fallback, with its reason.
  std::function<void(const std::string&)> warn;
  // Loads a model with sequences or optionals among its inputs or outputs, which needs Session::run_data.
  bool admits_containers = false;
  // With other sessions. A benchmark needs copies, so that they push each other out of the caches.
  bool shares_weights = true;
};

// Where one node of the model file runs.
struct Placement {
  std::string name;
  std::string op_type;
  std::string backend;
  std::string reason;           // Why it left the chosen backend, or why it needs no kernel; else empty.
  bool folded = false;          // It launches nothing when the model runs.
  std::vector<Placement> body;  // The nodes within a branch or loop that the data decides.
};

}  // namespace nybble
