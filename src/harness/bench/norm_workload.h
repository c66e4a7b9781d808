// Norms whose kernels are called directly, since no model has a backward pass.
#pragma once

#include "harness/bench/model_workload.h"
#include "harness/short_forms.h"

namespace nybble::bench {

// Why the case cannot be timed on this device; empty if it can.
std::string norm_refusal(const harness::NormForm& form, const DeviceInfo& device);
// On a backend without kernels of its own for both directions, the case is a model like any other.
Benchmark norm_benchmark(const harness::CaseDescription& description, const harness::NormForm& form,
                         const ModelOptions& options);

}  // namespace nybble::bench
