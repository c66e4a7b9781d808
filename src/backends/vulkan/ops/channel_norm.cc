#include "backends/vulkan/ops/channel_norm.h"

#include <algorithm>

#include "backends/norm_problem.h"
#include "base/arithmetic.h"
#include "kernels/vulkan/parameters.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kBatch = 4;              // As in channel_parts.glsl.
constexpr int64_t kRegisterRuns = 8;       // Of four floats, for each thread,
constexpr int64_t kMostRegisterRuns = 12;  // or up to this many in the largest workgroup.

int64_t lanes_for(int64_t count, int64_t most) { return std::min(power_of_two_from(count), most); }

int64_t activation_of(const Task& task) { return static_cast<int64_t>(channel_norm_of(task.op)->activation); }

// A software driver runs a workgroup on one core, and gains nothing from a large one.
int64_t most_threads(const Capabilities& capabilities) {
  return capabilities.software ? kPlainThreads : capabilities.threads;
}

bool fits_registers(const NormProblem& problem, const Capabilities& capabilities) {
  return problem.kind == NormKind::Group && problem.layout == NormLayout::ChannelsFirst &&
         problem.elements_per_statistic() <= most_threads(capabilities) * kMostRegisterRuns * 4;
}

void encode_in_registers(const Task& task, const NormProblem& problem, Encoder& encoder) {
  const Capabilities& capabilities = encoder.capabilities();
  const int64_t length = problem.elements_per_statistic();
  const int64_t lanes = lanes_for(ceil_div(length, 4 * kRegisterRuns), most_threads(capabilities));
  const int64_t threads = std::max(lanes, kPlainThreads);
  const auto& [x, scale, bias] = std::tie(task.operands[0], task.operands[1], task.operands[2]);
  encoder.dispatch(
      {{encoder.with_subgroups(Shader::GroupNorm, Shader::GroupNormSubgroup),
        threads,
        {problem.positions % 4 == 0, lanes, static_cast<int64_t>(x.dtype), static_cast<int64_t>(x.dtype),
         ceil_div(length, 4 * lanes), activation_of(task)}},
       ceil_div(problem.statistics(), threads / lanes),
       {problem.statistics(), length, problem.groups, problem.channels / problem.groups, problem.positions,
        inverse_of(problem.positions), scale.present(), bias.present(), problem.epsilon},
       {task.output.range, x.range, scale.range, bias.range}});
}

// The host's side of channel_parts.glsl.
class Parts {
 public:
  Parts(const NormProblem& problem, const Capabilities& capabilities)
      : samples_(problem.kind == NormKind::Group ? problem.batch : 1),
        channels_(problem.channels),
        length_(problem.layout == NormLayout::ChannelsFirst ? problem.positions : 1),
        rows_(problem.elements() / (samples_ * channels_ * length_)),
        threads_(std::min<int64_t>(most_threads(capabilities), 256)) {
    constexpr int64_t kWidest = 16;       // 256 neighbouring bytes.
    constexpr int64_t kMostBatches = 32;  // For each thread, which bounds the error of its running mean.
    const bool across = length_ == 1;
    width_ = across ? lanes_for(ceil_div(channels_, 4), kWidest) : 1;
    columns_ = across ? ceil_div(channels_, 4 * width_) : channels_;
    const int64_t runs = rows_ * ceil_div(length_, 4);
    lanes_ = lanes_for(ceil_div(runs, kBatch), threads_ / width_);
    // Several rounds of the threads that the device holds at once, so that the last is a small share.
    const int64_t threads_wanted = capabilities.cores * (capabilities.software ? 4 * kPlainThreads : 4096);
    const int64_t wanted = ceil_div(threads_wanted, samples_ * columns_ * width_ * lanes_);
    part_runs_ = std::min(ceil_div(runs, wanted * lanes_ * kBatch), kMostBatches) * lanes_ * kBatch;
    count_ = ceil_div(runs, part_runs_);
  }

  int64_t count() const { return count_; }

  Dispatch dispatch(Shader shader, std::vector<Range> buffers) const {
    const int64_t row_runs = ceil_div(length_, 4);
    return {
        {shader, threads_, {(length_ == 1 ? channels_ : length_) % 4 == 0, length_ == 1, width_, lanes_}},
        ceil_div(samples_ * columns_ * count_, threads_ / (width_ * lanes_)),
        {samples_, rows_, channels_, length_, row_runs, inverse_of(row_runs), columns_, count_, part_runs_},
        std::move(buffers)};
  }

 private:
  int64_t samples_, channels_, length_, rows_, threads_;
  int64_t width_, columns_, lanes_, part_runs_, count_;
};

void encode_statistics(const Task& task, const NormProblem& problem, int64_t parts, const Range& moments,
                       const Range& output, Encoder& encoder) {
  const auto* batch = std::get_if<BatchNorm>(&task.op);
  const int64_t group_channels = batch != nullptr ? 1 : problem.channels / problem.groups;
  const int64_t lanes = lanes_for(ceil_div(group_channels * parts, 2), most_threads(encoder.capabilities()));
  const int64_t threads = std::max(lanes, kPlainThreads);
  Dispatch dispatch{
      {Shader::ChannelStatistics,
       threads,
       {lanes, static_cast<int64_t>(batch != nullptr ? batch->mode : BatchNormMode::Training)}},
      ceil_div(problem.statistics(), threads / lanes),
      {problem.statistics(), group_channels, problem.channels, parts, task.operands[1].present(),
       task.operands[2].present(), problem.epsilon, batch != nullptr ? batch->momentum : 0.0F},
      {output, moments}};
  for (const View& operand : std::span(task.operands).subspan(1)) dispatch.buffers.push_back(operand.range);
  dispatch.buffers.resize(6);
  encoder.dispatch(std::move(dispatch));
}

}  // namespace

void encode_channel_norm(const Task& task, Encoder& encoder) {
  const View& x = task.operands[0];
  const Capabilities& capabilities = encoder.capabilities();
  const NormProblem problem = norm_problem(task.op, x.dtype, x.shape);
  if (problem.elements() == 0) return encode_statistics(task, problem, 0, {}, task.output.range, encoder);
  if (fits_registers(problem, capabilities)) return encode_in_registers(task, problem, encoder);

  const Parts parts(problem, capabilities);
  const int64_t channels = (problem.kind == NormKind::Group ? problem.batch : 1) * problem.channels;
  Range moments;
  if (!problem.frozen) {
    moments = encoder.scratch(DType::F32, {channels, parts.count(), 4}).range;
    const Shader shader = encoder.with_subgroups(Shader::ChannelMoments, Shader::ChannelMomentsSubgroup);
    encoder.dispatch(parts.dispatch(shader, {moments, x.range}));
  }
  const Range results =
      normalizes(task.op) ? encoder.scratch(DType::F32, {channels, 4}).range : task.output.range;
  encode_statistics(task, problem, problem.frozen ? 0 : parts.count(), moments, results, encoder);
  if (!normalizes(task.op)) return;
  Dispatch dispatch = parts.dispatch(Shader::ChannelNormalize, {task.output.range, x.range, results});
  dispatch.pipeline.constants.push_back(activation_of(task));
  encoder.dispatch(std::move(dispatch));
}

}  // namespace nybble::vulkan
