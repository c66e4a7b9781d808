#include "harness/bench/expected.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "harness/compare.h"
#include "harness/seeded.h"

namespace nybble::bench {
namespace {

constexpr int64_t kSampledProducts = 100'000'000;  // Multiply-adds: a fraction of a second.
constexpr int64_t kMostSamples = 200'000;

// `count` numbers below `size`, the first and last among them: one at random from each stretch.
std::vector<int64_t> scattered(int64_t size, int64_t count) {
  std::vector<int64_t> chosen(std::min(size, std::max<int64_t>(count, 2)));
  harness::Random random(size);
  const int64_t stretch = size / std::ssize(chosen);
  const int64_t longer = size % std::ssize(chosen);
  for (int64_t i = 0; i < std::ssize(chosen); ++i)
    chosen[i] = i * stretch + std::min(i, longer) + random.below(stretch + (i < longer ? 1 : 0));
  chosen.front() = 0;
  chosen.back() = size - 1;
  return chosen;
}

int64_t leading_size(const Tensor& tensor) { return tensor.shape().empty() ? 0 : tensor.shape()[0]; }

Tensor take_rows(const Tensor& tensor, const std::vector<int64_t>& rows) {
  Shape shape = tensor.shape();
  const int64_t row_bytes = tensor.byte_size() / shape[0];
  shape[0] = std::ssize(rows);
  Tensor taken(tensor.dtype(), shape);
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy_n(tensor.data() + rows[i] * row_bytes, row_bytes, taken.mutable_data() + i * row_bytes);
  return taken;
}

// Cuts the first `most_inputs` of the inputs that have as many rows as the outputs.
std::vector<Expected> expected_of_cut(onnx::Model model, Feeds feeds, int64_t size,
                                      const std::vector<int64_t>& rows, size_t most_inputs) {
  for (onnx::ValueInfo& input : model.graph.inputs) {
    const auto feed = feeds.find(input.name);
    if (most_inputs == 0 || feed == feeds.end() || leading_size(feed->second) != size) continue;
    feed->second = take_rows(feed->second, rows);
    if (input.shape) (*input.shape)[0] = {std::ssize(rows)};
    --most_inputs;
  }
  return expected_in_full(model, feeds);
}

// The tensors of a short form, by name.
class Operands {
 public:
  Operands(const onnx::Model& model, Feeds feeds) : tensors_(std::move(feeds)) {
    for (const onnx::TensorProto& proto : model.graph.initializers)
      tensors_.emplace(proto.name, onnx::load_tensor(proto));
  }

  template <class T>
  const T* get(const std::string& name) const {
    return tensors_.at(name).data<T>();
  }

 private:
  Feeds tensors_;
};

Expected sample(DType dtype, int64_t size, int64_t depth, const std::function<double(int64_t)>& value_at) {
  std::vector<int64_t> positions = scattered(size, std::min(kMostSamples, kSampledProducts / depth));
  Tensor values(dtype, {std::ssize(positions)});
  for (int64_t i = 0; i < values.size(); ++i) values.set_real(i, value_at(positions[i]));
  return {values, std::move(positions)};
}

Expected sample(const harness::ConvForm& c, const Operands& operands) {
  const auto* x = operands.get<uint8_t>("x");
  const auto* w = operands.get<int8_t>("w");
  const auto* w_scale = operands.get<float>("w_scale");
  const auto* bias = operands.get<int32_t>("bias");
  const int x_zero_point = *operands.get<uint8_t>("x_zero_point");
  const int y_zero_point = *operands.get<uint8_t>("y_zero_point");
  const double scale = double{*operands.get<float>("x_scale")} / *operands.get<float>("y_scale");
  const int64_t side = c.output_size();
  const int64_t inputs = c.in / c.groups;
  const int64_t taps = c.kernel * c.kernel;
  return sample(DType::U8, c.batch * side * side * c.out, inputs * taps, [&](int64_t position) {
    const int64_t channel = position % c.out;
    const int64_t pixel = position / c.out;
    int64_t sum = bias[channel];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = pixel / side % side * c.stride - c.pad + tap / c.kernel;
      const int64_t column = pixel % side * c.stride - c.pad + tap % c.kernel;
      if (row < 0 || row >= c.size || column < 0 || column >= c.size) continue;
      const uint8_t* values = x + ((pixel / (side * side) * c.size + row) * c.size + column) * c.in +
                              channel / (c.out / c.groups) * inputs;
      for (int64_t i = 0; i < inputs; ++i)
        sum += (values[i] - x_zero_point) * w[(channel * inputs + i) * taps + tap];
    }
    return std::nearbyint(sum * scale * w_scale[channel]) + y_zero_point;  // Saturates as it is stored.
  });
}

Expected sample(const harness::Int4Form& f, const Operands& operands) {
  const auto* x = operands.get<float>("x");
  const auto* w = operands.get<uint8_t>("w");
  const auto* scales = operands.get<float>("scales");
  const int64_t groups = ceil_div(f.k, f.group);
  return sample(DType::F32, f.m * f.n, f.k, [&](int64_t position) {
    double sum = 0;
    for (int64_t g = 0; g < groups; ++g) {
      const int64_t block = position % f.n * groups + g;
      const float* values = x + position / f.n * f.k + g * f.group;
      const uint8_t* pairs = w + block * f.group / 2;
      double block_sum = 0;
      for (int64_t i = 0; i < std::min(f.group, f.k - g * f.group); ++i)
        block_sum += double{values[i]} * ((pairs[i / 2] >> (i % 2 * 4) & 15) - 8);
      sum += block_sum * scales[block];
    }
    return sum;
  });
}

Tensor part_expected(const Tensor& output, const Expected& expected) {
  if (expected.positions.empty()) return output;
  const int64_t width = size_of(output.dtype());
  Tensor picked(output.dtype(), expected.values.shape());
  for (int64_t i = 0; i < picked.size(); ++i)
    std::copy_n(output.data() + expected.positions[i] * width, width, picked.mutable_data() + i * width);
  return picked;
}

}  // namespace

std::vector<Expected> expected_in_full(const onnx::Model& model, const Feeds& feeds) {
  SessionOptions options;
  options.backend = "reference";
  std::vector<Expected> expected;
  for (const Tensor& output : Session(model, options).run(feeds)) expected.push_back({output});
  return expected;
}

std::optional<std::vector<Expected>> expected_rows(const onnx::Model& model, const Feeds& feeds,
                                                   std::span<const Tensor> outputs, double share) {
  const int64_t size = leading_size(outputs[0]);
  auto has_the_rows = [&](const Tensor& output) { return leading_size(output) == size && output.size() > 0; };
  if (size < 3 || !std::ranges::all_of(outputs, has_the_rows)) return std::nullopt;
  const std::vector<int64_t> rows = scattered(size, static_cast<int64_t>(share * size));
  // Where a square matrix is an input too, only the first input must be cut.
  for (const size_t most_inputs : {feeds.size(), size_t{1}}) {
    std::vector<Expected> expected;
    try {
      expected = expected_of_cut(model, feeds, size, rows, most_inputs);
    } catch (const Error&) {
      continue;  // The model needs all of its rows.
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int64_t length = outputs[i].size() / size;
      if (expected[i].values.size() != std::ssize(rows) * length) return std::nullopt;
      for (const int64_t row : rows) {
        for (int64_t j = 0; j < length; ++j) expected[i].positions.push_back(row * length + j);
      }
    }
    return expected;
  }
  return std::nullopt;
}

std::optional<Expected> expected_samples(const harness::ShortForm& form, const onnx::Model& model,
                                         const Feeds& feeds) {
  if (const auto* conv = std::get_if<harness::ConvForm>(&form)) return sample(*conv, Operands(model, feeds));
  if (const auto* int4 = std::get_if<harness::Int4Form>(&form)) return sample(*int4, Operands(model, feeds));
  return {};
}

Verdict judge(const Graph& graph, const harness::Roundoffs& roundoffs, std::span<const Tensor> outputs,
              std::span<const Expected> expected) {
  Verdict verdict{.snr_db = INFINITY};
  for (size_t i = 0; i < outputs.size() && verdict.problem.empty(); ++i) {
    const Tensor actual = part_expected(outputs[i], expected[i]);
    const harness::Difference difference = harness::compare(actual, expected[i].values);
    verdict.checked += difference.count();
    verdict.snr_db = std::min(verdict.snr_db, difference.snr_db());
    const GraphOutput& output = graph.outputs()[i];
    const std::string complaint = complaint_about(
        actual, expected[i].values, tolerance_for(graph, output.node, roundoffs), expected[i].positions);
    if (!complaint.empty()) verdict.problem = text("output '{}' is wrong: it {}", output.name, complaint);
  }
  return verdict;
}

}  // namespace nybble::bench
