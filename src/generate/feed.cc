#include "generate/feed.h"

namespace nybble {

Feed Feed::part(int64_t first, int64_t count) const {
  auto rows_of = [&](const Tensor& whole) {
    if (whole.shape().empty()) return whole;
    const int64_t width = whole.shape()[1];
    return Tensor(whole.dtype(), {count, width}, whole.data() + first * width * size_of(whole.dtype()),
                  nullptr)
        .clone();
  };
  Feed result{{}, rows_of(embeddings), rows_of(places)};
  if (!tokens.empty()) result.tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
  return result;
}

}  // namespace nybble
