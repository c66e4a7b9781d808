// What a Control node runs.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace nybble {

struct Body {
  Graph graph;
  std::vector<int> slots;  // For each of the graph's inputs, the operand that it stands for.
};

// A branch's operand 0 is a bool that picks the body, whose outputs are the results.
//
// A loop has one body. Operand 0 is the most steps to take, and the body sees the step's number in
// its place. Next come the carried operands, which the body's first outputs replace after each step,
// and then the scanned ones, of which it sees one slice along axis 0. Its other outputs are stacked.
struct Routine {
  enum class Kind { Branch, Loop };
  Kind kind = Kind::Branch;
  std::vector<Body> bodies;  // For a branch: if false, if true.
  int carried = 0;
  int scanned = 0;
  bool stops_early = false;  // The loop goes on only while the first carried value is true.
};

}  // namespace nybble
