#include "ir/guesses.h"

namespace nybble {

bool guess_ordinary(Graph& graph, const Dim& is_unusual, const char* complaint) {
  if (is_unusual.known()) return is_unusual == 0;
  if (graph.wrong_guesses().contains(kOrdinarySizesGuess)) return false;
  graph.require(Condition::Kind::Guess, min(is_unusual, 1) * kOrdinarySizesGuess, 0, complaint);
  return true;
}

bool guess_single(Graph& graph, const Dim& size, std::string_view place) {
  const Dim is_single = is_equal(size, 1);
  if (is_single.known()) return is_single == 1;
  const int64_t number = 2 + static_cast<int64_t>((size.hash() ^ std::hash<std::string_view>()(place)) >> 24);
  const bool answer = graph.wrong_guesses().contains(number);
  graph.require(Condition::Kind::Guess, (answer ? 1 - is_single : is_single) * number, 0,
                "whether a size is 1 decides a rank, and keeps changing");
  return answer;
}

}  // namespace nybble
