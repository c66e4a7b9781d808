// A decoder's program with its state, on one device. It runs slots, and knows nothing of their history.
#pragma once

#include "generate/context.h"
#include "generate/feed.h"
#include "generate/position_values.h"
#include "generate/state.h"

namespace nybble {

// One run's worth for a slot.
struct Turn {
  int64_t position = 0;
  const Feed* feed = nullptr;  // Null if the slot only lies between others, and must stay as it is.
  const Draw* draw = nullptr;  // If any has one, the run gives tokens in place of logits.
};

class Engine {
 public:
  Engine(const onnx::Model& model, std::shared_ptr<Backend> backend, const DecoderOptions& options,
         GuessNumbers wrong_guesses = {});

  std::shared_ptr<Backend> backend() const { return backend_; }
  // Those that were known to be wrong, and this one. Throws it if that cannot help.
  GuessNumbers wrong_guesses_with(const BrokenAssumption& broken) const;
  const Program& program() const { return *program_; }
  const State& state() const { return *state_; }
  int64_t max_length() const { return max_length_; }
  int64_t vocabulary_size() const {
    return *program_->graph().dims(program_->graph().outputs()[kLogitsOutput].node)[2].known();
  }
  const TensorType& token_type() const {
    return program_->graph()[program_->graph().inputs()[kTokensInput]].type;
  }
  int64_t kinds_of_place() const { return kinds_of_place_; }  // 0 unless it is a vision-language model.
  bool shares_runs() const { return shares_runs_; }  // Between sequences, without changing their results.

  void set_context(const Feeds& given);
  // Whether a step gives the same as its tokens one after another, but for what follows from its length.
  bool is_causal();
  bool is_prefix_stable(int64_t part, int64_t count, int64_t position);
  bool takes_one_run(int64_t count) { return chunk_for(count) == count; }

  // The turns are of neighbouring slots and of one size, and if they take several runs there is only one.
  // Returns float32 logits [turns,rows,vocabulary], or int32 tokens [turns].
  Tensor run(int64_t first_slot, std::span<const Turn> turns, std::vector<ProfiledLaunch>* profile);

 private:
  void compile(const onnx::Model& model, const DecoderOptions& options);
  std::vector<Tensor> shapes_for(int64_t count, int64_t length) const;
  void find_max_length(std::optional<int64_t> wanted);
  int64_t chunk_for(int64_t count);
  void set_tokens(std::span<const Turn> turns, int64_t first, int64_t count,
                  std::vector<Tensor>& inputs) const;
  void set_draws(std::span<const Turn> turns, std::vector<Tensor>& inputs) const;

  std::shared_ptr<Backend> backend_;
  GuessNumbers wrong_guesses_;
  bool all_logits_;
  bool shares_runs_ = false;
  int64_t max_length_ = 0, kinds_of_place_ = 0;
  size_t places_input_ = 0, settings_input_ = 0, penalised_input_ = 0;
  std::vector<size_t> context_inputs_;
  std::unique_ptr<const PositionValues> values_;  // Null if each step is planned anew.
  std::unique_ptr<const Program> program_;
  std::unique_ptr<State> state_;
  std::optional<Context> context_;
  std::vector<Tensor> context_tensors_;
  std::optional<bool> is_causal_;
};

}  // namespace nybble
