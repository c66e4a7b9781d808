#include "quantize/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace nybble::quantize {
namespace {

constexpr size_t kMostTrials = 56;
constexpr size_t kMostKinds = 12;
constexpr size_t kRunsOfNeighbours = 24;
constexpr int kFittingSweeps = 30;
constexpr double kLeastLoss = 1e-12;
constexpr double kGreatestLoss = 100;

using Positions = std::vector<size_t>;

// The rarest kinds count as one.
std::vector<Positions> by_kind(std::span<const Suspect> suspects) {
  std::map<std::string, Positions> named;
  for (size_t i = 0; i < suspects.size(); ++i) named[suspects[i].kind].push_back(i);
  std::vector<Positions> kinds;
  for (auto& [name, members] : named) kinds.push_back(std::move(members));
  std::ranges::stable_sort(kinds, std::greater(), &Positions::size);
  for (; kinds.size() > kMostKinds; kinds.pop_back())
    std::ranges::copy(kinds.back(), std::back_inserter(kinds[kMostKinds - 1]));
  return kinds;
}

double bounded_loss(double loss) {
  return std::isnan(loss) ? kGreatestLoss : std::clamp(loss, kLeastLoss, kGreatestLoss);
}

class LossFit {
 public:
  explicit LossFit(std::span<const Suspect> suspects) : alone_(suspects.size()) {
    for (const Suspect& suspect : suspects) guesses_.push_back(bounded_loss(suspect.own_noise));
  }

  size_t trials() const { return sums_.size(); }
  bool is_known(size_t suspect) const { return alone_[suspect]; }

  void add(const Positions& members, double loss) {
    sums_.emplace_back(members, bounded_loss(loss));
    if (members.size() > 1) return;
    alone_[members[0]] = true;
    guesses_[members[0]] = bounded_loss(loss);
  }

  // Iterative proportional fitting. Sums are only roughly right, so the known never explain all of one.
  std::vector<double> losses() const {
    constexpr double kLeastUnexplained = 0.03;
    std::vector<double> losses = guesses_;
    for (int sweep = 0; sweep < kFittingSweeps; ++sweep) {
      for (const auto& [members, sum] : sums_) {
        double known = 0;
        double guessed = 0;
        for (size_t i : members) (alone_[i] ? known : guessed) += losses[i];
        const double rest = std::max(sum - known, kLeastUnexplained * sum);
        for (size_t i : members) losses[i] = alone_[i] ? losses[i] : bounded_loss(losses[i] * rest / guessed);
      }
    }
    return losses;
  }

 private:
  std::vector<double> guesses_;
  std::vector<bool> alone_;
  std::vector<std::pair<Positions, double>> sums_;
};

}  // namespace

std::vector<double> estimate_losses(std::span<const Suspect> suspects, const LossOf& loss_of,
                                    const Options& options) {
  const size_t count = suspects.size();
  const size_t trials = std::min(count, kMostTrials);
  LossFit fit(suspects);
  auto measure = [&](const Positions& members) {
    fit.add(members, loss_of(members));
    options.progress("Finding sensitive layers", static_cast<int64_t>(fit.trials()),
                     static_cast<int64_t>(trials));
  };
  if (count > trials) {
    for (const Positions& kind : by_kind(suspects)) measure(kind);
    std::vector<Positions> runs(kRunsOfNeighbours);
    for (size_t i = 0; i < count; ++i) runs[i * runs.size() / count].push_back(i);
    for (const Positions& run : runs) measure(run);
  }
  while (fit.trials() < trials) {
    std::vector<double> losses = fit.losses();
    for (size_t i = 0; i < count; ++i) losses[i] = fit.is_known(i) ? 0 : losses[i];
    measure({static_cast<size_t>(std::ranges::max_element(losses) - losses.begin())});
  }
  return fit.losses();
}

}  // namespace nybble::quantize
