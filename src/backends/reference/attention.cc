#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/linear_attention_sizes.h"
#include "backends/reference/kernels.h"
#include "base/cancel.h"

namespace nybble::reference {
namespace {

struct ScoredKey {
  int64_t key;
  double score;
};

// Row `row` of a bias or a mask, once broadcast to the shape of the scores.
std::vector<double> score_row(Operand operand, const Shape& scores, int64_t row) {
  if (!operand.present) return {};
  static_cast<Strided&>(operand) = operand.broadcast_to(scores);
  std::vector<double> values;
  for (const int64_t offset : operand.offsets(row * scores[3], (row + 1) * scores[3]))
    values.push_back(load_real(operand.dtype, operand.data, offset));
  return values;
}

std::vector<double> cached_values(const Operand& rows) {
  if (rows.dtype != DType::I8) return rows.reals();
  std::vector<double> values;
  const int64_t width = values_in_row(rows.dtype, rows.shape[3]);
  for (int64_t row = 0; row < span_of(rows.shape, 0, 3); ++row) {
    const auto* levels =
        static_cast<const int8_t*>(rows.data) + rows.offsets(row * rows.shape[3], row * rows.shape[3] + 1)[0];
    float scale = 0;
    std::memcpy(&scale, levels + width, sizeof scale);
    for (int64_t i = 0; i < width; ++i) values.push_back(levels[i] * static_cast<double>(scale));
  }
  return values;
}

// The least of the weights that Sample keeps.
double least_kept_weight(std::vector<double> weights, const double* settings) {
  std::ranges::sort(weights, std::greater<>());
  if (const auto count = static_cast<size_t>(settings[kSampleTopK]); count > 0 && count < weights.size())
    std::erase_if(weights, [least = weights[count - 1]](double weight) { return weight < least; });
  const double wanted = settings[kSampleTopP] * std::reduce(weights.begin(), weights.end());
  size_t last = 0;
  for (double sum = weights[0]; sum < wanted && last + 1 < weights.size();) sum += weights[++last];
  return std::max(weights[last], settings[kSampleMinP]);
}

int64_t sampled_token(std::vector<double> logits, const double* settings) {
  const auto best = std::ranges::max_element(logits);
  const double largest = *best;
  if (!std::isfinite(largest) || std::ranges::any_of(logits, [](double x) { return std::isnan(x); }))
    return -1;
  if (settings[kSampleTemperature] == 0) return best - logits.begin();
  for (double& x : logits) x = std::exp((x - largest) / settings[kSampleTemperature]);
  const double least = least_kept_weight(logits, settings);
  for (double& x : logits) x = x < least ? 0 : x;
  std::partial_sum(logits.begin(), logits.end(), logits.begin());
  return std::ranges::upper_bound(logits, settings[kSampleDraw] * logits.back()) - logits.begin();
}

// Turns the scores into weights. Returns false if the query gives NaN whatever the values are.
bool weigh(std::vector<ScoredKey>& seen, double sink, UndefinedSoftmax undefined) {
  double largest = sink;
  for (const auto [key, score] : seen) largest = std::isnan(score) ? score : std::max(largest, score);
  double sum = std::exp(sink - largest);
  for (const auto [key, score] : seen) sum += std::exp(score - largest);
  const bool is_zeroed = undefined == UndefinedSoftmax::Guarded
                             ? std::isnan(sum)
                             : undefined == UndefinedSoftmax::Zeros && largest == -HUGE_VAL;
  for (auto& [key, score] : seen) score = is_zeroed ? 0 : std::exp(score - largest) / sum;
  return is_zeroed || !std::isnan(sum);
}

}  // namespace

void compute(const Attention& op, Operands operands, Tensor& output) {
  const std::vector<double> q = operands[kAttentionQ].reals();
  const std::vector<double> k = cached_values(operands[kAttentionK]);
  const std::vector<double> v = cached_values(operands[kAttentionV]);
  const std::vector<double> sinks = operands[kAttentionSinks].reals();
  const std::vector<int64_t> spans = operands[kAttentionSpans].integers();
  const int64_t heads = operands[kAttentionQ].shape[1];
  const int64_t queries = operands[kAttentionQ].shape[2];
  const int64_t depth = operands[kAttentionQ].shape[3];
  const int64_t key_heads = operands[kAttentionK].shape[1];
  const int64_t keys = operands[kAttentionK].shape[2];
  const int64_t width = output.shape()[3];
  const Shape scores = {output.shape()[0], heads, queries, keys};
  const Shape whole = {keys - queries, keys, queries};

  for (int64_t row = 0; row < output.size() / width; ++row) {
    throw_if_cancelled();
    const int64_t query = row % queries;
    const int64_t head = row / queries % heads;
    const int64_t batch = row / queries / heads;
    const int64_t first_key = (batch * key_heads + head / (heads / key_heads)) * keys;
    const int64_t* span = spans.empty() ? whole.data() : &spans[batch * kSpanFields];
    const int64_t position = span[kSpanPosition] + query;
    const int64_t length = query < span[kSpanQueries] ? std::min(span[kSpanKeys], keys) : 0;
    const std::vector<double> bias = score_row(operands[kAttentionBias], scores, row);
    const std::vector<double> mask = score_row(operands[kAttentionMask], scores, row);

    std::vector<ScoredKey> seen;
    for (int64_t key = 0; key < length; ++key) {
      const bool is_masked = !mask.empty() && mask[key] == 0;
      const double added = bias.empty() ? 0 : bias[key];
      if (key < position - op.left_window || key > position + op.right_window ||
          (!op.fill && (is_masked || added == -HUGE_VAL)))
        continue;
      const double* q_row = q.data() + row * depth;
      double score =
          std::inner_product(q_row, q_row + depth, k.data() + (first_key + key) * depth, 0.0) * op.scale;
      if (op.softcap > 0) score = op.softcap * std::tanh(score / op.softcap);
      seen.push_back({key, (is_masked ? *op.fill : score) + added});
    }
    const bool is_defined = length <= 0 || weigh(seen, sinks.empty() ? -HUGE_VAL : sinks[head], op.undefined);
    for (int64_t column = 0; column < width; ++column) {
      double sum = is_defined ? 0 : NAN;
      for (const auto [key, weight] : seen) sum += weight * v[(first_key + key) * width + column];
      output.set_real(((batch * queries + query) * heads + head) * width + column, sum);
    }
  }
}

void compute(const LinearAttention& op, Operands operands, Tensor& output) {
  const LinearAttentionSizes sizes(op, operands);
  const std::vector<double> q = operands[kLinearQ].reals();
  const std::vector<double> k = operands[kLinearK].reals();
  const std::vector<double> v = operands[kLinearV].reals();
  const std::vector<double> initial = operands[kLinearState].reals();
  const std::vector<double> decays = operands[kLinearDecay].reals();
  const std::vector<double> rates = operands[kLinearRate].reals();
  const int64_t depth = sizes.depth, width = sizes.width;
  for (int64_t i = 0; i < output.size(); ++i) output.set_real(i, 0);

  for (int64_t strip = 0; strip < sizes.batch * sizes.heads * width; ++strip) {
    throw_if_cancelled();
    const int64_t column = strip % width, head = strip / width % sizes.heads,
                  batch = strip / width / sizes.heads;
    const int64_t first = strip / width * depth * width + column;
    std::vector<double> state(depth);  // One column.
    for (int64_t i = 0; i < depth && !initial.empty(); ++i) state[i] = initial[first + i * width];
    auto save = [&](int64_t slot) {
      for (int64_t i = 0; i < depth; ++i)
        output.set_real(slot * sizes.state_size() + first + i * width, state[i]);
    };
    for (int64_t t = 0; t < sizes.tokens; ++t) {
      const int64_t token = batch * sizes.tokens + t, own = token * sizes.heads + head;
      const double* key = &k[(token * sizes.key_heads + head / (sizes.heads / sizes.key_heads)) * depth];
      for (int64_t i = 0; i < depth && sizes.decays > 0; ++i)
        state[i] *= decays[own * sizes.decays + i % sizes.decays];
      double update = v[own * width + column];
      if (!rates.empty())
        update = rates[own] * (update - std::inner_product(state.begin(), state.end(), key, 0.0));
      for (int64_t i = 0; i < depth; ++i) state[i] += key[i] * update;
      for (int64_t reader = own * sizes.readers(); reader < (own + 1) * sizes.readers(); ++reader) {
        const double* query = &q[reader / (sizes.heads * sizes.readers() / sizes.query_heads) * depth];
        output.set_real(sizes.snapshots * sizes.state_size() + reader * width + column,
                        op.scale * std::inner_product(state.begin(), state.end(), query, 0.0));
      }
      if (const int64_t slot = t + sizes.snapshots - sizes.tokens; slot >= 0) save(slot);
    }
    save(sizes.snapshots - 1);
  }
}

void compute(const Sample&, Operands operands, Tensor& output) {
  const std::vector<double> logits = operands[0].reals();
  const std::vector<double> settings = operands[1].reals();
  const std::vector<int64_t> penalised = operands[2].integers();
  const int64_t size = operands[0].shape[1], words = operands[2].shape[1];
  for (int64_t row = 0; row < output.size(); ++row) {
    std::vector<double> own(logits.begin() + row * size, logits.begin() + (row + 1) * size);
    const double penalty = settings[row * kSampleFields + kSamplePenalty];
    for (int64_t i = 0; i < std::min(size, 32 * words); ++i) {
      if (penalised[row * words + i / 32] >> i % 32 & 1)
        own[i] = own[i] > 0 ? own[i] / penalty : own[i] * penalty;
    }
    output.set_integer(row, sampled_token(std::move(own), &settings[row * kSampleFields]));
  }
}

}  // namespace nybble::reference
