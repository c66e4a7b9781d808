#pragma once

#include "ir/target.h"

namespace nybble {

// Fuses and simplifies an imported graph, leaving only the operators that backends implement.
void optimize(Graph& graph, const Target& target = {});

// Where tensors that follow from sizes alone are computed.
enum class ShapeWork { WhereBest, OnHost };
// All of that but choose_storage, for a caller with more to rewrite.
void fuse(Graph& graph, const Target& target, ShapeWork shape_work);

}  // namespace nybble
