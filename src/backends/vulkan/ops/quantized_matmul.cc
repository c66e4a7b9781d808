// QuantizedMatMul. The weights stay packed, in the layout that quantized_weights.glsl describes.
#include <algorithm>
#include <cmath>

#include "backends/vulkan/ops/epilogue.h"
#include "backends/vulkan/ops/expression.h"
#include "backends/vulkan/ops/fragments.h"
#include "backends/vulkan/ops/prologue.h"
#include "base/arithmetic.h"
#include "base/exact_narrowing.h"

namespace nybble::vulkan {
namespace {

// Turns [columns, length] into [panel, length, column]. `value(column, position)` gives each element.
template <class T, class Value>
Tensor in_panels(ThreadPool& pool, int64_t columns, int64_t length, int64_t panel_columns, Value value) {
  Tensor panels(DType::U8, {round_up(columns, panel_columns) * length * int64_t{sizeof(T)}});
  std::fill_n(panels.mutable_data(), panels.byte_size(), std::byte{});
  T* const data = panels.mutable_data<T>();
  pool.for_each(columns, [&](int64_t column) {
    T* first = data + column / panel_columns * length * panel_columns + column % panel_columns;
    for (int64_t i = 0; i < length; ++i) first[i * panel_columns] = value(column, i);
  });
  return panels;
}

template <class T>
Tensor group_values_in_panels(ThreadPool& pool, const Tensor& values, int64_t panel_columns) {
  const int64_t groups = values.shape()[1];
  return in_panels<T>(pool, values.shape()[0], groups, panel_columns, [&](int64_t column, int64_t group) {
    return values.data<T>()[column * groups + group];
  });
}

// A device may take a subnormal float16 for zero.
std::optional<Tensor> as_normal_halves(const Tensor& scales) {
  const auto is_too_small = [](float scale) { return scale != 0 && std::abs(scale) < 0x1p-14F; };
  if (std::any_of(scales.data<float>(), scales.data<float>() + scales.size(), is_too_small)) return {};
  return exactly_as(DType::F16, scales);
}

// The texels along x and y of the weights' texture. That of the scales is no larger.
std::array<int64_t, 2> texture_extent(const QuantizedMatMul& op, const Shape& weights) {
  return {round_up(weights[0], kPanelColumns) / 4, weights[1] * op.group_size * std::max(op.bits, 4) / 32};
}

// One word of stored weights from the file's bytes. Values of 2 bits are widened to 4.
template <int kBits>
uint32_t stored_word(const uint8_t* bytes) {
  constexpr int kStoredBits = std::max(kBits, 4);
  uint32_t word = 0;
#pragma GCC unroll 8
  for (int k = 0; k < 32 / kStoredBits; ++k) {
    const uint32_t value = bytes[k * kBits / 8] >> (k * kBits % 8) & ((1 << kBits) - 1);
    word |= value << (k / 2 * kStoredBits + k % 2 * 16);
  }
  return word;
}

template <int kBits>
Tensor weights_in_panels(ThreadPool& pool, const Tensor& weights, int64_t depth, int64_t panel_columns) {
  constexpr int64_t kFileBytes = kBits == 2 ? 2 : 4;  // For each stored word.
  const int64_t column_bytes = weights.shape()[1] * weights.shape()[2];
  return in_panels<uint32_t>(
      pool, weights.shape()[0], ceil_div(depth, 8) * kBits / kFileBytes, panel_columns,
      [&](int64_t column, int64_t word) {
        return stored_word<kBits>(weights.data<uint8_t>() + column * column_bytes + word * kFileBytes);
      });
}

class QuantizedGemm {
 public:
  explicit QuantizedGemm(const Preparation& preparation) : channels_(preparation, 1) {
    const Device& device = preparation.device;
    const auto& op = *preparation.node.as<QuantizedMatMul>();
    preparation.keep(kGemmInput);
    preparation.keep(kGemmResidual);

    const Key key(preparation.key_for({kGemmWeights, kGemmGroupScales, kGemmZeroPoints}), "groups", op.bits);
    stored_ = device.weights().get<Gemm>(key, [&] { return upload_all(preparation); });
    gemm_ = *stored_;
    const bool half = preparation.operand_type() == DType::F16;
    int8_rows_ = (preparation.precision == Precision::Fast || op.allow_int8_input) && op.group_size >= 32 &&
                 device.capabilities().integer_dot && device.capabilities().subgroup_size >= 4;
    if (half && product(preparation.graph.dims(preparation.node.operands[kGemmWeights])) != 0)
      fragment_order_ = device.fragment_order();
    gemm_.operand_type = half ? DType::F16 : DType::F32;
    gemm_.shader = half ? for_storage(Shader::QuantizedTilesMatrix, Shader::TextureTilesMatrix)
                        : for_storage(Shader::QuantizedTiles, Shader::TextureTiles);
  }

  void operator()(const Task& task, Encoder& encoder) const {
    Gemm gemm = gemm_;
    gemm.input = task.operands[kGemmInput];
    gemm.rows = task.output.size() / gemm.columns;
    gemm.depth = gemm.input.shape.back();
    gemm.channels = channels_.range(gemm.columns, encoder);
    const int64_t rows = encoder.is_general() ? kMiddlingRows : gemm.rows;
    if (rows > 2 && fragment_order_ != FragmentOrder::Unknown)
      return encode_fragments(gemm, fragment_order_, task, encoder);
    if (rows <= (gemm.operand_type == DType::F16 ? 4 : 8)) return encode_rows(gemm, task, encoder);
    // Each tile of columns reads the whole input, so with many of them it pays to halve it first.
    if (gemm.operand_type != gemm.input.dtype && gemm.depth % 8 == 0 && rows * gemm.columns >= 1 << 19) {
      gemm.input = encoder.scratch(DType::F16, gemm.input.shape);
      encode_cast(task.operands[kGemmInput], gemm.input, encoder);
      encoder.mark_as_layout();
    }
    encode_gemm(gemm, task, encoder);
  }

 private:
  static std::shared_ptr<Gemm> upload_all(const Preparation& preparation) {
    const auto& op = *preparation.node.as<QuantizedMatMul>();
    const Tensor weights = preparation.constant(kGemmWeights);
    auto gemm = std::make_shared<Gemm>();
    gemm->columns = weights.shape()[0];
    gemm->bits = std::max(op.bits, 4);
    gemm->group_shift = std::countr_zero<uint64_t>(op.group_size);
    upload_weights(preparation.device, op, weights, preparation.constant(kGemmGroupScales), *gemm);

    Tensor zero_points = preparation.constant(kGemmZeroPoints);
    if (zero_points.size() == 0 && op.bits == 2) {
      zero_points = Tensor(DType::U8, {weights.shape()[0], weights.shape()[1]});
      std::fill_n(zero_points.mutable_data<uint8_t>(), zero_points.size(), 2);
    }
    if (zero_points.size() == 0) return gemm;
    const bool bytes = zero_points.dtype() == DType::U8;
    gemm->zero_point_kind = bytes ? ZeroPoints::Bytes : ZeroPoints::Floats;
    const Tensor panels = (bytes ? group_values_in_panels<uint8_t>
                                 : group_values_in_panels<float>)(preparation.device.host_threads(),
                                                                  zero_points, kPanelColumns);
    gemm->zero_points = upload(preparation.device, panels.data(), panels.byte_size());
    return gemm;
  }

  // A texture is one panel of all the columns. No image can be empty.
  static void upload_weights(const Device& device, const QuantizedMatMul& op, const Tensor& weights,
                             const Tensor& scales, Gemm& gemm) {
    const bool as_textures = device.capabilities().textures && weights.size() > 0;
    const int64_t width = texture_extent(op, weights.shape())[0];
    const int64_t panel_columns = as_textures ? 4 * width : kPanelColumns;
    auto keep = [&](const Tensor& panels, Range& buffer) {
      if (as_textures)
        return gemm.textures.push_back(upload_texture(device, panels.data(), panels.byte_size(), width));
      buffer = upload(device, panels.data(), panels.byte_size());
    };
    const auto arrange = op.bits == 2   ? weights_in_panels<2>
                         : op.bits == 4 ? weights_in_panels<4>
                                        : weights_in_panels<8>;
    keep(arrange(device.host_threads(), weights, weights.shape()[1] * op.group_size, panel_columns),
         gemm.weights);
    const std::optional<Tensor> halves = as_textures ? std::nullopt : as_normal_halves(scales);
    gemm.half_scales = halves.has_value();
    keep(halves ? group_values_in_panels<uint16_t>(device.host_threads(), *halves, panel_columns)
                : group_values_in_panels<float>(device.host_threads(), scales, panel_columns),
         gemm.column_values);
  }

  Shader for_storage(Shader buffers, Shader textures) const {
    return gemm_.textures.empty() ? buffers : textures;
  }

  struct RowGroup {
    int64_t threads;

    std::string name() const { return text("{} threads", threads); }
  };

  static int64_t row_threads(const Gemm& gemm, int64_t rows, int64_t groups, int64_t slice_depth,
                             Encoder& encoder) {
    const Capabilities& capabilities = encoder.capabilities();
    if (capabilities.software) return std::max<int64_t>(16, capabilities.subgroup_size);
    // As many as fill the device once and have work. More would only lengthen the final sum.
    const uint64_t filling = capabilities.cores * (rows == 1 ? 1024 : 512) / groups;
    const uint64_t busy = std::bit_ceil<uint64_t>(4 * ceil_div(gemm.depth, slice_depth));
    const int64_t least = std::max<int64_t>(capabilities.subgroup_size, 64);
    const int64_t likely = std::clamp<int64_t>(std::min(std::bit_floor(filling), busy), least,
                                               std::min<int64_t>(capabilities.threads, 256));
    std::vector<RowGroup> candidates = {{likely}};
    for (const int64_t threads : {likely / 2, likely * 2, likely * 4}) {
      if (threads >= capabilities.subgroup_size && threads <= capabilities.threads)
        candidates.push_back({threads});
    }
    return encoder
        .choose(text("Rows {}x{}x{} bits {}", rows, gemm.columns, gemm.depth, gemm.bits), candidates, 0)
        .threads;
  }

  void encode_rows(const Gemm& gemm, const Task& task, Encoder& encoder) const {
    const Capabilities& capabilities = encoder.capabilities();
    const RowPrologue prologue =
        task.prologue != nullptr ? *task.prologue : RowPrologue{.source = gemm.input};
    const int64_t rows = std::min<int64_t>(power_of_two_from(gemm.rows), 4);
    const int64_t groups = ceil_div(gemm.columns, kPanelColumns) * ceil_div(gemm.rows, rows);
    constexpr int64_t kBlockRegisters = 54;
    const int64_t in_flight = std::clamp<int64_t>(
        std::bit_floor<uint64_t>((capabilities.profile.registers - 4 * rows) / kBlockRegisters), 1,
        capabilities.software || int8_rows_ ? 1
        : gemm.depth >= 4096                ? 4
                                            : 2);
    const int64_t slice_depth = (int8_rows_ ? 32 : 8) * in_flight;
    const int64_t threads = row_threads(gemm, rows, groups, slice_depth, encoder);

    const Shader shader = int8_rows_ ? for_storage(Shader::QuantizedRowsDot, Shader::TextureRowsDot)
                          : capabilities.subgroup_size != 0
                              ? for_storage(Shader::QuantizedRowsSubgroup, Shader::TextureRowsSubgroup)
                              : for_storage(Shader::QuantizedRows, Shader::TextureRows);
    encoder.dispatch(
        {{shader,
          threads,
          {gemm.columns % 4 == 0, fixed_bits(task, capabilities), rows, gemm.bits,
           static_cast<int64_t>(gemm.zero_point_kind), gemm.depth % 8 == 0, in_flight,
           gemm.depth % (slice_depth * threads / 4) == 0, static_cast<int64_t>(prologue.source.dtype),
           static_cast<int64_t>(prologue.kind), static_cast<int64_t>(prologue.factor.dtype),
           capabilities.mixed_dot, gemm.half_scales}},
         groups,
         {epilogue_parameters(task), gemm.rows, gemm.columns, gemm.depth, gemm.group_shift,
          (1 << gemm.bits) - 1, prologue.epsilon},
         {task.output.range, gemm.channels, task.operands[kGemmResidual].range, prologue.source.range,
          gemm.weights, gemm.column_values, gemm.zero_points, prologue.factor.range},
         1,
         gemm.textures});
  }

  ChannelTable channels_;
  std::shared_ptr<const Gemm> stored_;  // Only its weights are set.
  Gemm gemm_;
  FragmentOrder fragment_order_ = FragmentOrder::Unknown;
  bool int8_rows_ = false;  // Whether a few rows are quantized, for integer dot products.
};

}  // namespace

std::optional<std::string> texture_refusal(const Capabilities& capabilities, const Graph& graph,
                                           const Node& node) {
  const auto* op = node.as<QuantizedMatMul>();
  if (op == nullptr || !capabilities.textures) return {};
  const auto [width, height] = texture_extent(*op, *known_shape(graph.dims(node.operands[kGemmWeights])));
  if (std::max(width, height) <= capabilities.largest_image) return {};
  return text(
      "its weights need an image of {} by {} texels, over the Vulkan device's limit of {}; use a variant "
      "without +texture",
      width, height, capabilities.largest_image);
}

Kernel prepare_quantized_matmul(const Preparation& preparation) { return QuantizedGemm(preparation); }

}  // namespace nybble::vulkan
