#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "onnx/model.h"
#include "runtime/options.h"

namespace nybble {

class PositionValues;
class Program;
struct ProfiledLaunch;

struct DecoderOptions : SessionOptions {
  int64_t max_length = 2048;  // Tokens that the cache holds.
  bool all_logits = false;    // After each token of a step, and not only after its last.
};

// A language model that continues one sequence, with its key/value cache kept on the device.
class Decoder {
 public:
  Decoder(const onnx::Model& model, const DecoderOptions& options);
  // On a backend that the caller made, in place of the one that `options` names.
  Decoder(const onnx::Model& model, std::shared_ptr<Backend> backend, const DecoderOptions& options);
  ~Decoder();

  const Program& program() const { return *program_; }
  int64_t max_length() const { return max_length_; }
  int64_t vocabulary_size() const { return vocabulary_size_; }
  int64_t length() const;  // The tokens taken so far.

  // Appends the tokens, and returns float32 logits [1,vocabulary], or [tokens,vocabulary] with
  // `all_logits`. Bad tokens or cancelling change nothing; any other failure empties the sequence.
  // `profile` receives every launch.
  Tensor step(std::span<const int64_t> tokens, std::vector<ProfiledLaunch>* profile = nullptr);
  // Forgets all but the first `length` tokens.
  void rewind(int64_t length);

 private:
  std::vector<Tensor> inputs_for(std::span<const int64_t> tokens, int64_t position) const;

  int64_t max_length_;
  bool all_logits_;
  int64_t vocabulary_size_ = 0;
  std::unique_ptr<const PositionValues> position_values_;  // Null if each step is planned anew.
  std::unique_ptr<const Program> program_;
  std::vector<Tensor> caches_;  // By input.

  mutable std::mutex mutex_;
  int64_t length_ = 0;
};

}  // namespace nybble
