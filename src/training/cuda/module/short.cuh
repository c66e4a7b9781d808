// A BatchNorm of a few rows, whose time is that of one thread's instructions. So a thread has the least
// to do: one channel, in every `team`th row.
#pragma once

#include "training/cuda/module/held.cuh"

namespace nybble::cuda {

template <class Pass, class Format>
__global__ void __launch_bounds__(kShortThreads, 1)
    short_columns(const Geometry g, const typename Pass::Call call) {
  const Pass pass{g, call};
  const unsigned wanted = blockIdx.x * whole_teams(kShortThreads, g.team) + whole_teams(threadIdx.x, g.team);
  const bool exists = wanted < static_cast<unsigned>(g.groups);
  const int set = exists ? wanted : 0;
  const int member = team_member(g.team);
  const bool writes = exists && member == 0;

  Held<Pass, Format, 1, kHeldPacks> held;
  held.locate(member * g.row_stride + set, g.team * g.row_stride,
              exists ? whole_teams(g.rows - member + g.team - 1, g.team) : 0);
  held.load(pass);
  Channel channels[1] = {pass.channel(set, set, writes)};
  typename Pass::Partial own[1] = {};
  held.add_to(pass, channels, own);
  const Summary summary = pass.conclude(set, merge_lanes(own[0], g.team), channels[0], writes);
  channels[0] = Pass::complete(channels[0], summary);
  if (pass.output() != nullptr) held.write(pass, channels);
}

}  // namespace nybble::cuda
