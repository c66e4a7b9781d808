// Conv and MatMul: packs constant weights, and states each as a GemmProblem.
#include <algorithm>
#include <cmath>

#include "backends/cpu/conv/depthwise.h"
#include "backends/cpu/conv/narrow.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/gemm/clipped_gemm.h"

namespace nybble::cpu {
namespace {

// What Conv and MatMul have in common once a model.
class Product {
 public:
  Product(Compilation& context, int32_t input_zero_point, bool by_column)
      : isa(context.isa),
        threads(context.pool.size()),
        form(is_8bit(context.dtype(kGemmInput)) ? isa.integer_gemm : isa.float_gemm,
             context.dtype(kGemmInput), input_zero_point),
        raw{.dtype = context.dtype(kGemmWeights),
            .by_column = by_column,
            .zero_points = take_zero_points(context),
            .input_zero_point = form.zero_point},
        finisher(context) {}

  // Of constant weights, which are scanned only once.
  float peak(Compilation& context) {
    if (!known_peak) known_peak = peak_of(context.take(kGemmWeights), isa);
    return *known_peak;
  }

  // For constant weights. The input stays float32 until it is flattened.
  void use_halves_if_allowed(Compilation& context, int64_t depth) {
    constexpr int64_t kLeastDepth = 32;  // Less would not repay rounding the input.
    const GemmKernels* kernels = context.half_kernels();
    if (kernels == nullptr || !is_float(raw.dtype) || depth < kLeastDepth) return;
    if (kernels->operands == DType::F16) {
      if (!std::isfinite(peak(context))) return;
      weight_scale = Float16Ranges::scale_for(peak(context), Float16Ranges::kWeightExponent);
    }
    halves = kernels;
  }

  PanelLayout layout(int64_t columns, int64_t segments, int64_t segment_length) const {
    return {.kernels = halves != nullptr ? halves : form.kernels,
            .columns = columns,
            .segments = segments,
            .segment_length = segment_length,
            .stored = halves != nullptr ? halves->operands : raw.dtype,
            .weight_scale = weight_scale};
  }

  void pack(Compilation& context, const PanelLayout& layout, int64_t matrices, bool may_clip = true) {
    raw.matrices = matrices;
    may_skip_zeros = matrices == 1 && may_be_sparse(context.graph, context.node.operands[kGemmInput]) &&
                     can_skip_zeros(layout) && std::isfinite(peak(context));
    if (may_clip && ClippedWeights::suit(isa, raw, layout)) {
      clipped.emplace(context, raw, layout);
    } else {
      packed = shared_panels(context, raw, layout);
    }
  }

  void complete(GemmProblem& problem) const {
    const PanelLayout& layout = problem.layout;
    problem.has_weight_zero_points = layout.is_integer() && raw.has_zero_points();
    problem.reads_panels_in_place =
        packed && layout.kernels->operands == DType::F32 && !layout.widens_floats();
    problem.may_skip_zeros = may_skip_zeros;
  }

  // A run takes the direct product instead if its input has so many zeros that this is faster.
  std::optional<Kernel> bind_if_winograd_pays(GemmProblem problem) const {
    const PackedPanels panels(problem.layout, *packed, isa);
    const std::optional<WinogradKernel> winograd = bind_winograd(problem, panels, finisher, threads);
    if (!winograd) return {};
    complete(problem);
    Kernel kernel = winograd->kernel;
    if (!SparseGemm::suits(problem)) return kernel;
    const SparseGemm sparse(std::move(problem), finisher, threads);
    kernel.thread_scratch = std::max(kernel.thread_scratch, sparse.scratch_bytes());
    kernel.run = [sparse, panels, dense = *winograd](const Call& call) {
      sparse.expected_time(call) < dense.time ? sparse.run(call, panels) : dense.kernel.run(call);
    };
    return kernel;
  }

  Kernel bind(const char* family, GemmProblem problem, int64_t matrices) const {
    const PanelLayout layout = problem.layout;
    complete(problem);
    const TiledGemm product(problem, finisher, threads);
    Kernel kernel{text("{}_{}", std::string_view(family),
                       layout.is_integer()              ? "int8"
                       : halves == nullptr              ? "f32"
                       : halves->operands == DType::F16 ? "f16"
                                                        : "bf16"),
                  {},
                  product.scratch_bytes(),
                  product.shared_bytes()};
    if (clipped) {
      const ClippedGemm faster(std::move(problem), *clipped, finisher, threads);
      return {kernel.name,
              [faster, product, weights = *clipped](const Call& call) {
                if (!faster.try_to_run(call)) product.run(call, weights);
              },
              std::max(faster.scratch_bytes(), product.scratch_bytes())};
    }
    if (packed) {
      kernel.run = [product, panels = PackedPanels(layout, *packed, isa)](const Call& call) {
        product.run(call, panels);
      };
      return kernel;
    }
    if (raw.dtype == DType::F32 && product.reads_weights_once() && std::ssize(problem.slices) == matrices) {
      kernel.run = [product, layout, by_column = raw.by_column, &kernels = isa.layout](const Call& call) {
        product.run(call, UnpackedPanels(layout, kernels, by_column, call.operand<float>(kGemmWeights)));
      };
      return kernel;
    }
    RawWeights given = raw;
    given.matrices = matrices;
    kernel.shared_scratch = layout.packed_bytes(matrices);
    kernel.run = [product, layout, given, &kernels = isa](const Call& call) {
      pack_panels(call.operands[kGemmWeights], given, layout, kernels.layout, call.pool, call.shared_scratch);
      product.run(call, PackedPanels(layout, call.shared_scratch, kernels));
    };
    return kernel;
  }

  const InstructionSet& isa;
  int threads;
  InputForm form;
  RawWeights raw;
  Finisher finisher;
  const GemmKernels* halves = nullptr;
  float weight_scale = 1;
  std::optional<float> known_peak;
  bool may_skip_zeros = false;
  std::optional<const std::byte*> packed;
  std::optional<ClippedWeights> clipped;
};

bool has_constant_weights(const Compilation& context) {
  return context.graph.is_constant(context.node.operands[kGemmWeights]);
}

PanelLayout conv_layout(const Conv& op, const Shape& weights, const Product& product) {
  const int64_t joined_taps = op.window[1].dilation == 1 ? weights[2] : 1;
  return product.layout(weights[0] / op.groups, weights[1] * weights[2] / joined_taps,
                        joined_taps * weights[3]);
}

PanelLayout matmul_layout(const MatMul& op, const Shape& weights, const Product& product) {
  const int64_t rows = weights.end()[-2], columns = weights.back();
  return op.transposed_weights ? product.layout(rows, 1, columns) : product.layout(columns, 1, rows);
}

int64_t matrices_in(const Shape& shape) { return element_count(std::span(shape).first(shape.size() - 2)); }

// The matrix of `operand` that matrix number `index` of the output reads.
int64_t broadcast_matrix(int64_t index, const Shape& output, const Shape& operand) {
  int64_t matrix = 0;
  for (int64_t axis = std::ssize(output) - 3, stride = 1; axis >= 0;
       stride *= operand[axis], index /= output[axis--])
    matrix += (operand[axis] == 1 ? 0 : index % output[axis]) * stride;
  return matrix;
}

}  // namespace

Binder compile_conv(Compilation& context) {
  const Conv& op = *context.node.as<Conv>();
  Product product(context, op.input_zero_point, true);
  if (op.has_planar_input) product.form.planar = &context.isa.layout;
  bool allows_winograd = false;
  bool has_finite_weights = is_8bit(product.raw.dtype);
  if (has_constant_weights(context)) {
    const Shape shape = *known_shape(context.graph.dims(context.node.operands[kGemmWeights]));
    if (Binder narrow = compile_narrow_conv(context, product.finisher)) return narrow;
    if (op.groups > 1 && shape[0] == op.groups && shape[3] == 1)
      return compile_depthwise(context, product.raw, product.form, product.finisher);
    if (shape[1] > 1 && (!has_finite_weights || shape[1] == 3)) {
      const Tensor weights = context.take(kGemmWeights);
      const float peak = product.known_peak.emplace(peak_of(weights, product.isa));
      has_finite_weights = std::isfinite(peak);
      allows_winograd = suits_winograd(op, weights, peak, product.raw, product.form);
    }
    // Winograd saves more than 16 bits do, unless they have a matrix unit.
    if (!allows_winograd ||
        (product.isa.half_gemm != nullptr && product.isa.half_gemm->matrix_unit != nullptr))
      product.use_halves_if_allowed(context, shape[1] * shape[2] * shape[3]);
    allows_winograd &= product.halves == nullptr;
    product.pack(context, conv_layout(op, shape, product), op.groups, !allows_winograd);
  }
  return [op, product, allows_winograd, has_finite_weights](const Step& step) {
    GemmProblem problem{ConvShape::of(op, step), product.form,
                        conv_layout(op, step.operands[kGemmWeights].shape, product)};
    problem.may_skip_padding = has_finite_weights;
    for (int64_t group = 1; group < op.groups; ++group)
      problem.slices.push_back(
          {group * problem.shape.group_channels, group, 0, group * problem.layout.columns});
    if (allows_winograd) {
      if (auto kernel = product.bind_if_winograd_pays(problem)) return *kernel;
    }
    return product.bind("conv", std::move(problem), op.groups);
  };
}

Binder compile_matmul(Compilation& context) {
  const MatMul& op = *context.node.as<MatMul>();
  Product product(context, op.input_zero_point, op.transposed_weights);
  if (has_constant_weights(context)) {
    const Shape shape = *known_shape(context.graph.dims(context.node.operands[kGemmWeights]));
    product.use_halves_if_allowed(context, shape.end()[op.transposed_weights ? -1 : -2]);
    product.pack(context, matmul_layout(op, shape, product), matrices_in(shape));
  }
  return [op, product](const Step& step) {
    const Shape& input = step.operands[kGemmInput].shape;
    const Shape& weights = step.operands[kGemmWeights].shape;
    const Shape& output = step.output.shape;
    const int64_t slices = matrices_in(weights) == 1 ? 1 : matrices_in(output);
    const int64_t rows = element_count(output) / output.back() / slices;
    GemmProblem problem{ConvShape::of_matrix(rows, input.back(), output.back()), product.form,
                        matmul_layout(op, weights, product)};
    for (int64_t i = 1; i < slices; ++i) {
      problem.slices.push_back({broadcast_matrix(i, output, input) * rows * input.back(),
                                broadcast_matrix(i, output, weights), i * rows});
    }
    return product.bind("matmul", std::move(problem), matrices_in(weights));
  };
}

}  // namespace nybble::cpu
