// The fast Fourier transform of any length, in Stockham's form, which needs no reordering. A length with a
// large prime factor becomes a convolution of a longer, smooth one (Bluestein's algorithm).
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

namespace nybble {

// V is a float type, or a vector of one with a transform in each lane.
template <class V>
struct Complex {
  V re, im;

  Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  template <class T>
  Complex operator*(Complex<T> other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  Complex conjugate() const { return {re, -im}; }
};

template <class T>
class FourierPlan {
 public:
  explicit FourierPlan(int64_t length) : length_(length), size_(length) {
    if (!factor()) {
      size_ = INT64_MAX;
      for (const int64_t odd : {1, 3, 5})
        size_ = std::min<int64_t>(size_, odd * std::bit_ceil<uint64_t>(2 * length / odd + 1));
      factor();
    }
    roots_.reserve(size_);
    for (int64_t i = 0; i < size_; ++i)
      roots_.push_back(2 * i > size_ ? roots_[size_ - i].conjugate() : root(i, size_));
    if (size_ != length_) prepare_chirp();
  }

  int64_t size() const { return size_; }  // Of the transforms that are taken.
  const std::vector<int>& radices() const { return radices_; }
  const std::vector<Complex<T>>& roots() const { return roots_; }
  // Both are empty unless the size is not the length. The filter is the spectrum of the conjugate chirp.
  const std::vector<Complex<T>>& chirp() const { return chirp_; }
  const std::vector<Complex<T>>& filter() const { return filter_; }

  // Both arrays hold size() values, of which the first `length` are given. Returns the one with the result.
  template <class V>
  Complex<V>* transform(Complex<V>* data, Complex<V>* spare) const {
    if (chirp_.empty()) return run_stages(data, spare);
    for (int64_t i = 0; i < size_; ++i) data[i] = i < length_ ? data[i] * chirp_[i] : Complex<V>{};
    if (run_stages(data, spare) == spare) std::swap(data, spare);
    for (int64_t i = 0; i < size_; ++i) data[i] = (data[i] * filter_[i]).conjugate();
    data = run_stages(data, spare);
    for (int64_t i = 0; i < length_; ++i) data[i] = data[i].conjugate() * chirp_[i];
    return data;
  }

 private:
  static Complex<T> root(int64_t step, int64_t period) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(period);
    return {static_cast<T>(std::cos(angle)), 2 * step == period ? 0 : static_cast<T>(std::sin(angle))};
  }

  bool factor() {
    radices_.clear();
    int64_t rest = size_;
    // With the odd ones first, the middle bin of a real signal meets no root, and stays real.
    for (const int radix : {7, 5, 3, 4, 2}) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    }
    return rest == 1;
  }

  void prepare_chirp() {
    std::vector<Complex<T>> taps(size_), spare(size_);
    for (int64_t i = 0; i < length_; ++i) {
      chirp_.push_back(root(i * i % (2 * length_), 2 * length_));
      taps[i] = taps[(size_ - i) % size_] = chirp_[i].conjugate() * Complex<T>{1 / static_cast<T>(size_), 0};
    }
    filter_ = std::move(run_stages(taps.data(), spare.data()) == taps.data() ? taps : spare);
  }

  template <class V>
  Complex<V>* run_stages(Complex<V>* data, Complex<V>* spare) const {
    static constexpr std::array kStages = {&FourierPlan::stage<2, V>, &FourierPlan::stage<3, V>,
                                           &FourierPlan::stage<4, V>, &FourierPlan::stage<5, V>,
                                           &FourierPlan::stage<7, V>};
    for (int64_t stride = 1; const int radix : radices_) {
      (this->*kStages[std::min(radix, 6) - 2])(data, spare, stride);
      std::swap(data, spare);
      stride *= radix;
    }
    return data;
  }

  // Splits each of `stride` interleaved transforms into kRadix shorter ones.
  template <int kRadix, class V>
  void stage(const Complex<V>* input, Complex<V>* output, int64_t stride) const {
    const int64_t part = size_ / kRadix;
    for (int64_t first = 0; first < part; first += stride) {
      for (int64_t q = 0; q < stride; ++q) {
        const std::array<Complex<V>, kRadix> y = butterfly<kRadix>(input + first + q, part);
        output[first * kRadix + q] = y[0];
#pragma GCC unroll 8
        for (int k = 1; k < kRadix; ++k) output[first * kRadix + k * stride + q] = y[k] * roots_[first * k];
      }
    }
  }

  // The transform of kRadix values that lie `part` apart.
  template <int kRadix, class V>
  [[gnu::always_inline]] std::array<Complex<V>, kRadix> butterfly(const Complex<V>* x, int64_t part) const {
    if constexpr (kRadix == 2) {
      return {x[0] + x[part], x[0] - x[part]};
    } else if constexpr (kRadix == 4) {
      const auto [a, b] = butterfly<2>(x, 2 * part);
      const auto [c, d] = butterfly<2>(x + part, 2 * part);
      return {a + c, b + Complex<V>{d.im, -d.re}, a - c, b - Complex<V>{d.im, -d.re}};
    } else {
      // Inputs j and kRadix - j meet conjugate roots, and so do outputs k and kRadix - k.
      std::array<Complex<V>, kRadix> y;
      y.fill(x[0]);
#pragma GCC unroll 4
      for (int j = 1; 2 * j < kRadix; ++j) {
        const auto [sum, gap] = butterfly<2>(x + j * part, (kRadix - 2 * j) * part);
        y[0] = y[0] + sum;
#pragma GCC unroll 4
        for (int k = 1; 2 * k < kRadix; ++k) {
          const Complex<T> w = roots_[j * k % kRadix * part];
          const Complex<V> even{sum.re * w.re, sum.im * w.re}, odd{-gap.im * w.im, gap.re * w.im};
          y[k] = y[k] + (even + odd);
          y[kRadix - k] = y[kRadix - k] + (even - odd);
        }
      }
      return y;
    }
  }

  int64_t length_, size_;
  std::vector<int> radices_;
  std::vector<Complex<T>> roots_, chirp_, filter_;
};

}  // namespace nybble
