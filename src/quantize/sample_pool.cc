#include "quantize/sample_pool.h"

#include <algorithm>

namespace nybble::quantize {
namespace {

constexpr size_t kMostPooled = 512;
constexpr int64_t kMostPooledBytes = 32 << 20;
constexpr size_t kSamplesPerHeldOut = 4;
constexpr size_t kMostHeldOut = 16;

int64_t bytes_in(const Sample& sample) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : sample.feeds) bytes += tensor.byte_size();
  return bytes;
}

}  // namespace

std::vector<Sample> SamplePool::add(Sample sample) {
  Key key;
  for (const auto& [name, tensor] : sample.feeds)
    key.add(digest_of(std::span(tensor.data(), tensor.byte_size())));
  bytes_ += bytes_in(sample);
  ++seen_;
  samples_.emplace(key.digest(), std::move(sample));
  std::vector<Sample> evicted;
  while (samples_.size() > kMostPooled ||
         (bytes_ > kMostPooledBytes && samples_.size() > kSamplesPerHeldOut)) {
    evicted.push_back(std::move(samples_.extract(std::prev(samples_.end())).mapped()));
    bytes_ -= bytes_in(evicted.back());
  }
  return evicted;
}

SamplePool::Split SamplePool::split() && {
  const size_t wanted = std::min({seen_ / kSamplesPerHeldOut, samples_.size() / 2, kMostHeldOut});
  Split split;
  for (auto& [digest, sample] : samples_) {
    const bool is_held_out = split.held_out.size() < wanted && samples_.count(digest) == 1;
    (is_held_out ? split.held_out : split.calibration).push_back(std::move(sample));
  }
  return split;
}

}  // namespace nybble::quantize
