#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "generate/feed.h"
#include "generate/options.h"
#include "ir/guesses.h"
#include "runtime/session.h"

namespace nybble {

class Engine;

// A language model that continues a batch of sequences, with their state kept on the device.
//
// It also keeps what each sequence was fed. Whatever the state cannot undo is replayed from that: a failed
// run, rewinding a recurrent state or a sliding window, and a fork. Any thread may use it.
class Decoder {
 public:
  Decoder(const onnx::Model& model, const DecoderOptions& options);
  // On a backend that the caller made, in place of the one that `options` names.
  Decoder(onnx::Model model, std::shared_ptr<Backend> backend, DecoderOptions options);
  ~Decoder();

  const Program& program() const;
  int64_t batch() const { return options_.batch; }
  int64_t max_length() const { return max_length_; }
  int64_t vocabulary_size() const { return vocabulary_size_; }
  int64_t state_bytes() const;
  int64_t length(int64_t sequence = 0) const;
  std::vector<int64_t> tokens(int64_t sequence = 0) const;  // Without any that came as embeddings.

  // Gives an encoder-decoder the encoder's outputs, and empties the sequence.
  void set_context(const Feeds& given);

  // Appends to each of these sequences, and returns its float32 logits: [1,vocabulary], or
  // [tokens,vocabulary] with `all_logits`. Feeds of one size share a pass over the weights. A failure changes
  // nothing.
  std::map<int64_t, Tensor> step(const std::map<int64_t, Feed>& feeds,
                                 std::vector<ProfiledLaunch>* profile = nullptr);
  // Appends, and leaves the computing to the next call that needs it.
  void append(int64_t sequence, Feed feed);
  // Chooses a token to follow each of these sequences, on the device. It is not appended.
  std::map<int64_t, int64_t> choose(const std::map<int64_t, Draw>& draws);
  // Forgets all but the first `length` tokens.
  void rewind(int64_t length, int64_t sequence = 0);

 private:
  struct Sequence {
    std::vector<Feed> steps;
    int64_t length = 0;
    size_t steps_done = 0;  // Those that the state holds.
    int64_t tokens_done = 0;
  };

  void load(std::shared_ptr<Backend> backend);
  void check_sequence(int64_t sequence) const;
  Feed checked(int64_t sequence, Feed feed) const;
  void reopen_inherited_device();
  // Returns the old one. The sequences are replayed when they are next needed.
  std::unique_ptr<Engine> replace_engine(std::shared_ptr<Backend> backend, GuessNumbers wrong_guesses);
  void undo_steps(int64_t sequence, size_t kept);
  void catch_up(int64_t sequence, std::vector<ProfiledLaunch>* profile);
  // Each result is its own row of the engine's.
  std::map<int64_t, Tensor> run_last_steps(const std::map<int64_t, const Draw*>& wanted,
                                           std::vector<ProfiledLaunch>* profile);
  // The same, on a more general graph if the sizes prove a guess wrong.
  std::map<int64_t, Tensor> finish(const std::map<int64_t, const Draw*>& wanted,
                                   std::vector<ProfiledLaunch>* profile);

  onnx::Model model_;
  DecoderOptions options_;
  Feeds context_;
  std::unique_ptr<Engine> engine_;
  int64_t max_length_ = 0, vocabulary_size_ = 0;

  mutable std::mutex mutex_;
  std::vector<Sequence> sequences_;
};

}  // namespace nybble
