// dynamic_int8 and int4: decides how each matrix is stored, and rounds it.
#include <algorithm>

#include "base/npy.h"
#include "quantize/bit_allocation.h"
#include "quantize/gptq.h"
#include "quantize/language_model.h"
#include "quantize/recipe.h"
#include "quantize/save.h"
#include "quantize/sensitivity.h"
#include "quantize/statistics.h"
#include "quantize/weight_model.h"

namespace nybble::quantize {
namespace {

// What a language model may grow by, to give its most sensitive layers 8 bits.
constexpr double kUsualAllowance = 0.025;
constexpr double kLossLeftAt8Bits = 0.01;
constexpr int64_t kWeightsPerTrial = 100'000'000;  // Times the samples.

// Matrices that get the same kind of encoding.
using Unit = std::vector<size_t>;

class WeightOnly : public Recipe {
 public:
  WeightOnly(const SourceGraph& source, const Runner& runner)
      : source_(source),
        runner_(runner),
        options_(runner.options()),
        model_(source, options_),
        threads_(runner.threads()) {
    for (const MatrixUse& use : model_.uses) {
      Layer& layer = layers.emplace_back(Layer{use.node->label(), use.node->op_type, {0}});
      if (!model_.matrices[use.matrix].is_finite) layer.kept_because = "its weights are not finite";
    }
    candidates_.resize(model_.matrices.size());
  }

  const onnx::NodeProto& node(size_t layer, size_t /*position*/) const override {
    return *model_.uses[layer].node;
  }

  void prepare(std::span<const Feeds> samples) override {
    choose_groupings();
    if (!samples.empty() && options_.searches() && options_.method == Method::Mse) round_calibrated(samples);
    for (size_t i = 0; i < model_.matrices.size(); ++i) {
      Matrix& matrix = model_.matrices[i];
      if (!is_used(matrix)) continue;
      if (is_4bit(matrix) && candidates_[i].empty()) {
        for (const Grouping& grouping : groupings_for(matrix))
          candidates_[i].push_back(round_plainly(matrix, grouping));
      }
      adopt(matrix, is_4bit(matrix) ? candidates_[i][0] : round_plainly(matrix, wide_grouping(matrix)));
      options_.progress("Rounding", static_cast<int64_t>(i) + 1, std::ssize(model_.matrices));
    }
    is_calibrated_ = !samples.empty();
  }

  void refine(Judge& judge, std::span<const Feeds> samples) override {
    const bool has_allowance = is_calibrated_ && options_.searches() && can_generate_text(source_.model());
    const std::vector<Unit> units = find_units();
    if (units.empty() || (!options_.max_size && !has_allowance)) return;
    const int64_t budget =
        options_.max_size.value_or(static_cast<int64_t>(static_cast<double>(size()) * (1 + kUsualAllowance)));
    const std::vector<double> losses = losses_of(units, judge, samples);
    std::vector<std::vector<Offer>> offers;
    for (size_t i = 0; i < units.size(); ++i) offers.push_back(offers_for(units[i], losses[i]));
    // The offers leave out the few bytes of names and padding, so a second try may be needed.
    for (int64_t spare = budget - size();; spare = std::max<int64_t>(spare - 2 * (size() - budget), 0)) {
      const std::vector<size_t> picks = allocate_bytes_among(offers, spare);
      for (size_t i = 0; i < units.size(); ++i) adopt_offer(units[i], picks[i], offers[i][picks[i]].loss);
      if (size() <= budget || spare <= 0) break;
    }
    if (size() > budget) refuse_size();
  }

  onnx::Model apply(const std::vector<bool>& chosen) const override { return model_.write(chosen); }

 private:
  int64_t size() const { return saved_size(apply(unkept()), options_.external_data); }

  [[noreturn]] void refuse_size() const {
    fail(ErrorKind::InvalidArgument,
         "the largest size is {} bytes, but with these options the model needs {}",
         options_.max_size.value_or(0), size());
  }

  bool is_used(const Matrix& matrix) const {
    return std::ranges::any_of(matrix.uses, [&](size_t use) { return layers[use].kept_because.empty(); });
  }

  // A table needs 8 bits, and a head that is tied to it gets them for nothing.
  bool is_4bit(const Matrix& matrix) const {
    return options_.scheme == Scheme::Int4 && matrix.has_product && (!matrix.has_lookup || is_tight_);
  }

  Grouping wide_grouping(const Matrix& matrix) const {
    return {8, options_.group_size_or_default(), true, false, matrix.scale_type};
  }

  // The smallest first.
  std::vector<Grouping> groupings_for(const Matrix& matrix) const {
    std::vector<Grouping> groupings;
    for (const auto& [group_size, symmetric] : layouts_) {
      // A lookup would take the padding of a row for values.
      const bool pads = matrix.depth() % group_size != 0 &&
                        (matrix.has_lookup || group_size > options_.group_size_or_default());
      groupings.push_back({4, pads ? options_.group_size_or_default() : group_size, symmetric,
                           options_.method == Method::Mse, matrix.scale_type});
    }
    return groupings;
  }

  // Sizes are known before anything is rounded, so a limit that cannot be met is refused at once.
  void choose_groupings() {
    const int usual = options_.group_size_or_default();
    const bool symmetric = options_.symmetric.value_or(true);
    layouts_ = {{usual, symmetric}};
    if (!options_.max_size) return;
    auto fits = [&] {
      for (Matrix& matrix : model_.matrices) {
        const Grouping grouping = is_4bit(matrix) ? groupings_for(matrix)[0] : wide_grouping(matrix);
        matrix.encoding = {grouping, matrix.has_product
                                         ? unfilled_groups(matrix.depth(), matrix.columns(), grouping)
                                         : Rounded{Tensor(DType::I8, matrix.weights.shape),
                                                   Tensor(row_scale_type(matrix), {matrix.columns(), 1})}};
        // As if it had input factors, which are not chosen yet.
        if (is_4bit(matrix) && options_.searches())
          matrix.encoding.input_factors = Tensor(DType::F32, {matrix.depth()});
      }
      return size() <= *options_.max_size;
    };
    if (fits()) {
      const bool has_zero_points = !options_.symmetric.value_or(false);
      if (symmetric && has_zero_points) layouts_.emplace_back(usual, false);
      if (!options_.group_size) layouts_.emplace_back(usual / 2, !has_zero_points);
      return;
    }
    is_tight_ = true;
    while (!fits()) {
      if (options_.group_size || layouts_[0].first == 128) refuse_size();
      layouts_.insert(layouts_.begin(), {2 * layouts_[0].first, symmetric});
    }
  }

  static DType row_scale_type(const Matrix& table) {
    return table.weights.dtype == DType::F16 ? DType::F16 : DType::F32;
  }

  Encoding round_plainly(const Matrix& matrix, const Grouping& grouping) {
    const Tensor weights = matrix.weights.load();
    if (matrix.has_product)
      return {grouping, round_in_groups(weights, matrix.is_transposed, grouping, {}, threads_)};
    Rounded rows = round_by_channel(weights, 0);
    rows.scales = convert_saved_array(rows.scales, row_scale_type(matrix)).reshaped({matrix.columns(), 1});
    return {grouping, rows};
  }

  // The 4-bit matrices, by the tensor that they multiply. Those that have no such one stand alone.
  std::vector<Unit> siblings() const {
    std::vector<Unit> units;
    std::map<std::string, size_t> positions;
    for (size_t i = 0; i < model_.matrices.size(); ++i) {
      if (!is_4bit(model_.matrices[i]) || !is_used(model_.matrices[i])) continue;
      const std::string input = model_.input_of_all(model_.matrices[i]);
      const size_t position =
          input.empty() ? units.size() : positions.emplace(input, units.size()).first->second;
      if (position == units.size()) units.emplace_back();
      units[position].push_back(i);
    }
    return units;
  }

  // Runtimes join products that share an input if they are stored alike. A largest size puts accuracy first.
  std::vector<Unit> find_units() const {
    if (!options_.max_size) return siblings();
    std::vector<Unit> units;
    for (const Unit& unit : siblings()) {
      for (size_t matrix : unit) units.push_back({matrix});
    }
    return units;
  }

  void round_calibrated(std::span<const Feeds> samples) {
    std::vector<Covariance> wanted;
    std::map<std::string, Unit> readers;
    for (const Unit& unit : siblings()) {
      const Matrix& first = model_.matrices[unit[0]];
      if (const std::string input = model_.input_of_all(first); !input.empty()) {
        wanted.push_back({input, first.depth()});
        readers[input] = unit;
      }
    }
    if (wanted.empty()) return;
    LinearAlgebra algebra(runner_);
    int64_t done = 0;
    for_each_covariance(source_, wanted, samples, runner_, algebra, [&](const Covariance& covariance) {
      if (const auto feedback = error_feedback(covariance, algebra))
        round_siblings(readers.at(covariance.name), *feedback, algebra);
      options_.progress("Compensating errors", ++done, std::ssize(wanted));
    });
  }

  void round_siblings(const Unit& unit, const ErrorFeedback& feedback, LinearAlgebra& algebra) {
    std::vector<Tensor> values;
    bool may_scale = true;  // A table has no input to divide, and float16 may overflow.
    for (size_t i : unit) {
      const Matrix& matrix = model_.matrices[i];
      const Tensor reals = convert_saved_array(matrix.weights.load(), DType::F32);
      values.push_back(matrix.is_transposed ? transposed(reals) : reals);
      may_scale &= !matrix.has_lookup && matrix.weights.dtype != DType::F16;
    }
    const std::vector<float> factors =
        may_scale ? choose_row_factors(values, feedback, options_.group_size_or_default())
                  : std::vector<float>();
    std::optional<Tensor> input_factors;
    if (!factors.empty()) {
      input_factors.emplace(DType::F32, Shape{std::ssize(factors)});
      std::ranges::transform(factors, input_factors->mutable_data<float>(),
                             [](float factor) { return 1 / factor; });
    }
    for (size_t i = 0; i < unit.size(); ++i) {
      for (const Grouping& grouping : groupings_for(model_.matrices[unit[i]])) {
        candidates_[unit[i]].push_back(
            {grouping, round_with_feedback(values[i], grouping, feedback, factors, algebra), input_factors});
      }
    }
  }

  void adopt(Matrix& matrix, const Encoding& encoding) {
    matrix.encoding = encoding;
    for (size_t use : matrix.uses) {
      layers[use].bits = encoding.grouping.bits;
      layers[use].snr_db = decibels_of_noise_share(encoding.rounded.noise_share);
    }
  }

  double noise_of(const Unit& unit, size_t candidate) const {
    double noise = 0;
    for (size_t i : unit) noise += candidates_[i][candidate].rounded.noise_share;
    return noise;
  }

  // What each unit's smallest encoding costs at the output.
  std::vector<double> losses_of(const std::vector<Unit>& units, Judge& judge,
                                std::span<const Feeds> samples) const {
    std::map<size_t, std::string> kinds;
    int64_t weights = 0;
    for (const Unit& unit : siblings()) {
      for (size_t i = 0; i < unit.size(); ++i) {
        const Matrix& matrix = model_.matrices[unit[i]];
        kinds[unit[i]] = text("{}x{}, {} of {}", matrix.depth(), matrix.columns(), i, unit.size());
        weights += matrix.depth() * matrix.columns();
      }
    }
    std::vector<Suspect> suspects;
    std::vector<double> guesses;
    for (const Unit& unit : units) {
      suspects.push_back({noise_of(unit, 0), kinds.at(unit[0])});
      guesses.push_back(noise_of(unit, 0));
    }
    if (samples.empty() || !options_.searches()) return guesses;
    judge.set_trial_samples(samples, std::clamp<int64_t>(kWeightsPerTrial / weights, 1, 4));
    auto loss_of = [&](const std::vector<size_t>& positions) {
      std::vector<bool> chosen(layers.size());
      for (size_t position : positions) {
        for (size_t matrix : units[position]) {
          for (size_t use : model_.matrices[matrix].uses) chosen[use] = layers[use].kept_because.empty();
        }
      }
      const Fidelity fidelity = judge.trial(apply(chosen));
      return fidelity.kl_divergence.value_or(fidelity.noise);
    };
    return estimate_losses(suspects, loss_of, options_);
  }

  // One for each of the layouts, and then 8 bits.
  std::vector<Offer> offers_for(const Unit& unit, double loss) const {
    std::vector<Offer> offers(layouts_.size() + 1);
    for (size_t i = 0; i < layouts_.size(); ++i) {
      for (size_t matrix : unit) offers[i].bytes += candidates_[matrix][i].bytes();
      offers[i].loss = noise_of(unit, 0) > 0 ? loss * noise_of(unit, i) / noise_of(unit, 0) : 0;
    }
    for (size_t i : unit) {
      const Matrix& matrix = model_.matrices[i];
      const Grouping grouping = wide_grouping(matrix);
      offers.back().bytes +=
          Encoding{grouping, unfilled_groups(matrix.depth(), matrix.columns(), grouping)}.bytes();
    }
    offers.back().loss = offers[0].loss * kLossLeftAt8Bits;
    return offers;
  }

  void adopt_offer(const Unit& unit, size_t offer, double loss) {
    for (size_t i : unit) {
      Matrix& matrix = model_.matrices[i];
      if (offer < layouts_.size()) {
        adopt(matrix, candidates_[i][offer]);
      } else if (matrix.encoding.grouping.bits != 8) {
        adopt(matrix, round_plainly(matrix, wide_grouping(matrix)));
      }
      for (size_t use : matrix.uses) layers[use].damage = loss;
    }
  }

  const SourceGraph& source_;
  const Runner& runner_;
  const Options& options_;
  WeightModel model_;
  ThreadPool threads_;
  std::vector<std::pair<int, bool>> layouts_;      // At 4 bits: the group size, and whether it is symmetric.
  std::vector<std::vector<Encoding>> candidates_;  // By matrix, then by layout.
  bool is_tight_ = false;                          // The largest size is below the usual one.
  bool is_calibrated_ = false;
};

}  // namespace

std::unique_ptr<Recipe> weight_only_recipe(const SourceGraph& source, const Runner& runner) {
  return std::make_unique<WeightOnly>(source, runner);
}

}  // namespace nybble::quantize
