// Attention: attention.comp for a few queries, and one of the flash shaders for more.
#include <algorithm>
#include <bit>

#include "backends/vulkan/operators.h"
#include "backends/vulkan/ops/flash_tiling.h"
#include "kernels/vulkan/attention/attention_interface.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kMostParts = 64;
constexpr int64_t kFewQueries = 8;

class AttentionEncoding {
 public:
  AttentionEncoding(const Task& task, DType operand_type, FragmentOrder order, Encoder& encoder)
      : task_(task),
        op_(std::get<Attention>(task.op)),
        encoder_(encoder),
        capabilities_(encoder.capabilities()),
        operand_type_(operand_type),
        order_(order),
        q_(task.operands[kAttentionQ]),
        k_(task.operands[kAttentionK]),
        queries_(q_.shape[2]),
        keys_(std::min(k_.shape[2], op_.left_window + 1 + op_.right_window)),
        depth_(q_.shape[3]),
        width_(task.output.shape[3]) {}

  void encode() {
    (queries_ < kFewQueries && !encoder_.is_general()) || k_.shape[2] == 0 ? encode_rows() : encode_flash();
  }

 private:
  using Kind = FlashTiling::Kind;

  // Whether every run of so many elements of q, k, v and the output is whole and aligned.
  bool has_runs_of(int64_t count) const {
    auto is_multiple = [&](int64_t value) { return value % count == 0; };
    return is_multiple(depth_) && is_multiple(width_) &&
           std::ranges::all_of(std::span(task_.operands).first(3), [&](const View& view) {
             return std::ranges::all_of(row_layout(view), is_multiple);
           });
  }

  AttentionConstants constants(DType output_type) const {
    auto key_stride = [&](int slot) {
      return task_.operands[slot].present() ? task_.operands[slot].strides[3] != 0 : -1;
    };
    return {.VECTOR = has_runs_of(4),
            .UNDEFINED = op_.undefined,
            .Q_TYPE = q_.dtype,
            .KV_TYPE = k_.dtype,
            .OUTPUT_TYPE = output_type,
            .LEFT_WINDOW = op_.left_window,
            .RIGHT_WINDOW = op_.right_window,
            .SOFTCAP = op_.softcap,
            .HIDES = !op_.fill,
            .FILL_BITS = op_.fill.value_or(0.0F),
            .BIAS_KEY_STRIDE = key_stride(kAttentionBias),
            .MASK_KEY_STRIDE = key_stride(kAttentionMask),
            .HAS_SPANS = task_.operands[kAttentionSpans].present(),
            .HAS_SINKS = task_.operands[kAttentionSinks].present()};
  }

  void dispatch(PipelineKey pipeline, int64_t groups, int64_t parts, const Range& output) {
    auto layout = [&](int slot) {
      RowLayout words{};
      std::ranges::copy(row_layout(task_.operands[slot]), words.begin());
      return words;
    };
    const View& spans = task_.operands[kAttentionSpans];
    Dispatch whole{std::move(pipeline),
                   groups * parts,
                   AttentionParameters{.q_layout = layout(kAttentionQ),
                                       .k_layout = layout(kAttentionK),
                                       .v_layout = layout(kAttentionV),
                                       .bias_layout = layout(kAttentionBias),
                                       .mask_layout = layout(kAttentionMask),
                                       .first_span = spans.first,
                                       .span_stride = spans.present() ? spans.strides[0] : 0,
                                       .first_sink = task_.operands[kAttentionSinks].first,
                                       .batches = q_.shape[0],
                                       .key_heads = k_.shape[1],
                                       .heads_per_key = q_.shape[1] / k_.shape[1],
                                       .queries = queries_,
                                       .most_keys = k_.shape[2],
                                       .depth = depth_,
                                       .value_depth = width_,
                                       .scale = op_.scale,
                                       .parts = parts},
                   {output}};
    for (const View& operand : task_.operands) whole.buffers.push_back(operand.range);
    encoder_.dispatch(std::move(whole));
  }

  void encode_rows() {
    const int64_t rows = queries_ * q_.shape[1] / k_.shape[1], matrices = k_.size(0, 2);
    const int64_t quads = rows > 4 && matrices * rows >= 16 * capabilities_.cores ? 2 : 1;
    const int64_t value_lanes = std::clamp<int64_t>(power_of_two_from(ceil_div(width_, 4)), 4, 32);
    const int64_t threads =
        std::max<int64_t>(capabilities_.software ? 32 : kPlainThreads, capabilities_.subgroup_size);
    const int64_t groups = matrices * ceil_div(rows, 4 * quads) * ceil_div(width_, 4 * value_lanes);
    // A step of a decoder has a few rows and many keys, which alone would leave most of the device idle.
    const int64_t room = std::min(4 * capabilities_.cores / groups, kMostParts);
    // With room to spare, threads share a key, so that each waits for memory only once.
    int64_t key_lanes = 1;
    while (key_lanes < 8 && depth_ % (32 * key_lanes) == 0 && key_lanes * keys_ <= room * threads)
      key_lanes *= 2;
    const int64_t most_parts = std::min(room, ceil_div(keys_ * key_lanes, threads));
    const int64_t parts = most_parts > 2 ? most_parts : 1;
    const AttentionRowsConstants own{.QUADS = quads,
                                     .VALUE_LANES = value_lanes,
                                     .RUNS = depth_ % 16 == 0 && !capabilities_.software ? 4 : 1,
                                     .SPLIT = parts > 1,
                                     .KEY_LANES = key_lanes};
    const PipelineKey pipeline{encoder_.with_subgroups(Shader::Attention, Shader::AttentionSubgroup), threads,
                               specialize(constants(task_.output.dtype), own)};
    if (parts == 1) return dispatch(pipeline, groups, 1, task_.output.range);

    const int64_t lines = task_.output.size(0, 3), lanes = power_of_two_from(parts);
    const Range results = encoder_.scratch(DType::F32, {lines, parts, 4 + round_up(width_, 4)}).range;
    dispatch(pipeline, groups, parts, results);
    encoder_.dispatch({{encoder_.with_subgroups(Shader::AttentionMerge, Shader::AttentionMergeSubgroup),
                        kPlainThreads,
                        {width_ % 4 == 0, lanes, static_cast<int64_t>(op_.undefined),
                         static_cast<int64_t>(task_.output.dtype)}},
                       ceil_div(lines * ceil_div(width_, 4) * lanes, kPlainThreads),
                       {lines, width_, parts},
                       {task_.output.range, results}});
  }

  FlashProblem flash_problem() const {
    const bool is_stored_so = q_.dtype == operand_type_ && k_.dtype == operand_type_ &&
                              (task_.output.dtype == operand_type_ || task_.output.dtype == DType::F32);
    return {.matrices = q_.size(0, 2),
            .queries = queries_,
            .depth = depth_,
            .width = width_,
            .matrix = capabilities_.matrix_for(operand_type_),
            .has_fragments = order_ != FragmentOrder::Unknown,
            .is_plain = is_half(operand_type_) && is_stored_so && has_runs_of(8),
            .is_causal = op_.right_window == 0,
            .is_general = encoder_.is_general()};
  }

  Shader flash_shader(Kind kind) const {
    const bool is_bfloat = operand_type_ == DType::BF16;
    if (kind == Kind::Fragments) return Shader::FlashFragments;
    if (kind == Kind::Workgroup) return is_bfloat ? Shader::FlashBfloatWorkgroup : Shader::FlashWorkgroup;
    if (kind == Kind::Matrix) return is_bfloat ? Shader::FlashBfloatMatrix : Shader::FlashMatrix;
    return encoder_.with_subgroups(Shader::FlashThreads, Shader::FlashThreadsSubgroup);
  }

  void encode_flash() {
    const FlashProblem problem = flash_problem();
    const MatrixShape matrix = problem.matrix.value_or(MatrixShape());
    const FlashTiling tiling =
        encoder_.choose(text("Flash {}x{}x{}x{} {} of {}{}", tuned_size(q_.size(0, 2)), tuned_size(queries_),
                             tuned_size(keys_), depth_, name_of(operand_type_), name_of(k_.dtype),
                             problem.is_causal ? " causal" : ""),
                        flash_tilings(capabilities_, problem), 0);
    const FlashConstants own{
        .TILE_ROWS = tiling.rows,
        .BLOCK_KEYS = tiling.keys,
        .TILE_CHANNELS = tiling.channels,
        .PADDED_DEPTH = tiling.padded_depth(problem),
        .OCTETS = has_runs_of(8),
        .IS_PADDED = tiling.padded_depth(problem) != depth_ || width_ % tiling.channels != 0,
        .FRAGMENT_M = matrix.rows,
        .FRAGMENT_N = matrix.columns,
        .FRAGMENT_K = matrix.depth_bytes / 2,
        .SWAPPED = order_ == FragmentOrder::Swapped,
        .UNROLLS = capabilities_.profile.unrolls_products,
        .HEADS_FIRST = task_.heads_first};
    dispatch({flash_shader(tiling.kind), tiling.threads, specialize(constants(task_.output.dtype), own)},
             q_.size(0, 2) * ceil_div(queries_, tiling.rows) * ceil_div(width_, tiling.channels), 1,
             task_.output.range);
  }

  const Task& task_;
  const Attention& op_;
  Encoder& encoder_;
  const Capabilities& capabilities_;
  DType operand_type_;
  FragmentOrder order_;
  const View &q_, &k_;
  int64_t queries_, keys_, depth_, width_;  // The keys are those that one query may see.
};

}  // namespace

std::optional<Task> with_transposition(const Task& attention, const Task& copy) {
  const View &result = attention.output, &source = copy.operands[0];
  const Shape &shape = result.shape, &strides = result.strides;
  const Strided transposed{{shape[0], shape[2], shape[1], shape[3]}, {strides[0], strides[2], strides[1], 1}};
  auto is_overwritten = [&](const View& operand) {
    return operand.present() && operand.range.overlaps(copy.output.range);
  };
  if (shape[1] < kFewQueries || attention.operands[kAttentionK].shape[2] == 0 ||
      source.shape != transposed.shape || source.strides != transposed.strides || source.first != 0 ||
      source.range.offset != result.range.offset || std::ranges::any_of(attention.operands, is_overwritten))
    return {};
  Task both = attention;
  both.output.range = copy.output.range;
  both.heads_first = true;
  return both;
}

Kernel prepare_attention(const Preparation& preparation) {
  for (size_t slot = 0; slot < kAttentionOperandCount; ++slot) preparation.keep(slot);
  const DType operand_type = preparation.operand_type();
  const FragmentOrder order =
      operand_type == DType::F16 ? preparation.device.fragment_order() : FragmentOrder::Unknown;
  return [operand_type, order](const Task& task, Encoder& encoder) {
    AttentionEncoding(task, operand_type, order, encoder).encode();
  };
}

}  // namespace nybble::vulkan
