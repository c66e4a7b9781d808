// nybble's C API for language models. The conventions are those of nybble.h.
#pragma once

// NOLINTBEGIN(modernize-use-using): this is C.

#include "nybble/nybble.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nybble_decoder_options {
  size_t size;         // sizeof(nybble_decoder_options)
  int64_t max_length;  // Of a sequence. 0 takes 2,048, or all the model's positions if they are fewer.
  int32_t batch;       // The sequences that it holds, which are numbered from 0. 0 takes 1.
  // Float32, float16 or int8. All zero takes the file's type, or float16 for a float32 file under fast.
  nybble_dtype cache_type;
  bool all_logits;  // A step gives the logits after each of its tokens, and not only after the last.
} nybble_decoder_options;

// A language model with the state of its sequences on the device. Calls from several threads take turns.
typedef struct nybble_decoder nybble_decoder;

NYBBLE_API nybble_status nybble_decoder_create(const char* path,
                                               const nybble_session_options* session_options,
                                               const nybble_decoder_options* options,
                                               nybble_decoder** decoder);
NYBBLE_API void nybble_decoder_destroy(nybble_decoder* decoder);

NYBBLE_API int64_t nybble_decoder_vocabulary_size(const nybble_decoder* decoder);
NYBBLE_API int64_t nybble_decoder_max_length(const nybble_decoder* decoder);
// -1 if there is no such sequence.
NYBBLE_API int64_t nybble_decoder_length(const nybble_decoder* decoder, int32_t sequence);
// Forgets all but the first `length` tokens.
NYBBLE_API nybble_status nybble_decoder_rewind(nybble_decoder* decoder, int32_t sequence, int64_t length);
// Gives an encoder-decoder the encoder's outputs, and empties its sequence.
NYBBLE_API nybble_status nybble_decoder_set_context(nybble_decoder* decoder,
                                                    const nybble_named_tensor* tensors, size_t tensor_count,
                                                    const nybble_run_options* options);

// What a step appends to one sequence.
typedef struct nybble_feed {
  int32_t sequence;
  const int64_t* tokens;
  size_t token_count;
  const nybble_tensor*
      embeddings;  // [tokens,width] on the host, for a model that takes them in place of tokens.
  const nybble_tensor* positions;  // Optional [tokens,3] on the host, for a vision-language model.
  // Unless NULL, it receives a float for each token of the vocabulary; with `all_logits`, for each token fed.
  float* logits;
} nybble_feed;

// Feeds of one size share a pass over the weights. A failure changes no sequence.
NYBBLE_API nybble_status nybble_decoder_step(nybble_decoder* decoder, const nybble_feed* feeds,
                                             size_t feed_count, const nybble_run_options* options);

// All zeros take the likeliest token until the sequence is full.
typedef struct nybble_generation_options {
  size_t size;         // sizeof(nybble_generation_options)
  int64_t max_tokens;  // 0 sets no limit.
  float temperature;   // 0 takes the likeliest token.
  int32_t top_k;       // 0 keeps all.
  float top_p;         // 0 keeps all.
  float min_p;
  float repetition_penalty;  // 0 is none.
  const int64_t* stop;       // Such a token ends the generation, and is neither given nor kept.
  size_t stop_count;
  uint64_t seed;
} nybble_generation_options;

typedef struct nybble_token {
  int32_t sequence;
  int64_t id;
} nybble_token;

// Continues sequences of a decoder, which share each step. It may outlast the decoder's handle. One thread
// uses it at a time.
typedef struct nybble_generation nybble_generation;

NYBBLE_API nybble_status nybble_generation_create(nybble_decoder* decoder, nybble_generation** generation);
NYBBLE_API void nybble_generation_destroy(nybble_generation* generation);
// Appends the prompt to a sequence, which joins from the next token on.
NYBBLE_API nybble_status nybble_generation_add(nybble_generation* generation, int32_t sequence,
                                               const int64_t* prompt, size_t prompt_count,
                                               const nybble_generation_options* options);
NYBBLE_API void nybble_generation_remove(nybble_generation* generation, int32_t sequence);
// Chooses and appends the next token of each sequence that goes on. `count` is 0 when none does. The tokens
// last until the next call.
NYBBLE_API nybble_status nybble_generation_next(nybble_generation* generation,
                                                const nybble_run_options* options,
                                                const nybble_token** tokens, size_t* count);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
