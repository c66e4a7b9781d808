#include "backends/cpu/conv/chain_links.h"

#include <algorithm>
#include <cmath>

namespace nybble::cpu {
namespace {

// Compiles with one link in the place of the node.
template <class Link, class... Arguments>
Link compile_link(Compilation& context, int link, Arguments... arguments) {
  const int first = ConvChain::slot(link, kGemmInput);
  const auto operands = context.node.operands.begin() + first;
  Node node{
      context.node.as<ConvChain>()->links[link], {operands, operands + kGemmOperandCount}, context.node.type};
  // The chain's input says whether the link is an integer one.
  node.operands[kGemmInput] = context.node.operands[kGemmInput];
  Compilation own{context.graph, node, context.isa, context.precision, context.pool, context.store};
  Link compiled(own, arguments...);
  std::copy(own.taken.begin(), own.taken.end(), context.taken.begin() + first);
  return compiled;
}

Shape weights_shape(const Compilation& context) {
  return *known_shape(context.graph.dims(context.node.operands[kGemmWeights]));
}

PanelLayout link_layout(const Compilation& context, const InputForm& form) {
  const Shape weights = weights_shape(context);
  return {.kernels = form.kernels,
          .columns = weights[0],
          .segments = weights[1],
          .segment_length = weights[2] * weights[3],
          .stored = context.dtype(kGemmWeights)};
}

const std::byte* pack_link(Compilation& context, const InputForm& form, const PanelLayout& layout) {
  const RawWeights raw{.dtype = layout.stored,
                       .matrices = 1,
                       .by_column = true,
                       .zero_points = take_zero_points(context),
                       .input_zero_point = form.zero_point};
  return shared_panels(context, raw, layout);
}

// In whole vectors.
float* zeros_by_channel(Compilation& context) {
  return context.store.allocate<float>(round_up(weights_shape(context)[0], context.isa.float_gemm.lanes));
}

LinkFinish finish_of(Compilation& context) {
  using Kind = LinkFinish::Kind;
  const Epilogue& epilogue = context.node.as<Conv>()->epilogue;
  if (epilogue.output) {
    const Finishing with = Finisher(context).first_step();
    return {Kind::Requantize,
            with.low,
            with.high,
            with.scales,
            with.biases != nullptr ? with.biases : zeros_by_channel(context),
            epilogue.output->zero_point};
  }
  switch (epilogue.activation) {
    case Activation::HardSwish: return {Kind::HardSwish};
    case Activation::Silu: return {Kind::Silu};
    case Activation::Clamp: return {Kind::Clamp, epilogue.clamp_low, epilogue.clamp_high};
    default: return {Kind::Clamp, -INFINITY, INFINITY};
  }
}

bool starts_from_bias(const Compilation& context) {
  return context.has(kGemmBias) && context.dtype(kGemmInput) == DType::F32;
}

// What the float sums of a link start from.
const float* starts_of(Compilation& context) {
  float* starts = zeros_by_channel(context);
  if (starts_from_bias(context))
    std::copy_n(context.take(kGemmBias).data<float>(), weights_shape(context)[0], starts);
  return starts;
}

}  // namespace

PackedLink::PackedLink(Compilation& context)
    : form(is_8bit(context.dtype(kGemmInput)) ? context.isa.integer_gemm : context.isa.float_gemm,
           context.dtype(kGemmInput), context.node.as<Conv>()->input_zero_point,
           context.node.as<Conv>()->has_planar_input ? &context.isa.layout : nullptr),
      layout(link_layout(context, form)),
      panels(layout, pack_link(context, form, layout), context.isa) {}

ExpandLink::ExpandLink(Compilation& context)
    : PackedLink(context),
      finish(finish_of(context)),
      start(layout.is_integer() ? reinterpret_cast<const std::byte*>(panels.offsets(0))
                                : reinterpret_cast<const std::byte*>(starts_of(context))) {}

DepthwiseLink::DepthwiseLink(Compilation& context) : finish(finish_of(context)) {
  const WindowAxis& across = context.node.as<Conv>()->window[1];
  const Tensor given = context.take(kGemmWeights);
  const std::vector<int32_t> zero_points = take_zero_points(context);
  const Tensor bias = starts_from_bias(context) ? context.take(kGemmBias) : Tensor();
  const int64_t lanes = context.isa.float_gemm.lanes, channels = given.shape()[0],
                taps = given.size() / channels;
  kernel = context.isa.float_gemm.filter(across.size, across.stride);
  channel_floats = 1 + taps;
  auto* packed = context.store.allocate<float>(round_up(channels, lanes) * channel_floats);
  for (int64_t c = 0; c < channels; ++c) {
    float* lane = packed + c / lanes * lanes * channel_floats + c % lanes;
    if (starts_from_bias(context)) *lane = bias.data<float>()[c];
    for (int64_t i = c * taps; i < (c + 1) * taps; ++i)
      *(lane += lanes) = static_cast<float>(given.real(i) - (zero_points.empty() ? 0 : zero_points[c]));
  }
  weights = packed;
}

PointwiseLink::PointwiseLink(Compilation& context, bool follows_relu)
    : PackedLink(context),
      finisher(context),
      may_skip_zeros(follows_relu && can_skip_zeros(layout) &&
                     std::isfinite(peak_of(context.take(kGemmWeights), context.isa))) {}

TiledGemm PointwiseLink::for_pixels(int64_t pixels, int threads) const {
  GemmProblem problem{ConvShape::of_matrix(pixels, layout.segment_length, layout.columns), form, layout};
  problem.reads_panels_in_place = true;
  problem.may_skip_zeros = may_skip_zeros;
  return {std::move(problem), finisher, threads};
}

TiledGemm PointwiseLink::for_images(int64_t images, int64_t pixels_each, int threads) const {
  GemmProblem problem{ConvShape::of_matrix(pixels_each, layout.segment_length, layout.columns), form, layout};
  for (int64_t i = 1; i < images; ++i)
    problem.slices.push_back({i * pixels_each * layout.segment_length, i, i * pixels_each});
  return {std::move(problem), finisher, threads};
}

ChainLinks::ChainLinks(Compilation& context)
    : op(*context.node.as<ConvChain>()),
      expand(compile_link<ExpandLink>(context, ConvChain::kExpand)),
      depthwise(op.pools ? DepthwiseLink(context.isa.float_gemm.pool_planes)
                         : compile_link<DepthwiseLink>(context, ConvChain::kDepthwise)) {
  const auto pointwise = [&](int link) { return compile_link<PointwiseLink>(context, link); };
  if (op.has(ConvChain::kProject)) {
    const bool follows_relu =
        !op.has(ConvChain::kExcite) && (op.pools || is_relu(op.links[ConvChain::kDepthwise].epilogue));
    project.emplace(compile_link<PointwiseLink>(context, ConvChain::kProject, follows_relu));
  }
  if (op.has(ConvChain::kExcite)) {
    gate.emplace(GateLinks{pointwise(ConvChain::kSqueeze), pointwise(ConvChain::kExcite),
                           op.has_sigmoid ? context.isa.function(Function::Sigmoid, DType::F32) : nullptr});
  }
}

}  // namespace nybble::cpu
