#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/tensor.h"

namespace nybble {

// A number that becomes known when the model's inputs are.
struct Symbol {
  // A count is the one element of an input, which is never negative.
  enum class Kind { AxisOfInput, CountOfInput, ElementOfNode };
  Kind kind;
  int32_t node;
  int64_t index;
};

// An integer expression over symbols, kept as a polynomial in normal form so that equal sizes
// usually compare equal. Unequal expressions may still have equal values.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}
  Dim(Symbol symbol, std::string name);

  std::optional<int64_t> known() const { return terms_ ? std::nullopt : std::optional(constant_); }
  bool never_negative() const;
  double largest_coefficient() const;  // By magnitude, and with the constant term.
  std::vector<Symbol> symbols() const;
  std::string to_string() const;
  uint64_t hash() const { return hash_ * 0x9e3779b97f4a7c15 + static_cast<uint64_t>(constant_); }

  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && a.hash_ == b.hash_;
  }
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim floor_div(const Dim& a, const Dim& b);  // 0 where b is 0.
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

 private:
  friend class DimEvaluator;
  struct Atom;
  struct Term;
  struct Bounds;
  enum class AtomKind { Symbol, FloorDiv, Min, Max };

  Dim(int64_t constant, std::vector<Term> terms);
  Dim(AtomKind kind, const Dim& a, const Dim& b);
  const std::vector<Term>& terms() const;
  Bounds bounds() const;
  std::optional<Dim> divided_by(const Term& divisor) const;
  static std::optional<bool> is_at_most(const Dim& a, const Dim& b);

  int64_t constant_ = 0;
  uint64_t hash_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = std::vector<Dim>;

Dim is_less(const Dim& a, const Dim& b);  // 1 or 0.
Dim is_equal(const Dim& a, const Dim& b);
Dim product(std::span<const Dim> dims);
Dims to_dims(std::span<const int64_t> shape);
std::optional<Shape> known_shape(const Dims& dims);
std::string to_string(const Dims& dims);

// Evaluates expressions for one set of symbol values, remembering shared parts.
class DimEvaluator {
 public:
  explicit DimEvaluator(std::function<int64_t(const Symbol&)> lookup) : lookup_(std::move(lookup)) {}

  int64_t operator()(const Dim& dim);
  Shape operator()(const Dims& dims);

 private:
  int64_t value_of(const Dim::Atom& atom);

  std::function<int64_t(const Symbol&)> lookup_;
  std::unordered_map<uint64_t, int64_t> atoms_;
};

}  // namespace nybble
