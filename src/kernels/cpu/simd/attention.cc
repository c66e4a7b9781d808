// Softmax is taken a block of keys at a time, rescaling what came before whenever a maximum grows.
#include "kernels/cpu/simd/math.h"
#include "kernels/cpu/simd/register_tile.h"

NYBBLE_BEGIN_KERNELS
namespace nybble::cpu::NYBBLE_BUILD {
namespace {

constexpr int64_t kQueries = kPanelVectors * kLanes;
constexpr int64_t kKeys = 96;
// Starting above minus infinity keeps blocks that are wholly masked from giving NaN.
constexpr float kFirstMaximum = std::numeric_limits<float>::lowest();

int64_t scratch_bytes(int64_t depth, int64_t width) {
  return (depth + width + 2 * kKeys) * kQueries * sizeof(float) + (kKeys + width) * sizeof(void*);
}

// Each lane holds a query, so softmax needs no sums across lanes, and keys and values are read in place.
class ManyQueries {
 public:
  ManyQueries(const AttentionBlock& block, void* scratch)
      : block_(block),
        vectors_((block.queries + kLanes - 1) / kLanes),
        stride_(vectors_ * kLanes),
        queries_(static_cast<float*>(scratch)),
        outputs_(queries_ + block.depth * stride_),
        scores_(outputs_ + block.width * stride_),
        mask_(scores_ + kKeys * stride_),
        key_rows_(reinterpret_cast<const std::byte**>(mask_ + kKeys * stride_)),
        value_columns_(key_rows_ + kKeys) {}

  void run() {
    std::fill(queries_, block_.queries == stride_ ? queries_ : outputs_, 0.0F);
    std::fill(outputs_, scores_, 0.0F);
    maxima_.fill(kFirstMaximum);
    kLayout.transpose(sizeof(float),
                      {block_.q.first, block_.q.stride, queries_, stride_, block_.queries, block_.depth});
    for (int64_t e = 0; e < block_.width; ++e)
      value_columns_[e] = reinterpret_cast<const std::byte*>(block_.v.first + e);
    const int64_t keys = std::min(block_.keys, block_.first_query_sees + block_.queries - 1);
    for (int64_t first = 0; first < keys; first += kKeys) {
      const int64_t count = std::min(kKeys, keys - first);
      score(first, count);
      for (int64_t lane = 0; lane < stride_; lane += kLanes) weigh(first, count, lane);
      mix(first, count);
    }
    for (int64_t lane = 0; lane < stride_; lane += kLanes)
      rescale(lane, block_.keys == 0 ? splat(0) : hn::Div(splat(1), load<float>(&sums_[lane])));
    kLayout.transpose(sizeof(float),
                      {outputs_, stride_, block_.output, block_.output_stride, block_.width, block_.queries});
  }

 private:
  bool mask_is_matrix() const { return block_.mask.first != nullptr && block_.mask.stride != 0; }

  PanelProduct product_of(const float* panel, float* sums) const {
    return {.segment_count = 1,
            .weights = reinterpret_cast<const std::byte*>(panel),
            .weight_step = stride_ * kLaneBytes,
            .vectors = vectors_,
            .sums = sums,
            .sums_stride = stride_};
  }

  void score(int64_t first, int64_t count) {
    for (int64_t t = 0; t < count; ++t)
      key_rows_[t] = reinterpret_cast<const std::byte*>(block_.k.first + (first + t) * block_.k.stride);
    const Segment all{0, block_.depth};
    PanelProduct product = product_of(queries_, scores_);
    product.rows = key_rows_;
    product.row_count = count;
    product.segments = &all;
    block_.depth > 0 ? kFloatProducts.multiply(product) : std::fill(scores_, mask_, 0.0F);
    if (!mask_is_matrix()) return;
    const bool varies = block_.mask_varies_by_key;
    if (block_.queries != stride_) std::fill_n(mask_, count * stride_, 0.0F);
    kLayout.transpose(sizeof(float), {block_.mask.first + (varies ? first : 0), block_.mask.stride, mask_,
                                      stride_, block_.queries, varies ? count : 1});
  }

  // Turns one vector of queries' scores into weights.
  void weigh(int64_t first, int64_t count, int64_t lane) {
    const int64_t stride = stride_;
    const int64_t mask_step = block_.mask_varies_by_key ? 1 : 0;
    const float* mask_row = block_.mask.first;
    const float* mask_matrix = mask_is_matrix() ? mask_ + lane : nullptr;
    const int64_t seen_by_all = block_.first_query_sees + lane - first;
    const Floats scale = splat(block_.scale);
    const Floats old_maximum = load<float>(&maxima_[lane]);
    float* scores = scores_ + lane;
    Floats maximum = old_maximum;
    for (int64_t t = 0; t < count; ++t) {
      const Floats mask = mask_matrix != nullptr ? load<float>(mask_matrix + t * mask_step * stride)
                          : mask_row != nullptr  ? splat(mask_row[(first + t) * mask_step])
                                                 : splat(0);
      Floats score = hn::MulAdd(load<float>(scores + t * stride), scale, mask);
      if (t >= seen_by_all)
        score =
            hn::IfThenElse(hn::FirstN(kF32, std::min(t - seen_by_all + 1, kLanes)), splat(-kInfinity), score);
      store(score, scores + t * stride);
      maximum = hn::Max(score, maximum);
    }
    Floats sum = splat(0);
    for (int64_t t = 0; t < count; ++t) {
      const Floats weight = exp_of_negative(hn::Sub(load<float>(scores + t * stride), maximum));
      store(weight, scores + t * stride);
      sum = hn::Add(sum, weight);
    }
    const Floats decay = exp_of_negative(hn::Sub(old_maximum, maximum));
    store(maximum, &maxima_[lane]);
    store(hn::MulAdd(load<float>(&sums_[lane]), decay, sum), &sums_[lane]);
    if (first > 0) rescale(lane, decay);
  }

  void rescale(int64_t lane, Floats factor) {
    for (float *row = outputs_ + lane, *end = scores_; row < end; row += stride_)
      store(hn::Mul(load<float>(row), factor), row);
  }

  void mix(int64_t first, int64_t count) {
    const int64_t step = block_.v.stride * kLaneBytes;
    const Segment keys{first * step, count};
    PanelProduct product = product_of(scores_, outputs_);
    product.rows = value_columns_;
    product.row_count = block_.width;
    product.segments = &keys;
    product.row_step = step;
    product.start = outputs_;
    product.start_stride = stride_;
    kFloatProducts.multiply(product);
  }

  const AttentionBlock& block_;
  int64_t vectors_, stride_;
  float *queries_, *outputs_, *scores_, *mask_;  // Each row of these has a lane for each query.
  const std::byte **key_rows_, **value_columns_;
  std::array<float, kQueries> maxima_{}, sums_{};
};

HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  Floats sum = splat(0);
  for_each_vector(count, [&](int64_t i, int64_t part) NYBBLE_LAMBDA {
    sum = hn::MulAdd(load_up_to(kF32, a + i, part), load_up_to(kF32, b + i, part), sum);
  });
  return hn::ReduceSum(kF32, sum);
}

void attend_one(const AttentionBlock& block, int64_t query) {
  const float* q = block.q.first + query * block.q.stride;
  float* output = block.output + query * block.output_stride;
  std::fill_n(output, block.width, 0.0F);
  float maximum = kFirstMaximum;
  float sum = 0;
  const int64_t keys = std::min(block.keys, block.first_query_sees + query);
  for (int64_t first = 0; first < keys; first += kKeys) {
    const int64_t count = std::min(kKeys, keys - first);
    const float old_maximum = maximum;
    std::array<float, kKeys> weights;
    weights.fill(-kInfinity);
    for (int64_t t = 0; t < count; ++t) {
      weights[t] = dot(q, block.k.first + (first + t) * block.k.stride, block.depth) * block.scale;
      if (block.mask.first != nullptr)
        weights[t] +=
            block.mask.first[query * block.mask.stride + (block.mask_varies_by_key ? first + t : 0)];
      maximum = std::max(maximum, weights[t]);
    }
    Floats sums = splat(0);
    for (int64_t t = 0; t < count; t += kLanes) {
      const Floats weight = exp_of_negative(hn::Sub(load<float>(&weights[t]), splat(maximum)));
      store(weight, &weights[t]);
      sums = hn::Add(sums, weight);
    }
    const Floats decay = exp_of_negative(splat(old_maximum - maximum));
    sum = sum * hn::GetLane(decay) + hn::ReduceSum(kF32, sums);
    for_each_vector(block.width, [&](int64_t e, int64_t part) NYBBLE_LAMBDA {
      const auto add = [&](int64_t t, Floats mixed) NYBBLE_LAMBDA {
        return hn::MulAdd(splat(weights[t]),
                          load_up_to(kF32, block.v.first + (first + t) * block.v.stride + e, part), mixed);
      };
      Floats even = hn::Mul(load_up_to(kF32, output + e, part), decay);
      Floats odd = splat(0);
      for (int64_t t = 0; t < count; t += 2) {
        even = add(t, even);
        if (t + 1 < count) odd = add(t + 1, odd);
      }
      store_up_to(hn::Add(even, odd), output + e, part);
    });
  }
  for_each_vector(block.keys == 0 ? 0 : block.width, [&](int64_t e, int64_t part) NYBBLE_LAMBDA {
    store_up_to(hn::Div(load_up_to(kF32, output + e, part), splat(sum)), output + e, part);
  });
}

void attend(const AttentionBlock& block, void* scratch) {
  // The product kernel cannot step through values that are broadcast along the keys.
  if (block.queries * 4 > kLanes && block.v.stride != 0) return ManyQueries(block, scratch).run();
  for (int64_t query = 0; query < block.queries; ++query) attend_one(block, query);
}

}  // namespace

constinit const AttentionKernels kAttention = {kQueries, scratch_bytes, attend};

}  // namespace nybble::cpu::NYBBLE_BUILD
NYBBLE_END_KERNELS
