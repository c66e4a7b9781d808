#pragma once

#include <random>

#include "generate/decoder.h"

namespace nybble {

// Continues sequences of a decoder, a token of each at a time. They may join and leave between tokens, and a
// caller cancels by asking for no more. One thread uses it at a time.
class Generation {
 public:
  struct Token {
    int64_t sequence, token;
  };

  explicit Generation(Decoder& decoder) : decoder_(decoder) {}

  // Appends the prompt, which may be empty, to what the sequence holds.
  void add(int64_t sequence, std::vector<int64_t> prompt, const GenerationOptions& options);
  void remove(int64_t sequence) { members_.erase(sequence); }
  bool contains(int64_t sequence) const { return members_.contains(sequence); }
  // The next token of each sequence that goes on, which is also appended to it. One leaves at a stop token,
  // after its `max_tokens`, or at the decoder's `max_length`.
  std::vector<Token> next();

 private:
  struct Member {
    GenerationOptions options;
    std::mt19937_64 random;
    std::vector<uint32_t> penalised;  // Empty without a penalty.

    void note(int64_t token);
    Draw draw() const;
  };

  Decoder& decoder_;
  std::map<int64_t, Member> members_;
};

}  // namespace nybble
