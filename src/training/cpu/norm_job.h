// What the forward and backward passes share: sum a slab, settle its coefficients, write its output.
#pragma once

#include "training/cpu/norm.h"
#include "training/cpu/norm_blocking.h"
#include "training/cpu/norm_kernels.h"

namespace nybble::cpu {

struct NormSlab {
  int64_t sample, first_channel, channels;
  int64_t first_statistic;
  NormCoefficients coefficients;
  NormSums sums;
};

class NormJob {
 public:
  NormJob(const NormJob&) = delete;
  NormJob& operator=(const NormJob&) = delete;

  static int64_t workspace_bytes(const NormBlocking& blocking, int threads);
  void run(const NormThreads& threads);

 protected:
  NormJob(const NormProblem& problem, const InstructionSet& set, void* workspace);
  ~NormJob() = default;

  virtual void prepare(const NormSlab& slab) const = 0;  // Sets the coefficients that summing needs.
  virtual void settle(const NormSlab& slab) const = 0;   // Sets the rest, from the sums.

  // The slab's part of a per-channel parameter, or `absent` throughout if that is null.
  void read(const void* parameter, const NormSlab& slab, float absent, float* values) const;
  // Does nothing if the parameter is null.
  void write(const float* values, int64_t first, int64_t count, void* parameter) const;
  int64_t offset_of(int64_t sample, int64_t channel) const;  // In bytes.
  NormSums totals_of(int64_t sample_set) const;              // Room for two sums for each channel.
  // Leaves the sums of the slab's i-th group at position i.
  void add_up_groups(const NormSlab& slab) const;

  // Calls body(group, channel), both counted within the slab.
  template <class Body>
  void for_each_channel(const NormSlab& slab, const Body& body) const {
    const int64_t group = blocking_.group;
    const int64_t channels = slab.channels;
    // Apart, so that it is vectorised.
    for (int64_t c = 0; group == 1 && c < channels; ++c) body(c, c);
    for (int64_t i = 0, first = 0; group > 1 && first < channels; ++i, first += group) {
      for (int64_t c = first; c < first + group; ++c) body(i, c);
    }
  }

  const NormProblem& problem_;
  const InstructionSet& set_;
  const NormBlocking blocking_;
  const NormLoops& loops_;
  const int64_t element_size_;
  NormTile whole_{};                                         // The arrays, and what all tiles have in common.
  void (*sum_)(const NormTile&, const NormSums&) = nullptr;  // Each is skipped if null.
  void (*output_)(const NormTile&) = nullptr;

 private:
  template <class Body>
  void for_each(const NormThreads& threads, int64_t count, const Body& body) const;
  NormSlab slab_at(int64_t task, int64_t sample_in_task, int64_t slot) const;
  NormSums part_sums(int64_t slot) const;
  NormTile tile_of(const NormSlab& slab) const;
  NormTile tile_of(const NormSlab& slab, int64_t part) const;
  void run_task(int64_t task, int thread) const;
  void run_shared(const NormThreads& threads) const;

  std::byte* const totals_;
  std::byte* shares_ = nullptr;
  std::byte* slabs_ = nullptr;
  std::byte* part_sums_ = nullptr;
  bool prefetches_ = false;
};

}  // namespace nybble::cpu
