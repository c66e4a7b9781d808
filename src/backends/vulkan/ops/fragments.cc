#include "backends/vulkan/ops/fragments.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "backends/vulkan/ops/epilogue.h"
#include "base/arithmetic.h"

namespace nybble::vulkan {
namespace {

constexpr int64_t kSubgroupSize = 32;
constexpr int64_t kBandRows = 8;
constexpr int64_t kStripColumns = 32;
constexpr int64_t kBlockDepth = 32;
constexpr int64_t kRoundDepth = 2 * kBlockDepth;

// A subgroup's tile, and how many subgroups share its depth.
struct Division {
  int64_t bands = 1;
  int64_t strips = 1;
  int64_t slices = 1;

  int64_t row_tiles(const Gemm& gemm) const { return ceil_div(gemm.rows, bands * kBandRows); }
  int64_t column_tiles(const Gemm& gemm) const { return ceil_div(gemm.columns, strips * kStripColumns); }
  int64_t tiles(const Gemm& gemm) const { return row_tiles(gemm) * column_tiles(gemm); }
  std::string name() const { return text("{}x{}/{}", bands * kBandRows, strips * kStripColumns, slices); }
  bool operator==(const Division&) const = default;
};

// Larger tiles read less, as long as there are enough of them for every core.
Division divide(const Gemm& gemm, int64_t cores) {
  Division division{std::min<int64_t>(power_of_two_from(ceil_div(gemm.rows, kBandRows)), 8)};
  while (division.bands > 2 && 2 * division.tiles(gemm) < 3 * cores) division.bands /= 2;
  if (division.bands == 2 && division.tiles(gemm) >= 3 * cores) division.strips = 2;
  const int64_t resident = division.bands == 1   ? 32
                           : division.bands == 8 ? 12
                                                 : 16;  // Subgroups, by registers.
  const int64_t filling = std::bit_floor<uint64_t>(resident * cores / division.tiles(gemm));
  const int64_t busy = power_of_two_from(ceil_div(gemm.depth, kRoundDepth));
  division.slices = std::clamp<int64_t>(std::min(filling, busy), 1, division.bands <= 2 ? 16 : 8);
  // Halves fill the last of a few waves better.
  const auto waves = [&](int64_t slices) {
    return ceil_div(slices * division.tiles(gemm), resident * cores);
  };
  if (filling == 0 && busy > 1 && 10 * waves(2) <= 18 * waves(1)) division.slices = 2;
  return division;
}

Division choose_division(Gemm gemm, Encoder& encoder) {
  if (encoder.is_general()) gemm.rows = kMiddlingRows;
  std::vector<Division> divisions = {divide(gemm, encoder.capabilities().cores)};
  const auto [bands, strips, slices] = divisions[0];
  for (const Division& near : {Division{bands, strips, slices * 2},
                               {bands, strips, slices / 2},
                               {bands / 2, 2, slices},
                               {bands / 2, 1, slices},
                               {bands * 2, 1, slices},
                               {bands * 2, 1, slices * 2},
                               {bands, 3 - strips, slices}}) {
    if (near.bands > 0 && near.bands * near.strips <= 8 && near.slices > 0 &&
        near.slices <= (near.bands <= 2 ? 16 : 8))
      divisions.push_back(near);
  }
  return encoder.choose(
      text("Fragments {}x{}x{} bits {}", tuned_size(gemm.rows), gemm.columns, gemm.depth, gemm.bits),
      divisions, 0);
}

Range arranged_input(const Gemm& gemm, Encoder& encoder) {
  const int64_t blocks = round_up(gemm.depth, kRoundDepth) / kBlockDepth;
  const View halves = encoder.scratch(DType::F16, {round_up(gemm.rows, kBandRows), blocks, kBlockDepth});
  const int64_t octets = halves.size() / 8;
  encoder.dispatch(
      {{Shader::ArrangeRows, kPlainThreads, {gemm.depth % 8 == 0, static_cast<int64_t>(gemm.input.dtype)}},
       ceil_div(octets, kPlainThreads),
       {octets, gemm.rows, gemm.depth, blocks},
       {halves.range, gemm.input.range}});
  encoder.mark_as_layout();
  return halves.range;
}

}  // namespace

FragmentOrder probe_fragments(const Device& device) {
  if (!device.capabilities().has_fragments) return FragmentOrder::Unknown;
  constexpr int64_t kSide = 16;  // The columns, and the depth.
  std::array<float, (kSide + kBandRows) * kSide> lines{};
  std::ranges::generate(lines, [random = std::minstd_rand(1)]() mutable { return random() % 255 + 1; });
  std::array<float, kBandRows * kSide> expected{}, sums{};
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const float* column = &lines[i % kSide * kSide];
    expected[i] = std::inner_product(column, column + kSide, &lines[(kSide + i / kSide) * kSide], 0.0F);
  }
  const Range operands = upload(device, lines.data(), sizeof lines);
  const Range results = device.allocator().allocate(Memory::Download, sizeof sums);
  for (const FragmentOrder order : {FragmentOrder::Swapped, FragmentOrder::Straight}) {
    const PipelineKey probe{Shader::FragmentProbe, kSubgroupSize, {order == FragmentOrder::Swapped}};
    CommandList(device, {Dispatch{probe, 1, {}, {results, operands}}}).run();
    results.buffer->read(0, sums.data(), sizeof sums);
    if (sums == expected) return order;
  }
  return FragmentOrder::Unknown;
}

void encode_fragments(const Gemm& gemm, FragmentOrder order, const Task& task, Encoder& encoder) {
  const Division division = choose_division(gemm, encoder);
  // Each strip reads all of the input, so for many rows it pays to halve it first.
  const bool arranged = division.bands > 2 || gemm.depth % 8 != 0;
  const Range input = arranged ? arranged_input(gemm, encoder) : gemm.input.range;
  const int64_t subgroups = std::max<int64_t>(division.slices, 4);
  encoder.dispatch(
      {{gemm.textures.empty() ? Shader::QuantizedFragments : Shader::TextureFragments,
        subgroups * kSubgroupSize,
        {gemm.columns % 4 == 0, fixed_bits(task, encoder.capabilities()), order == FragmentOrder::Swapped,
         gemm.bits, static_cast<int64_t>(gemm.zero_point_kind), arranged, division.bands, division.strips,
         division.slices, 1 << gemm.group_shift >= kRoundDepth, gemm.depth % kRoundDepth == 0,
         gemm.input.dtype == DType::F16, gemm.half_scales}},
       division.row_tiles(gemm) * ceil_div(division.column_tiles(gemm), subgroups / division.slices),
       {epilogue_parameters(task), gemm.rows, gemm.columns, gemm.depth, gemm.group_shift,
        (1 << gemm.bits) - 1},
       {task.output.range, gemm.channels, task.operands[kGemmResidual].range, input, gemm.weights,
        gemm.column_values, gemm.zero_points},
       1,
       gemm.textures});
}

}  // namespace nybble::vulkan
