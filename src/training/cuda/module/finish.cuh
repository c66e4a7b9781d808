// Small kernels that merge the channels' partial results, always in the same order.
#pragma once

#include "training/cuda/module/passes.cuh"

namespace nybble::cuda {

// A block for each set. With no pieces, it only writes the results of an empty set.
template <class Pass>
__global__ void __launch_bounds__(kMostFinishThreads)
    conclude(const Geometry g, const typename Pass::Call call) {
  const Pass pass{g, call};
  const int set = blockIdx.x;
  const int first_channel = set % g.groups * g.group_channels;
  const int entries = g.group_channels * g.pieces;
  const Channel first = g.group_channels > 0 ? pass.channel(set, first_channel, threadIdx.x == 0) : Channel{};
  await_last_launch();
  let_next_launch_start();  // No sooner, or its blocks would crowd onto the multiprocessors that are free
                            // first.
  typename Pass::Partial total = {};
#pragma unroll 4
  for (int i = threadIdx.x; i < entries; i += blockDim.x) {
    const auto piece = channel_partials(pass)[int64_t{set} * entries + i];
    total = merge(total, pass.weigh(piece, pass.channel(set, first_channel + i / g.pieces, false)));
  }
  total = merge_block(total);
  if (threadIdx.x != 0) return;
  const Summary summary = pass.conclude(set, total, first, true);
  if (entries > 0) set_values<Summary>(pass)[set] = summary;
}

// A block for each channel.
static __global__ void __launch_bounds__(kMostFinishThreads)
    parameter_gradients(const Geometry g, const NormBackward call) {
  const Backward pass{g, call};
  const int channel = blockIdx.x;
  await_last_launch();
  Sums total = {};
#pragma unroll 4
  for (int i = threadIdx.x; i < g.samples * g.pieces; i += blockDim.x) {
    const int sample = i / g.pieces;
    const Sums piece =
        channel_partials(pass)[(sample * call.problem.channels + channel) * g.pieces + i % g.pieces];
    const float inverse_deviation = call.inverse_deviation[sample * g.groups + channel / g.group_channels];
    total = merge(total, {piece.plain, piece.centred * inverse_deviation});
  }
  total = merge_block(total);
  if (threadIdx.x == 0) pass.save(channel, total);
}

}  // namespace nybble::cuda
