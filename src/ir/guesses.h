// A graph is built for the usual sizes, and notes each such guess as a condition. Inputs that prove one
// wrong get a graph that is built again, with that guess among its `wrong_guesses`.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace nybble {

constexpr int64_t kNoBroadcastGuess = 0;  // It has conditions of its own kind.
constexpr int64_t kOrdinarySizesGuess = 1;

// Whether the graph may take `is_unusual` to be 0, where a slower form would be right for any value. All
// such guesses are given up together. `complaint` says what is unusual.
bool guess_ordinary(Graph& graph, const Dim& is_unusual, const char* complaint);

// Whether `size` is 1, where no form is right for both answers. `place` tells apart the sizes of different
// graphs.
bool guess_single(Graph& graph, const Dim& size, std::string_view place);

}  // namespace nybble
