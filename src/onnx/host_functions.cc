#include "onnx/host_functions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/cancel.h"
#include "base/error.h"

namespace nybble::onnx {
namespace {

template <class Bits>
Shape find_set_bits(const Tensor& x) {
  const Bits all = std::numeric_limits<Bits>::max();
  const Bits mask = is_float(x.dtype()) ? all >> 1 : all;  // Zero has either sign.
  const Bits* elements = x.data<Bits>();
  Shape positions;
  for (int64_t i = 0, size = x.size(); i < size; ++i) {
    if ((elements[i] & mask) != 0) positions.push_back(i);
  }
  return positions;
}

struct Box {
  std::array<float, 2> low, high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box box_at(const Tensor& boxes, int64_t index, bool centred) {
  Box box{};
  for (const int axis : {0, 1}) {
    const auto a = static_cast<float>(boxes.real(4 * index + axis));
    const auto b = static_cast<float>(boxes.real(4 * index + axis + 2));
    box.low[axis] = centred ? a - b / 2 : std::min(a, b);
    box.high[axis] = centred ? a + b / 2 : std::max(a, b);
  }
  return box;
}

// Laid out so that the compiler tests several at once. Unused places hold empty boxes, which meet none.
class KeptBoxes {
 public:
  int64_t size() const { return size_; }

  void add(const Box& box) {
    const int64_t place = size_++ % kWidth;
    if (place == 0) blocks_.emplace_back();
    Block& block = blocks_.back();
    for (const int axis : {0, 1}) {
      block.low[axis][place] = box.low[axis];
      block.high[axis][place] = box.high[axis];
    }
    block.area[place] = box.area();
  }

  // Whether the intersection over the union of `box` and any of them is above `limit`.
  bool covers(const Box box, float limit) const {
    if (limit < 0) return size_ > 0;
    const float area = box.area();
    return std::ranges::any_of(blocks_, [&](const Block& block) {
      int count = 0;
      for (int i = 0; i < kWidth; ++i) {
        const float down = std::min(block.high[0][i], box.high[0]) - std::max(block.low[0][i], box.low[0]);
        const float across = std::min(block.high[1][i], box.high[1]) - std::max(block.low[1][i], box.low[1]);
        const float shared = down * across;
        count += static_cast<int>(down > 0) & static_cast<int>(across > 0) &
                 static_cast<int>(shared / (block.area[i] + area - shared) > limit);
      }
      return count > 0;
    });
  }

 private:
  static constexpr int kWidth = 16;
  struct Block {
    float low[2][kWidth], high[2][kWidth], area[kWidth];
  };

  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

struct Candidate {
  double score;
  int64_t box;
};

// In the order of the values. Both zeros are one, and so are all NaNs, which come last.
int64_t sort_key(const Tensor& x, int64_t index) {
  if (!is_float(x.dtype())) return x.integer(index) ^ (x.dtype() == DType::U64 ? INT64_MIN : 0);
  const double value = x.real(index);
  if (std::isnan(value)) return INT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

}  // namespace

Shape find_nonzero(const Tensor& x) {
  if (is_storage_only(x.dtype())) {  // Their zeros differ.
    Tensor flags(DType::Bool, x.shape());
    for (int64_t i = 0; i < x.size(); ++i) flags.set_integer(i, x.real(i) != 0 ? 1 : 0);
    return find_nonzero(flags);
  }
  switch (size_of(x.dtype())) {
    case 1: return find_set_bits<uint8_t>(x);
    case 2: return find_set_bits<uint16_t>(x);
    case 4: return find_set_bits<uint32_t>(x);
    default: return find_set_bits<uint64_t>(x);
  }
}

Shape suppress(const Tensor& boxes, const Tensor& scores, const Suppression& settings) {
  const int64_t count = scores.shape()[2];
  Shape selected;
  for (int64_t first = 0; first < scores.size(); first += count) {
    std::vector<Candidate> candidates;
    for (int64_t box = 0; box < count; ++box) {
      if (const double score = scores.real(first + box); score > settings.least_score)
        candidates.push_back({score, box});
    }
    // A heap, since most runs stop after a few of many candidates.
    const auto is_worse = [](const Candidate& a, const Candidate& b) {
      return a.score < b.score || (a.score == b.score && a.box > b.box);
    };
    std::ranges::make_heap(candidates, is_worse);
    const int64_t first_box = first / count / scores.shape()[1] * count;
    for (KeptBoxes kept; !candidates.empty() && kept.size() < settings.most_boxes; candidates.pop_back()) {
      throw_if_cancelled();
      std::ranges::pop_heap(candidates, is_worse);
      const Box box = box_at(boxes, first_box + candidates.back().box, settings.centred);
      if (kept.covers(box, static_cast<float>(settings.largest_overlap))) continue;
      kept.add(box);
      selected.push_back(first + candidates.back().box);
    }
  }
  return selected;
}

std::pair<Shape, Shape> group_rows(const Tensor& x) {
  const int64_t count = x.shape()[0], width = x.shape()[1];
  std::vector<int64_t> keys(x.size());
  for (int64_t i = 0; i < x.size(); ++i) keys[i] = sort_key(x, i);
  const auto keys_of = [&](int64_t row) { return std::span(keys).subspan(row * width, width); };
  Shape order(count), leaders(count), firsts;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, keys_of);
  for (const int64_t row : order) {
    if (firsts.empty() || !std::ranges::equal(keys_of(row), keys_of(firsts.back()))) firsts.push_back(row);
    leaders[row] = firsts.back();
  }
  return {leaders, firsts};
}

// Gaussian elimination with partial pivoting.
void find_determinants(const Tensor& matrices, Tensor& output) {
  const int64_t size = matrices.shape().back();
  std::vector<std::vector<double>> rows(size, std::vector<double>(size));
  for (int64_t matrix = 0; matrix < output.size(); ++matrix) {
    for (int64_t i = 0; i < size * size; ++i)
      rows[i / size][i % size] = matrices.real(matrix * size * size + i);
    double result = 1;
    for (int64_t k = 0; k < size && result != 0; ++k) {
      const auto pivot = std::ranges::max_element(rows.begin() + k, rows.end(), {},
                                                  [&](const auto& row) { return std::abs(row[k]); });
      result *= pivot == rows.begin() + k ? (*pivot)[k] : -(*pivot)[k];
      std::swap(*pivot, rows[k]);
      for (int64_t i = k + 1; i < size; ++i) {
        for (int64_t j = size; j-- > k;) rows[i][j] -= rows[i][k] / rows[k][k] * rows[k][j];
      }
    }
    output.set_real(matrix, result);
  }
}

void pool_regions(const Tensor& images, const Tensor& boxes, float scale, Tensor& output) {
  const Shape& shape = images.shape();
  const int64_t rows = output.shape()[2], columns = output.shape()[3];
  auto* next = output.mutable_data<float>();
  for (int64_t plane = 0; plane < output.size() / (rows * columns); ++plane) {
    throw_if_cancelled();
    const float* box = boxes.data<float>() + plane / shape[1] * 5;
    if (!(box[0] >= 0 && box[0] < static_cast<float>(shape[0])))
      fail(ErrorKind::InvalidArgument, "image {} is out of range for a batch of {}", box[0], shape[0]);
    // The pixels of a bin along the axis whose coordinates are at `slot` and two further on.
    const auto span_of = [&](int slot, int64_t bin, int64_t bins, int64_t size) {
      const float start = std::round(box[slot] * scale);
      const float step = std::max(std::round(box[slot + 2] * scale) - start + 1, 1.0F) / bins;
      const auto inside = [&](float at) {
        return static_cast<int64_t>(std::fmin(std::fmax(at + start, 0), size));
      };
      return std::pair(inside(std::floor(bin * step)), inside(std::ceil((bin + 1) * step)));
    };
    const float* pixels = images.data<float>() +
                          (static_cast<int64_t>(box[0]) * shape[1] + plane % shape[1]) * shape[2] * shape[3];
    for (int64_t bin = 0; bin < rows * columns; ++bin) {
      const auto [top, bottom] = span_of(2, bin / columns, rows, shape[2]);
      const auto [left, right] = span_of(1, bin % columns, columns, shape[3]);
      float largest = top < bottom && left < right ? -HUGE_VALF : 0;
      for (int64_t y = top; y < bottom; ++y) {
        for (int64_t x = left; x < right; ++x) largest = std::max(largest, pixels[y * shape[3] + x]);
      }
      *next++ = largest;
    }
  }
}

void find_classes(const Tensor& totals, const Tensor& draws, Tensor& output) {
  const int64_t classes = totals.shape()[1];
  for (int64_t i = 0; i < output.size(); ++i) {
    const float* row = totals.data<float>() + i / output.shape()[1] * classes;
    output.set_integer(i, std::upper_bound(row, row + classes - 1, draws.real(i) * row[classes - 1]) - row);
  }
}

void RandomStream::fill(Distribution distribution, Tensor& output) {
  const std::scoped_lock lock(mutex_);
  const auto draw = [&](auto source) {
    std::generate_n(output.mutable_data<float>(), output.size(), [&] { return source(engine_); });
  };
  distribution == Distribution::Normal ? draw(std::normal_distribution<float>())
                                       : draw(std::uniform_real_distribution<float>());
}

}  // namespace nybble::onnx
