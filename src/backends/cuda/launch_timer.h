#pragma once

#include <span>
#include <vector>

#include "backends/backend.h"
#include "training/cuda/resources.h"

namespace nybble::cuda {

// Times a stream's launches with an event between each two.
class LaunchTimer {
 public:
  LaunchTimer(const Device& device, const Stream& stream) : device_(device), stream_(stream) {}

  // Call it before the first launch, and after each.
  void mark() {
    if (marks_ == events_.size()) events_.push_back(make_event(device_));
    stream_.record(events_[marks_++]);
  }

  void restart() { marks_ = 0; }

  // Once the stream has been waited for.
  LaunchTime time_of(size_t launch) const {
    return {microseconds_between(events_[0], events_[launch]),
            microseconds_between(events_[launch], events_[launch + 1])};
  }

 private:
  const Device& device_;
  const Stream& stream_;
  std::vector<Owned> events_;
  size_t marks_ = 0;
};

// The plan's launches, of which the first is charged with all of `work`.
inline std::vector<Launch> launches_of(const NormPlan& plan, std::string_view prefix, NodeId node,
                                       Work work) {
  std::vector<Launch> launches;
  for (const KernelLaunch& launch : plan)
    launches.push_back({std::string(prefix) + name_of(launch), node, launches.empty() ? work : Work{}});
  return launches;
}

}  // namespace nybble::cuda
