// Channels first, for sets that are too large for a cluster, and still read once. The blocks all run at the
// same time and take the parts in turn. A part's results need microseconds to reach the others, so it waits
// in shared memory while the block adds up its next one.
//
// A set has no more parts than the grid has blocks, or a block threads.
#pragma once

#include <cooperative_groups.h>

#include "training/cuda/module/exchange.cuh"
#include "training/cuda/module/slot.cuh"

namespace nybble::cuda {

template <class Pass, class Format>
__global__ void __launch_bounds__(kGridThreads, kGridBlocks)
    planes_grid(const Geometry g, const typename Pass::Call call) {
  using Partial = typename Pass::Partial;
  using Own = Slot<Pass, Format, kRoundPacks<Pass>, false>;
  struct Parked {
    typename Own::Packs::Packed packs[kHeldPacks][kGridThreads];
    Channel channels[kGridThreads];
  };
  const Pass pass{g, call};
  Parked& parked = shared_memory<Parked>();
  GlobalPartial<Partial>* partials = set_values<GlobalPartial<Partial>>(pass);
  const unsigned all_parts = g.samples * g.groups * g.parts;
#pragma unroll 1
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < all_parts; i += gridDim.x * blockDim.x)
    partials[i].clear();
  cooperative_groups::this_grid().sync();

#pragma unroll 1
  for (unsigned next = blockIdx.x; next < all_parts + gridDim.x; next += gridDim.x) {
    const bool has_last = next >= gridDim.x;
    const auto [last_set, last_part] = divide(next - gridDim.x, g.parts, g.inverse.parts);
    const bool has_partial = has_last && static_cast<int>(threadIdx.x) < g.parts;
    const GlobalPartial<Partial>& partial = partials[has_partial ? last_set * g.parts + threadIdx.x : 0];
    const auto [set, part] = divide(next, g.parts, g.inverse.parts);
    const unsigned number = part * blockDim.x + threadIdx.x;
    Own slot = {};
    if (next < all_parts) slot.load(pass, set, number, number == 0);
    Partial total = has_partial ? partial.peek() : Partial{};
    const Partial own = merge_block(next < all_parts ? slot.add_up(pass, set, number) : Partial{});
    if (next < all_parts && threadIdx.x == 0) partials[next].send(own);

    slot.packs.swap(parked.packs);
    exchange(slot.channel, parked.channels[threadIdx.x]);
    total = merge_block<1>(has_partial ? partial.await(total) : total);
    if (!has_last) continue;
    const unsigned last_number = last_part * blockDim.x + threadIdx.x;
    const Summary summary = pass.conclude(last_set, total, slot.channel, last_number == 0);
    slot.locate(pass, last_set, last_number);
    if (pass.output() != nullptr) slot.write(pass, summary);
  }
}

}  // namespace nybble::cuda
