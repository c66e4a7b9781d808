// Operators whose work is sequential or depends on the data.
#pragma once

#include "backends/cpu/operator.h"

namespace nybble::cpu {

// Whether Scan, TopK and a combining Scatter take the type.
bool has_typed_loops(DType dtype);

Binder compile_scatter(Compilation& context);
Binder compile_scan(Compilation& context);
Binder compile_top_k(Compilation& context);
Binder compile_host_function(Compilation& context);

}  // namespace nybble::cpu
