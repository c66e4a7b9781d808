#pragma once

#include "ir/graph.h"

namespace nybble {

// Many float32 files are exported from 16-bit checkpoints. This stores in 16 bits each large matrix of a
// product that loses nothing by it, which halves what a decoder's step reads. It comes before `fuse`.
void halve_exact_weights(Graph& graph);

}  // namespace nybble
