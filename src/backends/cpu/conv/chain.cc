// For each panel in turn, a task expands the rows that its band adds into a *ring* of rows, and filters them
// while they are in the cache. A thread that goes on to the next band still has the rows that the two share.
// Another expands them again, to the same bits.
#include <algorithm>

#include "backends/cpu/conv/chain_division.h"
#include "backends/cpu/conv/chain_gate.h"

namespace nybble::cpu {
namespace {

class ChainRun {
 public:
  ChainRun(const ChainLinks& links, const Shape& input, int threads);

  int64_t scratch_bytes() const { return scratch_.size(); }
  int64_t shared_bytes() const { return shared_.size(); }
  void operator()(const Call& call) const;

 private:
  class Worker;
  using Operands = std::array<const std::byte*, kGemmOperandCount>;

  // Of a filtered pixel.
  int64_t pixel_bytes() const { return shape_.filtered.channels * links_.expand.form.size; }
  int64_t band_pixels() const { return division_.band_rows * shape_.slab_columns; }
  int64_t ring_bytes() const { return shape_.panel_planes * plane_bytes_; }
  // A single band leaves nothing behind, so that the panels can take turns in one ring.
  int64_t rings() const { return division_.bands > 1 ? division_.group_panels : 1; }
  bool projects_later() const { return links_.project && !division_.projects_bands; }
  void plan_projections(int threads);
  // Of the last link, for the pixels from `first` on. It refers to `operands`.
  Call projection_call(const Call& call, const std::byte* filtered, int64_t first, Operands& operands) const;

  ChainLinks links_;
  ChainShape shape_;
  ChainDivision division_;
  int64_t ring_rows_, plane_bytes_;
  Patch patch_;
  int64_t run_bytes_;
  std::vector<TiledGemm> projections_;  // Of all pixels, or of a whole band and of a short one.
  std::optional<GateRun> gate_;
  ScratchLayout scratch_;  // The products' comes first.
  ScratchLayout shared_;   // The filtered images come first, if they are projected later.
  int64_t rings_at_, places_at_, starts_at_, patch_at_, input_rows_at_, lanes_at_, band_at_;
};

ChainRun::ChainRun(const ChainLinks& links, const Shape& input, int threads)
    : links_(links),
      shape_(links, input),
      division_(divide_chain(links, shape_, threads)),
      ring_rows_(std::min(shape_.reach(division_.band_rows), shape_.filtered.down.input)),
      plane_bytes_(spread_stride((ring_rows_ + 1) * shape_.row_bytes)),  // The last row is the padding.
      patch_(shape_.expanded, links.expand.form, true, {0, 1, 0, ring_rows_, 0, shape_.slab_inputs}),
      run_bytes_(links.expand.layout.segments > 1 ? patch_.segment_offsets()[1] : 0) {
  const PanelLayout& layout = links.expand.layout;
  plan_projections(threads);
  rings_at_ = scratch_.add(rings() * ring_bytes());
  places_at_ = scratch_.add(2 * ring_rows_ * shape_.slab_inputs * sizeof(int64_t));
  starts_at_ = scratch_.add(ring_rows_ * shape_.slab_inputs * sizeof(std::byte*));
  patch_at_ = scratch_.add(patch_.bytes());
  input_rows_at_ = scratch_.add(shape_.reach(division_.band_rows) * sizeof(int64_t));
  lanes_at_ =
      scratch_.add(layout.kernels->widen != nullptr ? layout.steps() * layout.panel_width * kLaneBytes : 0);
  band_at_ = scratch_.add(division_.projects_bands ? band_pixels() * pixel_bytes() : 0);
}

void ChainRun::plan_projections(int threads) {
  if (!links_.project) return;
  const ConvShape& shape = shape_.filtered;
  if (division_.projects_bands) {
    const int64_t last = ((shape.down.output - 1) % division_.band_rows + 1) *
                         ((shape.across.output - 1) % shape_.slab_columns + 1);
    for (const int64_t pixels : {band_pixels(), last})
      projections_.push_back(links_.project->for_pixels(pixels, 1));
  } else if (links_.gate) {
    projections_.push_back(links_.project->for_images(shape.images, shape.pixels() / shape.images, threads));
  } else {
    projections_.push_back(links_.project->for_pixels(shape.pixels(), threads));
  }
  if (projects_later()) shared_.add(shape.pixels() * pixel_bytes());
  if (links_.gate) gate_.emplace(*links_.gate, shape, shape_.slabs * division_.bands, threads, shared_);
  scratch_.add(std::max({projections_.front().scratch_bytes(), projections_.back().scratch_bytes(),
                         gate_ ? gate_->scratch_bytes() : 0}));
}

Call ChainRun::projection_call(const Call& call, const std::byte* filtered, int64_t first,
                               Operands& operands) const {
  const int64_t offset = first * links_.project->layout.columns * kLaneBytes;
  const std::byte* residual = call.operands[ConvChain::slot(ConvChain::kProject, kGemmResidual)];
  operands[kGemmInput] = filtered;
  operands[kGemmResidual] = residual == nullptr ? nullptr : residual + offset;
  return call.with(operands.data(), call.output + offset);
}

class ChainRun::Worker {
 public:
  Worker(const ChainRun& chain, const Call& call, std::byte* scratch)
      : chain_(chain),
        links_(chain.links_),
        shape_(chain.shape_.filtered),
        division_(chain.division_),
        call_(call),
        scratch_(scratch),
        places_(reinterpret_cast<int64_t*>(scratch + chain.places_at_)),
        starts_(reinterpret_cast<const std::byte**>(scratch + chain.starts_at_)),
        input_rows_(reinterpret_cast<int64_t*>(scratch + chain.input_rows_at_)) {}

  void run(int64_t task) {
    const ChainShape& sizes = chain_.shape_;
    const int64_t band = task % division_.bands, group = task / division_.bands % division_.groups;
    const int64_t slab = task / division_.bands / division_.groups;
    const int64_t row = band * division_.band_rows, left = slab % sizes.slabs * sizes.slab_columns;
    const PixelBlock block{slab / sizes.slabs,
                           1,
                           row,
                           std::min(division_.band_rows, shape_.down.output - row),
                           left,
                           std::min(sizes.slab_columns, shape_.across.output - left)};
    if (std::exchange(left_, left) != left) start_slab(block);
    continues_ = band > 0 && task == next_task_;
    next_task_ = task + 1;
    find_rows(block);

    const int64_t first_pixel = block.first_pixel(shape_);
    std::byte* whole = chain_.projects_later() ? call_.shared_scratch : call_.output;
    std::byte* filtered =
        division_.projects_bands ? scratch_ + chain_.band_at_ : whole + first_pixel * chain_.pixel_bytes();
    float* totals = chain_.gate_ ? chain_.gate_->totals_of(call_, slab * division_.bands + band) : nullptr;
    const int64_t first_panel = group * division_.group_panels;
    for (int64_t i = 0; i < std::min(division_.group_panels, chain_.shape_.panels - first_panel); ++i) {
      const int64_t column = (first_panel + i) * links_.expand.layout.panel_width;
      std::byte* ring = scratch_ + chain_.rings_at_ + i % chain_.rings() * chain_.ring_bytes();
      if (added_.pixels() > 0) expand(column, ring);
      filter(block, column, ring, filtered, totals == nullptr ? nullptr : totals + column);
    }
    if (!division_.projects_bands) return;
    Operands operands{};
    chain_.projections_[block.pixels() == chain_.band_pixels() ? 0 : 1].run_alone(
        chain_.projection_call(call_, filtered, first_pixel, operands), links_.project->panels, scratch_);
  }

 private:
  // No task writes to the padding, so it is cleared only here.
  void start_slab(const PixelBlock& block) {
    std::memset(scratch_ + chain_.rings_at_, 0, chain_.rings() * chain_.ring_bytes());
    const ChainShape& sizes = chain_.shape_;
    const int64_t left = block.column * shape_.across.window.stride - shape_.across.window.pad_before;
    const int64_t end = std::clamp<int64_t>(left + sizes.reach(block.columns), 0, shape_.across.input);
    const int64_t begin = std::clamp<int64_t>(left, 0, end);
    added_ = {.column = begin, .columns = end - begin};
    int64_t* place = places_;
    for (int64_t row = 0; row < 2 * chain_.ring_rows_; ++row) {
      const int64_t first = row % chain_.ring_rows_ * sizes.row_bytes;
      for (int64_t x = begin; x < end; ++x) *place++ = first + (x - left) * sizes.vector_bytes;
    }
  }

  // Finds where in the ring the block's windows lie, and the input of the rows that are missing there.
  void find_rows(const PixelBlock& block) {
    const int64_t top = block.row * shape_.down.window.stride - shape_.down.window.pad_before;
    const int64_t count = chain_.shape_.reach(block.rows), ring_rows = chain_.ring_rows_;
    for (int64_t i = 0; i < count; ++i) {
      const bool is_inside = top + i >= 0 && top + i < shape_.down.input;
      input_rows_[i] = (is_inside ? (top + i) % ring_rows : ring_rows) * chain_.shape_.row_bytes;
    }
    const int64_t end = std::clamp<int64_t>(top + count, 0, shape_.down.input);
    const int64_t begin = continues_ ? added_.row + added_.rows : std::clamp<int64_t>(top, 0, end);
    const PixelBlock added{block.image, 1, begin, end - begin, added_.column, added_.columns};
    if (std::exchange(added_, added) != added && added.pixels() > 0)
      chain_.patch_.prepare(call_.operands[kGemmInput], added, scratch_ + chain_.patch_at_, starts_);
  }

  void expand(int64_t column, std::byte* ring) const {
    const ExpandLink& link = links_.expand;
    const PanelLayout& layout = link.layout;
    const PanelRange range{0, column, 0, layout.steps()};
    const std::span<const std::byte> stored = link.panels.stored(range);  // The next panel follows it.
    const int64_t tile_steps = ceil_div(added_.pixels(), layout.kernels->tile_rows) * layout.steps();
    layout.kernels->expand(
        {.inputs = starts_,
         .places = &places_[added_.row % chain_.ring_rows_ * added_.columns],
         .pixels = added_.pixels(),
         .runs = layout.segments,
         .steps = layout.segment_steps(),
         .run_bytes = chain_.run_bytes_,
         .weights = link.panels.lanes(range, scratch_ + chain_.lanes_at_),
         .vectors = layout.width_at(column) / layout.kernels->lanes,
         .start = link.start + column * kLaneBytes,
         .prefetch = stored.data() + stored.size(),
         .prefetch_step = continues_ ? 0 : std::min(ceil_div(std::ssize(stored), tile_steps), kCacheLine),
         .finish = link.finish.from(column),
         .planes = ring,
         .plane_bytes = chain_.plane_bytes_});
  }

  void filter(const PixelBlock& block, int64_t column, const std::byte* ring, std::byte* filtered,
              float* totals) const {
    const DepthwiseLink& link = links_.depthwise;
    if (totals != nullptr) std::fill_n(totals, links_.expand.layout.width_at(column), 0.0F);
    link.kernel({.planes = ring,
                 .plane_bytes = chain_.plane_bytes_,
                 .input_rows = input_rows_,
                 .rows = block.rows,
                 .columns = block.columns,
                 .channels = std::min(links_.expand.layout.panel_width, shape_.channels - column),
                 .weights = link.weights + column * link.channel_floats,
                 .finish = link.finish.from(column),
                 .output = filtered + column * links_.expand.form.size,
                 .pixel_bytes = chain_.pixel_bytes(),
                 .totals = totals});
  }

  const ChainRun& chain_;
  const ChainLinks& links_;
  const ConvShape& shape_;  // Of the depthwise link.
  const ChainDivision& division_;
  const Call& call_;
  std::byte* scratch_;
  int64_t* places_;  // Of the pixels of two turns of the ring.
  const std::byte** starts_;
  int64_t* input_rows_;

  int64_t next_task_ = -1, left_ = -1;
  bool continues_ = false;  // From the band above, so that its last rows and its weights are at hand.
  PixelBlock added_{};      // The pixels that the task expands.
};

void ChainRun::operator()(const Call& call) const {
  call.pool.run(division_.tasks(shape_), [&](Tasks& tasks) {
    Worker worker(*this, call, call.scratch_for(tasks));
    while (const auto task = tasks.next()) worker.run(*task);
  });
  if (!projects_later()) return;
  Operands operands{};
  const Call projection = projection_call(call, call.shared_scratch, 0, operands);
  if (!gate_) return projections_[0].run(projection, links_.project->panels);
  projections_[0].run(projection, GatedPanels(*links_.project, (*gate_)(call)));
}

}  // namespace

Binder compile_conv_chain(Compilation& context) {
  return [links = ChainLinks(context), threads = context.pool.size()](const Step& step) {
    const ChainRun run(links, step.operands[kGemmInput].shape, threads);
    return Kernel{links.expand.layout.is_integer() ? "conv_chain_int8" : "conv_chain_f32", run,
                  run.scratch_bytes(), run.shared_bytes()};
  };
}

}  // namespace nybble::cpu
