// Decides the types in which floats are stored. Rules in between see only float32.
#pragma once

#include "ir/target.h"

namespace nybble {

// Comes first. Notes on each product the type that the file multiplies in, and widens what it can.
void skip_roundings(Graph& graph);

// Comes last. Stores in 16 bits the tensors that the target would round to them anyway.
void choose_storage(Graph& graph, const Target& target);

}  // namespace nybble
