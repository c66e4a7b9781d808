#include "ir/dim.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/arithmetic.h"

namespace nybble {
namespace {

constexpr int kMaxDepth = 200;
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxFactors = 64;
constexpr long double kLargestAxis = 0x1p48L;

uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t x = (seed ^ (seed >> 29)) * 0x9e3779b97f4a7c15 + value + 0x632be59bd9b4e019;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

[[noreturn]] void fail_too_complex() {
  fail(ErrorKind::Unsupported, "the arithmetic on shapes is too complex");
}

}  // namespace

struct Dim::Bounds {
  long double low;
  long double high;

  Bounds operator*(const Bounds& other) const {
    const auto [least, most] =
        std::minmax({low * other.low, low * other.high, high * other.low, high * other.high});
    return {std::max(least, -0x1p200L), std::min(most, 0x1p200L)};
  }
};

// A factor that the polynomial form cannot see into. Atoms are identified by their hash.
struct Dim::Atom {
  AtomKind kind = AtomKind::Symbol;
  Symbol symbol{};
  std::string name;
  Dim a, b;
  uint64_t hash = 0;
  int depth = 0;
  Bounds bounds{};
};

struct Dim::Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
  uint64_t hash = 0;  // Of the factors alone.
};

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  for (Term& term : terms) {
    if (term.factors.size() > kMaxFactors) fail_too_complex();
    std::ranges::sort(term.factors, {}, &Atom::hash);
    term.hash = 0;
    for (const auto& factor : term.factors) term.hash = mix(term.hash, factor->hash);
  }
  std::ranges::sort(terms, {}, &Term::hash);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().hash == term.hash) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > kMaxTerms) fail_too_complex();
  for (const Term& term : merged) hash_ = mix(mix(hash_, term.hash), term.coefficient);
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Dim::Dim(Symbol symbol, std::string name) {
  auto atom = std::make_shared<Atom>();
  atom->symbol = symbol;
  atom->name = std::move(name);
  atom->hash = mix(mix(static_cast<uint64_t>(symbol.kind), symbol.node), symbol.index);
  atom->bounds =
      symbol.kind != Symbol::Kind::ElementOfNode ? Bounds{0, kLargestAxis} : Bounds{-0x1p63L, 0x1p63L};
  *this = Dim(0, {Term{1, {atom}}});
}

Dim::Dim(AtomKind kind, const Dim& a, const Dim& b) {
  auto atom = std::make_shared<Atom>();
  atom->kind = kind;
  atom->a = a;
  atom->b = b;
  atom->hash = static_cast<uint64_t>(kind) + 100;
  for (const Dim* operand : {&a, &b}) {
    atom->hash = mix(mix(atom->hash, operand->hash_), operand->constant_);
    for (const Term& term : operand->terms()) {
      for (const auto& factor : term.factors) atom->depth = std::max(atom->depth, factor->depth + 1);
    }
  }
  if (atom->depth > kMaxDepth) fail_too_complex();
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  if (kind == AtomKind::Min) {
    atom->bounds = {std::min(x.low, y.low), std::min(x.high, y.high)};
  } else if (kind == AtomKind::Max) {
    atom->bounds = {std::max(x.low, y.low), std::max(x.high, y.high)};
  } else if (b.known() > 0) {
    atom->bounds = {std::floor(x.low / y.low), std::floor(x.high / y.low)};
  } else {
    const long double largest = std::max(std::abs(x.low), std::abs(x.high));
    atom->bounds = {x.low >= 0 && y.low >= 0 ? 0 : -largest, largest};
  }
  *this = Dim(0, {Term{1, {atom}}});
}

const std::vector<Dim::Term>& Dim::terms() const {
  static const std::vector<Term> kNone;
  return terms_ ? *terms_ : kNone;
}

Dim::Bounds Dim::bounds() const {
  auto exactly = [](long double value) { return Bounds{value, value}; };
  Bounds total = exactly(constant_);
  for (const Term& term : terms()) {
    Bounds range = exactly(term.coefficient);
    for (const auto& factor : term.factors) range = range * factor->bounds;
    total = {total.low + range.low, total.high + range.high};
  }
  return total;
}

bool Dim::never_negative() const { return bounds().low >= 0; }

double Dim::largest_coefficient() const {
  double largest = std::abs(static_cast<double>(constant_));
  for (const Term& term : terms())
    largest = std::max(largest, std::abs(static_cast<double>(term.coefficient)));
  return largest;
}

std::vector<Symbol> Dim::symbols() const {
  std::vector<Symbol> found;
  std::unordered_set<uint64_t> seen;
  for (std::vector<const Dim*> pending = {this}; !pending.empty();) {
    const Dim* dim = pending.back();
    pending.pop_back();
    for (const Term& term : dim->terms()) {
      for (const auto& atom : term.factors) {
        if (!seen.insert(atom->hash).second) continue;
        if (atom->kind == AtomKind::Symbol) found.push_back(atom->symbol);
        pending.insert(pending.end(), {&atom->a, &atom->b});
      }
    }
  }
  return found;
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.known() && b.known()) return constant;
  std::vector<Dim::Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {constant, std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return checked_multiply(a.constant_, b.constant_);
  auto with_constant = [](const Dim& dim) {
    std::vector<Dim::Term> terms = dim.terms();
    if (dim.constant_ != 0) terms.push_back({dim.constant_, {}});
    return terms;
  };
  std::vector<Dim::Term> terms;
  for (const Dim::Term& x : with_constant(a)) {
    for (Dim::Term y : with_constant(b)) {
      y.coefficient = checked_multiply(x.coefficient, y.coefficient);
      y.factors.insert(y.factors.end(), x.factors.begin(), x.factors.end());
      terms.push_back(std::move(y));
    }
  }
  return {0, std::move(terms)};
}

std::optional<Dim> Dim::divided_by(const Term& divisor) const {
  if (constant_ != 0 || divisor.coefficient < 0) return {};
  std::vector<Term> quotient = terms();
  for (Term& term : quotient) {
    if (term.coefficient % divisor.coefficient != 0) return {};
    term.coefficient /= divisor.coefficient;
    for (const auto& factor : divisor.factors) {
      const auto found = std::ranges::find(term.factors, factor->hash, &Atom::hash);
      if (found == term.factors.end()) return {};
      term.factors.erase(found);
    }
  }
  return Dim(0, std::move(quotient));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return floor_quotient(a.constant_, b.constant_);
  if (b.known() > 0) {
    // Whole multiples move out of the division, so that windows of equal reach get equal sizes.
    std::vector<Dim::Term> whole;
    std::vector<Dim::Term> rest;
    for (Dim::Term term : a.terms()) {
      const bool divides = term.coefficient % b.constant_ == 0;
      if (divides) term.coefficient /= b.constant_;
      (divides ? whole : rest).push_back(std::move(term));
    }
    const int64_t steps = floor_quotient(a.constant_, b.constant_);
    const Dim remainder(a.constant_ - checked_multiply(steps, b.constant_), std::move(rest));
    return Dim(steps, std::move(whole)) +
           (remainder.known() ? 0 : Dim(Dim::AtomKind::FloorDiv, remainder, b));
  }
  if (b.constant_ == 0 && b.terms().size() == 1) {
    if (auto quotient = a.divided_by(b.terms()[0])) return *quotient;
  }
  return {Dim::AtomKind::FloorDiv, a, b};
}

std::optional<bool> Dim::is_at_most(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return a.constant_ <= b.constant_;
  // Constants are set apart because models use the extremes of int64 to mean "to the end".
  const Bounds gap = (Dim(0, b.terms()) - Dim(0, a.terms())).bounds();
  const long double offset = static_cast<long double>(b.constant_) - a.constant_;
  if (gap.low + offset >= 0) return true;
  if (gap.high + offset <= 0) return false;
  return {};
}

Dim min(const Dim& a, const Dim& b) {
  if (auto first = Dim::is_at_most(a, b)) return *first ? a : b;
  return {Dim::AtomKind::Min, a, b};
}

Dim max(const Dim& a, const Dim& b) {
  if (auto first = Dim::is_at_most(a, b)) return *first ? b : a;
  return {Dim::AtomKind::Max, a, b};
}

std::string Dim::to_string() const {
  std::vector<std::string> summands;
  for (const Term& term : terms()) {
    std::vector<std::string> factors;
    if (term.coefficient != 1) factors.push_back(std::to_string(term.coefficient));
    for (const auto& atom : term.factors) {
      const char* function = atom->kind == AtomKind::Min   ? "min"
                             : atom->kind == AtomKind::Max ? "max"
                                                           : "div";
      if (atom->kind == AtomKind::Symbol) {
        factors.push_back(atom->name);
      } else if (atom->depth > 3) {
        factors.emplace_back("?");
      } else {
        factors.push_back(text("{}({},{})", function, atom->a.to_string(), atom->b.to_string()));
      }
    }
    summands.push_back(join(factors, "*"));
  }
  if (constant_ != 0 || summands.empty()) summands.push_back(std::to_string(constant_));
  return join(summands, "+");
}

Dim is_less(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return *a.known() < *b.known() ? 1 : 0;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim product(std::span<const Dim> dims) {
  Dim total = 1;
  for (const Dim& dim : dims) total = total * dim;
  return total;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

std::optional<Shape> known_shape(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) {
    if (!dim.known()) return {};
    shape.push_back(*dim.known());
  }
  return shape;
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> sizes;
  for (const Dim& dim : dims) sizes.push_back(dim.to_string());
  return text("[{}]", join(sizes, ","));
}

int64_t DimEvaluator::operator()(const Dim& dim) {
  int64_t total = dim.constant_;
  for (const Dim::Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const auto& factor : term.factors) value = checked_multiply(value, value_of(*factor));
    total = checked_add(total, value);
  }
  return total;
}

Shape DimEvaluator::operator()(const Dims& dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) shape.push_back((*this)(dim));
  return shape;
}

int64_t DimEvaluator::value_of(const Dim::Atom& atom) {
  if (const auto found = atoms_.find(atom.hash); found != atoms_.end()) return found->second;
  const int64_t a = (*this)(atom.a);
  const int64_t b = (*this)(atom.b);
  int64_t value = 0;
  switch (atom.kind) {
    case Dim::AtomKind::Symbol: value = lookup_(atom.symbol); break;
    case Dim::AtomKind::FloorDiv: value = floor_quotient(a, b); break;
    case Dim::AtomKind::Min: value = std::min(a, b); break;
    case Dim::AtomKind::Max: value = std::max(a, b); break;
  }
  return atoms_[atom.hash] = value;
}

}  // namespace nybble
