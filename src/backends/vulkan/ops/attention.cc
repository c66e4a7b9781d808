// Attention: attention.comp for a few queries, and one of the flash shaders for more.
#include <algorithm>
#include <bit>

#include "backends/vulkan/operators.h"
#include "kernels/vulkan/attention/attention_interface.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kMostParts = 64;
constexpr int64_t kFewQueries = 8;

struct FlashTiling {
  enum class Kind { Threads, Matrix, Workgroup, Fragments };
  Kind kind;
  int64_t rows, keys, channels, threads;

  std::string name() const {
    return text("{}:{}x{}x{}/{}",
                std::array{"threads", "matrix", "workgroup", "fragments"}[static_cast<int>(kind)], rows, keys,
                channels, threads);
  }
};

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

  int64_t padded_depth(Kind kind) const {
    if (kind == Kind::Fragments) return round_up(depth_, 32);
    return std::max<int64_t>(
        round_up(depth_, kind == Kind::Matrix ? std::max<int64_t>(matrix().depth_bytes / 2, 8) : 16), 1);
  }
  bool unrolls() const { return capabilities_.profile.unrolls_products; }
  MatrixShape matrix() const { return capabilities_.matrix_for(operand_type_).value_or(MatrixShape()); }

  int64_t shared_bytes(const FlashTiling& tiling) const {
    if (tiling.kind == Kind::Threads)
      return 16 *
             (std::max((tiling.rows + 64) * 9, tiling.rows * 17 + 4 * tiling.channels) + tiling.threads + 1);
    if (tiling.kind == Kind::Fragments)
      return 16 * (tiling.keys * (padded_depth(tiling.kind) / 8 | 4) +
                   tiling.keys / 4 * (tiling.channels / 2 + 6) + 1);
    const int64_t depth_pitch = padded_depth(tiling.kind) / 8 | 1;
    return 16 * (tiling.rows * (depth_pitch + (tiling.keys / 4 | 1) + (tiling.keys / 8 | 1)) +
                 tiling.keys * std::max(depth_pitch, tiling.channels / 8 | 1) + 1);
  }

  // The first is the likely best.
  std::vector<FlashTiling> flash_tilings() const {
    std::vector<FlashTiling> tilings;
    auto add_if_fits = [&](const FlashTiling& tiling) {
      if (shared_bytes(tiling) <= capabilities_.shared_bytes && tiling.threads <= capabilities_.threads)
        tilings.push_back(tiling);
    };
    if (order_ != FragmentOrder::Unknown && depth_ > 0 && depth_ <= 256) {
      const int64_t channels = std::min<int64_t>(round_up(width_, 16), 128);
      for (const auto [rows, keys, threads] : {std::array{64, 64, 128}, {64, 32, 128}, {128, 64, 256}})
        add_if_fits({Kind::Fragments, rows, keys, channels, threads});
    }
    const bool is_stored_so = q_.dtype == operand_type_ && k_.dtype == operand_type_ &&
                              (task_.output.dtype == operand_type_ || task_.output.dtype == DType::F32);
    if (tilings.empty() && is_half(operand_type_) && capabilities_.workgroup_matrices && is_stored_so &&
        has_runs_of(8) && depth_ > 0 && depth_ <= 256) {
      const int64_t channels = std::min<int64_t>(round_up(width_, 32), 128);
      // Blocks of 32 keys take fewer registers, so that a core holds three workgroups in place of two.
      const int64_t groups = q_.size(0, 2) * ceil_div(queries_, 64), cores = capabilities_.cores;
      const bool is_crowded = encoder_.is_general() || (depth_ > 64 ? groups > 2 * cores
                                                                    : 7 * ceil_div(groups, 3 * cores) <
                                                                          5 * ceil_div(groups, 2 * cores));
      for (const auto [rows, keys, threads] : {std::array{64, is_crowded ? 32 : 64, 128},
                                               {128, 64, 256},
                                               {128, 64, 128},
                                               {64, 128, 128},
                                               {64, is_crowded ? 64 : 32, 128},
                                               {128, 32, 128},
                                               {128, 128, 256}})
        tilings.push_back({Kind::Workgroup, rows, keys, channels, threads});
    }
    if (const int64_t side = matrix().rows, lanes = capabilities_.subgroup_size;
        side > 0 && lanes >= side && depth_ > 0) {
      const int64_t unit = std::max({matrix().columns, matrix().depth_bytes / 2, 8 * lanes / side});
      const int64_t channels = round_up(std::min<int64_t>(width_, capabilities_.software ? 16 : 128),
                                        std::max<int64_t>(matrix().columns, 8));
      if (capabilities_.software) add_if_fits({Kind::Matrix, 2 * side, unit, channels, 2 * lanes});
      for (const auto [warps, keys] : {std::array{4, 64}, {4, 32}, {8, 32}, {2, 32}}) {
        if (!capabilities_.software && keys % unit == 0)
          add_if_fits({Kind::Matrix, warps * side, keys, channels, warps * lanes});
      }
    }
    for (const int64_t channels : {128, 64}) {
      for (const int64_t rows : unrolls() ? std::array{32, 64} : std::array{64, 32}) {
        const bool has_registers = 37 + rows * (1 + channels / 64) <= capabilities_.profile.registers;
        if (channels < width_ + 64 &&
            (rows * channels == 32 * 64 || (has_registers && !capabilities_.software)))
          add_if_fits({Kind::Threads, rows, 64, channels, 128});
      }
    }
    return tilings;
  }

  Shader flash_shader(Kind kind) const {
    const bool is_bfloat = operand_type_ == DType::BF16;
    if (kind == Kind::Fragments) return Shader::FlashFragments;
    if (kind == Kind::Workgroup) return is_bfloat ? Shader::FlashBfloatWorkgroup : Shader::FlashWorkgroup;
    if (kind == Kind::Matrix) return is_bfloat ? Shader::FlashBfloatMatrix : Shader::FlashMatrix;
    return encoder_.with_subgroups(Shader::FlashThreads, Shader::FlashThreadsSubgroup);
  }

  void encode_flash() {
    const FlashTiling tiling =
        encoder_.choose(text("Flash {}x{}x{}x{} {} of {}{}", tuned_size(q_.size(0, 2)), tuned_size(queries_),
                             tuned_size(keys_), depth_, name_of(operand_type_), name_of(k_.dtype),
                             op_.right_window == 0 ? " causal" : ""),
                        flash_tilings(), 0);
    const FlashConstants own{
        .TILE_ROWS = tiling.rows,
        .BLOCK_KEYS = tiling.keys,
        .TILE_CHANNELS = tiling.channels,
        .PADDED_DEPTH = padded_depth(tiling.kind),
        .OCTETS = has_runs_of(8),
        .IS_PADDED = padded_depth(tiling.kind) != depth_ || width_ % tiling.channels != 0,
        .FRAGMENT_M = matrix().rows,
        .FRAGMENT_N = matrix().columns,
        .FRAGMENT_K = matrix().depth_bytes / 2,
        .SWAPPED = order_ == FragmentOrder::Swapped,
        .UNROLLS = unrolls()};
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
