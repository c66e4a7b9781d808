#include "nybble/decoder.h"

#include "api/boundary.h"
#include "api/options.h"
#include "api/tensors.h"
#include "generate/generation.h"

using namespace nybble;

struct nybble_decoder {
  std::shared_ptr<Decoder> decoder;
};

struct nybble_generation {
  std::shared_ptr<Decoder> decoder;
  Generation generation;
  std::vector<nybble_token> tokens;
};

namespace {

template <class T>
std::span<const T> given_array(const T* items, size_t count, const char* name) {
  return {count > 0 ? api::required(items, name) : items, count};
}

std::vector<int64_t> given_tokens(const int64_t* tokens, size_t count, const char* name) {
  const std::span all = given_array(tokens, count, name);
  return {all.begin(), all.end()};
}

Tensor optional_tensor(const nybble_tensor* tensor, const char* label) {
  return tensor == nullptr ? Tensor() : api::read_tensor(api::host_view_of(*tensor, label));
}

DecoderOptions decoder_options_from(const nybble_session_options& session,
                                    const nybble_decoder_options& given) {
  DecoderOptions options{api::session_options_from(session)};
  if (given.max_length != 0) options.max_length = given.max_length;
  if (given.batch != 0) options.batch = given.batch;
  options.all_logits = given.all_logits;
  if (given.cache_type.bits == 0) return options;
  options.cache_type = api::dtype_from(given.cache_type);
  if (!options.cache_type) fail(ErrorKind::InvalidArgument, "cache_type must be float32, float16 or int8");
  return options;
}

}  // namespace

nybble_status nybble_decoder_create(const char* path, const nybble_session_options* session_options,
                                    const nybble_decoder_options* options, nybble_decoder** decoder) {
  return api::create(decoder, [&] {
    const nybble_session_options session = api::read_options(session_options);
    const CancelScope scope = api::watch(session.cancellation);
    return std::make_unique<nybble_decoder>(
        std::make_shared<Decoder>(onnx::read_model(api::required(path, "path")),
                                  decoder_options_from(session, api::read_options(options))));
  });
}

void nybble_decoder_destroy(nybble_decoder* decoder) { delete decoder; }

int64_t nybble_decoder_vocabulary_size(const nybble_decoder* decoder) {
  return decoder == nullptr ? 0 : decoder->decoder->vocabulary_size();
}

int64_t nybble_decoder_max_length(const nybble_decoder* decoder) {
  return decoder == nullptr ? 0 : decoder->decoder->max_length();
}

int64_t nybble_decoder_length(const nybble_decoder* decoder, int32_t sequence) {
  return decoder == nullptr || sequence < 0 || sequence >= decoder->decoder->batch()
             ? -1
             : decoder->decoder->length(sequence);
}

nybble_status nybble_decoder_rewind(nybble_decoder* decoder, int32_t sequence, int64_t length) {
  return api::guarded([&] { api::required(decoder, "decoder")->decoder->rewind(length, sequence); });
}

nybble_status nybble_decoder_set_context(nybble_decoder* decoder, const nybble_named_tensor* tensors,
                                         size_t tensor_count, const nybble_run_options* options) {
  return api::guarded([&] {
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    Feeds feeds;
    for (const auto& [name, tensor] : given_array(tensors, tensor_count, "tensors"))
      feeds[name] = api::read_tensor(api::view_of(tensor, text("input '{}'", api::required(name, "a name"))));
    api::required(decoder, "decoder")->decoder->set_context(feeds);
  });
}

nybble_status nybble_decoder_step(nybble_decoder* decoder, const nybble_feed* feeds, size_t feed_count,
                                  const nybble_run_options* options) {
  return api::guarded([&] {
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    std::map<int64_t, Feed> steps;
    for (const nybble_feed& feed : given_array(feeds, feed_count, "feeds")) {
      if (steps.contains(feed.sequence))
        fail(ErrorKind::InvalidArgument, "sequence {} is fed twice", feed.sequence);
      steps[feed.sequence] = {given_tokens(feed.tokens, feed.token_count, "tokens"),
                              optional_tensor(feed.embeddings, "the embeddings"),
                              optional_tensor(feed.positions, "the positions")};
    }
    const std::map<int64_t, Tensor> logits = api::required(decoder, "decoder")->decoder->step(steps);
    for (const nybble_feed& feed : std::span(feeds, feed_count)) {
      const Tensor& own = logits.at(feed.sequence);
      if (feed.logits != nullptr) std::copy_n(own.data<float>(), own.size(), feed.logits);
    }
  });
}

nybble_status nybble_generation_create(nybble_decoder* decoder, nybble_generation** generation) {
  return api::create(generation, [&] {
    const std::shared_ptr<Decoder>& shared = api::required(decoder, "decoder")->decoder;
    return std::make_unique<nybble_generation>(shared, Generation(*shared));
  });
}

void nybble_generation_destroy(nybble_generation* generation) { delete generation; }

nybble_status nybble_generation_add(nybble_generation* generation, int32_t sequence, const int64_t* prompt,
                                    size_t prompt_count, const nybble_generation_options* options) {
  return api::guarded([&] {
    const nybble_generation_options given = api::read_options(options);
    api::required(generation, "generation")
        ->generation.add(sequence, given_tokens(prompt, prompt_count, "prompt"),
                         {.max_tokens = given.max_tokens == 0 ? INT64_MAX : given.max_tokens,
                          .temperature = given.temperature,
                          .top_k = given.top_k,
                          .top_p = given.top_p == 0 ? 1 : given.top_p,
                          .min_p = given.min_p,
                          .repetition_penalty = given.repetition_penalty == 0 ? 1 : given.repetition_penalty,
                          .stop = given_tokens(given.stop, given.stop_count, "stop"),
                          .seed = given.seed});
  });
}

void nybble_generation_remove(nybble_generation* generation, int32_t sequence) {
  if (generation != nullptr) generation->generation.remove(sequence);
}

nybble_status nybble_generation_next(nybble_generation* generation, const nybble_run_options* options,
                                     const nybble_token** tokens, size_t* count) {
  return api::guarded([&] {
    *api::required(count, "count") = 0;
    *api::required(tokens, "tokens") = nullptr;
    const CancelScope scope = api::watch(api::read_options(options).cancellation);
    api::required(generation, "generation")->tokens.clear();
    for (const auto [sequence, token] : generation->generation.next())
      generation->tokens.push_back({static_cast<int32_t>(sequence), token});
    *tokens = generation->tokens.data();
    *count = generation->tokens.size();
  });
}
