// A thin C++17 wrapper of decoder.h, whose comments apply.
#pragma once

#include "nybble/decoder.h"
#include "nybble/nybble.hpp"

namespace nybble {
inline namespace wrapper {

struct DecoderOptions : nybble_decoder_options {
  DecoderOptions() : nybble_decoder_options{} { size = sizeof(nybble_decoder_options); }
};
struct GenerationOptions : nybble_generation_options {
  GenerationOptions() : nybble_generation_options{} { size = sizeof(nybble_generation_options); }
};

class Generation {
 public:
  explicit Generation(nybble_decoder* decoder)
      : handle_(detail::own(nybble_generation_destroy, nybble_generation_create, decoder)) {}

  void add(int32_t sequence, const std::vector<int64_t>& prompt, const GenerationOptions& options = {}) {
    check(nybble_generation_add(handle_.get(), sequence, prompt.data(), prompt.size(), &options));
  }
  void remove(int32_t sequence) { nybble_generation_remove(handle_.get(), sequence); }
  // Empty when no sequence goes on.
  std::vector<nybble_token> next(const RunOptions& options = {}) {
    const nybble_token* tokens = nullptr;
    size_t count = 0;
    check(nybble_generation_next(handle_.get(), &options, &tokens, &count));
    return {tokens, tokens + count};
  }

 private:
  detail::Owner<nybble_generation> handle_;
};

class Decoder {
 public:
  explicit Decoder(const std::string& path, const SessionOptions& session = {},
                   const DecoderOptions& options = {})
      : handle_(detail::own(nybble_decoder_destroy, nybble_decoder_create, path.c_str(), &session, &options)),
        all_logits_(options.all_logits) {}

  nybble_decoder* get() const { return handle_.get(); }
  int64_t vocabulary_size() const { return nybble_decoder_vocabulary_size(get()); }
  int64_t max_length() const { return nybble_decoder_max_length(get()); }
  int64_t length(int32_t sequence = 0) const { return nybble_decoder_length(get(), sequence); }
  void rewind(int64_t length, int32_t sequence = 0) { check(nybble_decoder_rewind(get(), sequence, length)); }

  void set_context(const std::vector<Binding>& tensors, const RunOptions& options = {}) {
    const auto named = detail::tensors(tensors);
    check(nybble_decoder_set_context(get(), named.data(), named.size(), &options));
  }

  void step_batch(const std::vector<nybble_feed>& feeds, const RunOptions& options = {}) {
    check(nybble_decoder_step(get(), feeds.data(), feeds.size(), &options));
  }

  std::vector<float> step(const std::vector<int64_t>& tokens, int32_t sequence = 0,
                          const RunOptions& options = {}) {
    std::vector<float> logits(static_cast<size_t>(vocabulary_size()) * (all_logits_ ? tokens.size() : 1));
    step_batch({{sequence, tokens.data(), tokens.size(), nullptr, nullptr, logits.data()}}, options);
    return logits;
  }

  // Calls take(token) for each that it chooses, until that returns false.
  template <class Take>
  void generate(const std::vector<int64_t>& prompt, const GenerationOptions& options, Take take,
                int32_t sequence = 0) {
    Generation generation(get());
    generation.add(sequence, prompt, options);
    for (auto tokens = generation.next(); !tokens.empty() && take(tokens[0].id);) tokens = generation.next();
  }

 private:
  detail::Owner<nybble_decoder> handle_;
  bool all_logits_;
};

}  // namespace wrapper
}  // namespace nybble
