#include "training/cpu/norm_job.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/cache_size.h"

namespace nybble::cpu {
namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kWidestVector = 16;
constexpr int64_t kParallelElements = 32 << 10;
constexpr int64_t kSumBytes = 2 * sizeof(double);
constexpr int64_t kSlabBytes = kSumBytes + 5 * sizeof(float);  // For each channel.

int64_t padded(int64_t channels) { return round_up(channels, kWidestVector); }

// The sizes of the workspace's regions, in order.
struct Regions {
  int64_t totals, shares, slabs, part_sums;

  Regions(const NormBlocking& blocking, int threads) {
    const bool shared = blocking.shares_slabs(threads);
    const int64_t width = padded(blocking.slab_channels);
    totals = blocking.sample_sets * padded(blocking.channels) * kSumBytes;
    shares = threads * sizeof(Tasks::Share);
    slabs = (shared ? blocking.tasks() : threads) * width * kSlabBytes;
    part_sums = (shared ? blocking.tasks() * blocking.parts : threads) * width * kSumBytes;
  }
};

int threads_for(const NormBlocking& blocking, int threads) {
  return blocking.samples * blocking.rows * blocking.channels * blocking.length < kParallelElements ? 1
                                                                                                    : threads;
}

NormSums sums_at(std::byte* region, int64_t slot, int64_t channels) {
  double* first = reinterpret_cast<double*>(region) + 2 * slot * padded(channels);
  return {first, first + padded(channels)};
}

void add_part(const NormSums& part, bool is_first, const NormSlab& slab) {
  for (auto sums : {&NormSums::first, &NormSums::second}) {
    for (int64_t c = 0; c < slab.channels; ++c)
      (slab.sums.*sums)[c] = (is_first ? 0 : (slab.sums.*sums)[c]) + (part.*sums)[c];
  }
}

const NormLoops& loops_for(const NormProblem& problem, const NormBlocking& blocking,
                           const NormKernels& kernels) {
  const int type = problem.dtype == DType::F32 ? 0 : problem.dtype == DType::F16 ? 1 : 2;
  return blocking.length == 1 ? kernels.across_channels[type] : kernels.along_length[type];
}

// No more is counted on, since few cores share one last-level cache.
int64_t usable_cache_bytes() {
  constexpr int64_t kMost = 32 << 20;
  static const int64_t bytes = std::min(last_level_cache_bytes().value_or(kMost), kMost);
  return bytes;
}

}  // namespace

NormJob::NormJob(const NormProblem& problem, const InstructionSet& set, void* workspace)
    : problem_(problem),
      set_(set),
      blocking_(problem),
      loops_(loops_for(problem, blocking_, set.norms)),
      element_size_(size_of(problem.dtype)),
      totals_(static_cast<std::byte*>(workspace) + -reinterpret_cast<uintptr_t>(workspace) % kLine) {
  whole_.rows = blocking_.rows;
  whole_.row_stride = blocking_.channels * blocking_.length;
  whole_.length = whole_.channel_stride = blocking_.length;
  whole_.activation = problem.activation;
  whole_.frozen = problem.frozen;
  whole_.streams = problem.elements() * element_size_ >= usable_cache_bytes() &&
                   (blocking_.length == 1 || blocking_.length * element_size_ >= 16 * kLine);
}

int64_t NormJob::workspace_bytes(const NormBlocking& blocking, int threads) {
  const auto total = [&](int count) {
    const Regions regions(blocking, count);
    return kLine + regions.totals + regions.shares + regions.slabs + regions.part_sums;
  };
  int64_t most = 0;
  for (int count = 1; count <= threads_for(blocking, threads); ++count) most = std::max(most, total(count));
  return most;
}

void NormJob::read(const void* parameter, const NormSlab& slab, float absent, float* values) const {
  const DType dtype = problem_.parameter_dtype;
  if (parameter == nullptr) {
    std::fill_n(values, slab.channels, absent);
  } else if (dtype == DType::F32) {
    std::copy_n(static_cast<const float*>(parameter) + slab.first_channel, slab.channels, values);
  } else {
    set_.conversion(dtype, DType::F32)(static_cast<const uint16_t*>(parameter) + slab.first_channel, nullptr,
                                       nullptr, values, slab.channels);
  }
}

void NormJob::write(const float* values, int64_t first, int64_t count, void* parameter) const {
  const DType dtype = problem_.parameter_dtype;
  if (parameter == nullptr) return;
  if (dtype == DType::F32) {
    std::copy_n(values, count, static_cast<float*>(parameter) + first);
  } else {
    set_.conversion(DType::F32, dtype)(values, nullptr, nullptr, static_cast<uint16_t*>(parameter) + first,
                                       count);
  }
}

void NormJob::add_up_groups(const NormSlab& slab) const {
  const int64_t group = blocking_.group;
  if (group == 1) return;
  for (double* sums : {slab.sums.first, slab.sums.second}) {
    for (int64_t i = 0; i < slab.channels / group; ++i)
      sums[i] = std::accumulate(sums + i * group, sums + (i + 1) * group, 0.0);
  }
}

int64_t NormJob::offset_of(int64_t sample, int64_t channel) const {
  return (sample * whole_.rows * whole_.row_stride + channel * blocking_.length) * element_size_;
}

NormSums NormJob::totals_of(int64_t sample_set) const {
  return sums_at(totals_, sample_set, blocking_.channels);
}

NormSums NormJob::part_sums(int64_t slot) const { return sums_at(part_sums_, slot, blocking_.slab_channels); }

NormSlab NormJob::slab_at(int64_t task, int64_t sample_in_task, int64_t slot) const {
  const int64_t sample = task / blocking_.slabs_per_sample * blocking_.task_samples + sample_in_task;
  const int64_t channel = task % blocking_.slabs_per_sample * blocking_.slab_channels;
  const int64_t width = padded(blocking_.slab_channels);
  const NormSums sums = sums_at(slabs_ + slot * width * kSlabBytes, 0, width);
  auto* floats = reinterpret_cast<float*>(sums.second + width);
  return {sample,
          channel,
          std::min(blocking_.slab_channels, blocking_.channels - channel),
          (sample * blocking_.channels + channel) / blocking_.group,
          {floats, floats + width, floats + 2 * width, floats + 3 * width, floats + 4 * width},
          sums};
}

NormTile NormJob::tile_of(const NormSlab& slab) const {
  NormTile tile = whole_;
  tile.channels = slab.channels;
  tile.coefficients = slab.coefficients;
  tile.move(offset_of(slab.sample, slab.first_channel));
  return tile;
}

NormTile NormJob::tile_of(const NormSlab& slab, int64_t part) const {
  const int64_t row = part / blocking_.parts_per_row * blocking_.part_rows;
  const int64_t start = part % blocking_.parts_per_row * blocking_.part_length;
  NormTile tile = tile_of(slab);
  tile.rows = std::min(blocking_.part_rows, blocking_.rows - row);
  tile.length = std::min(blocking_.part_length, blocking_.length - start);
  tile.move((row * tile.row_stride + start) * element_size_);
  return tile;
}

template <class Body>
void NormJob::for_each(const NormThreads& threads, int64_t count, const Body& body) const {
  if (threads.count == 1 || count == 1) {
    for (int64_t task = 0; task < count; ++task) body(task, 0);
    return;
  }
  const std::span shares(reinterpret_cast<Tasks::Share*>(shares_), threads.count);
  for (int i = 0; i < threads.count; ++i)
    new (&shares[i]) Tasks::Share{count * i / threads.count, count * (i + 1) / threads.count};
  auto work = [&](int thread) {
    Tasks tasks(shares, thread);
    while (const auto task = tasks.next()) body(*task, thread);
  };
  threads.run(
      threads.context, threads.count,
      [](void* self, int thread) { (*static_cast<decltype(work)*>(self))(thread); }, &work);
}

void NormJob::run_task(int64_t task, int thread) const {
  const int64_t first_sample = task / blocking_.slabs_per_sample * blocking_.task_samples;
  const int64_t samples = std::min(blocking_.task_samples, blocking_.samples - first_sample);
  for (int64_t i = 0; i < samples; ++i) {
    const NormSlab slab = slab_at(task, i, thread);
    NormTile tile = tile_of(slab);
    prepare(slab);
    if (sum_ != nullptr && blocking_.parts == 1) sum_(tile, slab.sums);
    for (int64_t part = 0; sum_ != nullptr && blocking_.parts > 1 && part < blocking_.parts; ++part) {
      sum_(tile_of(slab, part), part_sums(thread));
      add_part(part_sums(thread), part == 0, slab);
    }
    settle(slab);
    if (prefetches_) {
      const NormSlab next = i + 1 < samples ? slab_at(task, i + 1, 0) : slab_at(task + 1, 0, 0);
      tile.ahead = offset_of(next.sample, next.first_channel) - offset_of(slab.sample, slab.first_channel);
    }
    if (output_ != nullptr) output_(tile);
  }
}

void NormJob::run_shared(const NormThreads& threads) const {
  const int64_t parts = blocking_.parts;
  const int64_t slabs = blocking_.tasks();
  const auto slab = [&](int64_t task) { return slab_at(task, 0, task); };
  for (int64_t task = 0; task < slabs; ++task) prepare(slab(task));
  if (sum_ != nullptr) {
    for_each(threads, slabs * parts,
             [&](int64_t i, int) { sum_(tile_of(slab(i / parts), i % parts), part_sums(i)); });
  }
  for_each(threads, slabs, [&](int64_t task, int) {
    for (int64_t part = 0; sum_ != nullptr && part < parts; ++part)
      add_part(part_sums(task * parts + part), part == 0, slab(task));
    settle(slab(task));
  });
  if (output_ != nullptr)
    for_each(threads, slabs * parts, [&](int64_t i, int) { output_(tile_of(slab(i / parts), i % parts)); });
}

void NormJob::run(const NormThreads& given) {
  NormThreads threads = given;
  threads.count = threads_for(blocking_, given.count);
  const Regions regions(blocking_, threads.count);
  shares_ = totals_ + regions.totals;
  slabs_ = shares_ + regions.shares;
  part_sums_ = slabs_ + regions.slabs;
  whole_.ahead = 32 * kLine;
  // The slab being written and the next must both fit, with their gradients, on every thread.
  prefetches_ = sum_ != nullptr &&
                8 * threads.count * blocking_.slab_elements() * element_size_ <= usable_cache_bytes();
  if (blocking_.shares_slabs(threads.count)) {
    run_shared(threads);
  } else {
    for_each(threads, blocking_.tasks(), [&](int64_t task, int thread) { run_task(task, thread); });
  }
}

}  // namespace nybble::cpu
