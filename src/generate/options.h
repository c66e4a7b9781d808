#pragma once

#include "runtime/options.h"

namespace nybble {

constexpr int64_t kUsualLength = 2048;

struct DecoderOptions : SessionOptions {
  // Of a sequence, in tokens. By default it is kUsualLength, or all the model's positions if they are fewer.
  std::optional<int64_t> max_length;
  bool all_logits = false;  // After each token of a step, and not only after its last.
  int64_t batch = 1;        // The sequences that it holds.
  // Float32, float16 or int8. By default it is the file's, or float16 for a float32 file under Fast.
  std::optional<DType> cache_type;
};

// ir/attention_ops.h says how a Sample uses these.
struct GenerationOptions {
  int64_t max_tokens = 256;
  float temperature = 0.8F;  // 0 takes the likeliest token.
  int64_t top_k = 40;        // 0 keeps all.
  float top_p = 0.95F;
  float min_p = 0;
  float repetition_penalty = 1;  // On the tokens that the sequence holds.
  std::vector<int64_t> stop;     // Such a token ends the generation, and is neither given nor kept.
  std::optional<uint64_t> seed;  // Without one, each generation draws its own.
};

}  // namespace nybble
