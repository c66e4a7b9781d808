// What kernels are written against: tensors on the device, and a list to add dispatches to.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/vulkan/driver/command_list.h"
#include "base/arithmetic.h"
#include "ir/strided.h"

namespace nybble::vulkan {

// A tensor on the device. An absent one has no buffer.
struct View : Strided {
  DType dtype = DType::F32;
  Range range;

  static View dense(Range range, DType dtype, const Shape& shape) {
    return {Strided::dense(shape), dtype, std::move(range)};
  }
  bool present() const { return range.buffer != nullptr; }
  int64_t size(size_t begin = 0, size_t end = kMaxRank) const;  // The product of these axes.
};

struct RowPrologue;

// A step of the plan, with its tensors found.
struct Task {
  const Op& op;
  std::vector<View> operands;
  View output;
  const RowPrologue* prologue = nullptr;  // If the step also does the one before it.
  const Task* previous = nullptr;         // Of an Append in place, which overwrites none of its operands.
  bool heads_first = false;               // Of an Attention that also does the transposition after it.
};

// Where a Gather reports an index out of range: the index, then a nonzero word.
struct IndexCheck {
  Range report;
  int64_t axis_size = 0;
  const char* complaint = nullptr;
};

class Encoder {
 public:
  // Scratch memory is taken from the start of `scratch`, which is a slot.
  Encoder(const Device& device, std::shared_ptr<Buffer> scratch, bool is_general = false)
      : device_(device), scratch_(std::move(scratch)), is_general_(is_general) {}

  // Then kernels take pipelines that serve any length, to run while the best for this one compile.
  bool is_general() const { return is_general_; }
  // One of the step's candidates, each of which has a `name()`.
  template <class Candidate>
  Candidate choose(std::string problem, const std::vector<Candidate>& candidates, size_t preferred) {
    if (is_general_) return candidates[preferred];
    std::vector<std::string> names;
    for (const Candidate& candidate : candidates) names.push_back(candidate.name());
    const size_t chosen = device_.tuner().choose(problem, names, preferred);
    choice = {std::move(problem), names[chosen], names.size()};
    return candidates[chosen];
  }
  const Capabilities& capabilities() const { return device_.capabilities(); }
  Shader with_subgroups(Shader plain, Shader subgroup) const {
    return capabilities().subgroup_size != 0 ? subgroup : plain;
  }
  // Memory that lasts until the end of the step.
  View scratch(DType dtype, const Shape& shape);
  // The image, or one pixel of scratch if it is empty: a window reads the first pixel for its padding.
  Range nonempty(const View& image);
  // Constants for one dispatch that do not fit its push constants.
  Range table(std::span<const uint32_t> words) const;
  Range index_check(int64_t axis_size);
  // Throws if a buffer is too large for the device to bind.
  void dispatch(Dispatch dispatch);
  // Marks the step's dispatches so far as rearranging operands for those that follow.
  void mark_as_layout() { layout_count = commands.size(); }
  // Tells the other dispatches how long they may take, so that a long one runs in parts.
  void share_out(const Work& work);

  std::vector<Command> commands;
  size_t layout_count = 0;
  int64_t scratch_bytes = 0;
  std::optional<IndexCheck> check;
  Choice choice;

 private:
  const Device& device_;
  std::shared_ptr<Buffer> scratch_;
  bool is_general_;
};

// Encodes commands and runs them at once, as for packing weights.
void run_now(const Device& device, const std::function<void(Encoder&)>& encode);

// The workgroup size of shaders whose threads do not cooperate.
constexpr int64_t kPlainThreads = 128;

// A choice that was tuned at one length also serves those near it.
inline int64_t tuned_size(int64_t size) {
  const int64_t unit = std::max<int64_t>(power_of_two_from(size) / 4, 1);
  return round_up(size, unit);
}

// Why `bytes` cannot be bound, if they cannot.
std::optional<std::string> range_refusal(const Capabilities& capabilities, int64_t bytes);

}  // namespace nybble::vulkan
