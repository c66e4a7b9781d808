// What a decoder remembers between runs, on the device: a slot of each tensor for each sequence.
#pragma once

#include "generate/decoder_graph.h"
#include "runtime/program.h"

namespace nybble {

// The slots [first, first + count).
struct Slots {
  int64_t first = 0, count = 1;
};

class State {
 public:
  // `decoder` names the inputs of the program's graph.
  State(const Program& program, const DecoderGraph& decoder, int64_t batch);

  int64_t bytes() const;
  bool slides() const;
  // Whether a slot that has gone further still holds all that is needed to go on from `position`.
  bool can_resume(int64_t slot, int64_t position) const;
  // Grows, slides and clears as a run of `count` tokens needs, where each slot is at its position.
  void make_room(Slots slots, std::span<const int64_t> positions, int64_t count);
  // Sets its tensors among a run's inputs and destinations.
  void bind(Slots slots, std::vector<Tensor>& inputs, std::vector<Tensor>& destinations);
  // After the run, keeps the new states of the slots that took part in earnest.
  void commit(Slots slots, const std::vector<bool>& is_active);

 private:
  struct Rows {
    size_t input;
    int64_t window;
    Tensor tensor;
  };
  // A run reads one tensor and writes another, so that it can be dropped.
  struct Recurrent {
    size_t input;
    Tensor present, next, gathered;
  };

  void grow(int64_t length);
  void slide(int64_t slot, int64_t position);

  const Device* device_;
  std::unique_ptr<Queue> queue_;
  int64_t batch_;
  int64_t capacity_ = 0;            // Of the caches that do not slide.
  std::vector<int64_t> positions_;  // By slot: where its latest run started, which its windows follow.
  std::vector<Rows> caches_;
  std::vector<Recurrent> states_;
};

}  // namespace nybble
