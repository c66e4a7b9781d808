#pragma once

#include <vector>

namespace nybble {

// Grows without moving its elements, like std::deque, but keeps large ones side by side too.
template <class T>
class StableVector {
 public:
  StableVector() = default;
  StableVector(const StableVector& other) {
    for (size_t i = 0; i < other.size(); ++i) push_back(other[i]);
  }
  StableVector(StableVector&&) noexcept = default;
  StableVector& operator=(StableVector other) noexcept {
    chunks_.swap(other.chunks_);
    return *this;
  }

  size_t size() const { return chunks_.empty() ? 0 : (chunks_.size() - 1) * kChunk + chunks_.back().size(); }
  T& operator[](size_t i) { return chunks_[i / kChunk][i % kChunk]; }
  const T& operator[](size_t i) const { return chunks_[i / kChunk][i % kChunk]; }

  T& push_back(T value) {
    if (chunks_.empty() || chunks_.back().size() == kChunk) chunks_.emplace_back().reserve(kChunk);
    return chunks_.back().emplace_back(std::move(value));
  }

 private:
  static constexpr size_t kChunk = 64;

  std::vector<std::vector<T>> chunks_;
};

}  // namespace nybble
