#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "base/glob.h"
#include "quantize/functions.h"
#include "quantize/language_model.h"
#include "quantize/recipe.h"
#include "quantize/sample_pool.h"
#include "quantize/save.h"
#include "quantize/verdict.h"
#include "quantize/widen.h"

namespace nybble::quantize {
namespace {

constexpr size_t kRankingSamples = 4;

template <class Work>
auto within(const Sample& sample, Work work) -> decltype(work()) try {
  return work();
} catch (const Error& error) {
  if (error.kind() == ErrorKind::Unsupported) throw;
  throw error.within(sample.label);
}

bool matches_node(const std::string& pattern, const onnx::NodeProto& node) {
  return node.label() == pattern || matches_shell_pattern(pattern, node.label());
}

bool has_node(const std::vector<onnx::NodeProto>& nodes, const std::string& pattern) {
  return std::ranges::any_of(nodes, [&](const onnx::NodeProto& node) {
    return matches_node(pattern, node) ||
           std::ranges::any_of(node.attributes, [&](const onnx::Attribute& attribute) {
             return attribute.graph && has_node(attribute.graph->nodes, pattern);
           });
  });
}

class Quantizer {
 public:
  Quantizer(onnx::Model model, const Options& options)
      : options_(options), float_model_(std::move(model)), runner_(options), judge_(float_model_, runner_) {}

  Quantized run(std::optional<Samples> samples) {
    if (float_model_.files.empty()) report_.bytes_before = std::ssize(float_model_.wire);
    for (const auto& file : float_model_.files) report_.bytes_before += std::ssize(file->bytes());
    load_source();
    if (options_.scheme != Scheme::StaticInt8) adopt(weight_only_recipe(*source_, runner_));
    const bool is_given = samples.has_value();
    if (!is_given) samples = own_text();
    if (samples) calibrate(completing_tokens(*samples, float_model_));
    if (!is_given) {
      report_.calibration_samples = 0;
      report_.measured_on = samples ? MeasuredOn::GeneratedText : MeasuredOn::GeneratedInputs;
    }

    recipe_->prepare(calibration_);
    if (!samples && options_.measure) generate_inputs();
    recipe_->refine(judge_, calibration_);
    if (options_.measure && !measured_.empty()) {
      report_.fidelity = judge_.measure(recipe_->apply(recipe_->unkept()), measured_, "Measuring");
      report_.measured_samples = std::ssize(measured_);
      if (report_.fidelity->snr_db < options_.min_snr_db.value_or(-HUGE_VAL)) keep_sensitive_layers();
    }
    report_.layers.insert(report_.layers.begin(), recipe_->layers.begin(), recipe_->layers.end());
    report_.int8_share = recipe_->int8_share();
    report_.problem = why_unchanged(report_, float_model_, options_);
    if (report_.problem.empty() && report_.fidelity)
      report_.problem = why_ruined(report_, judge_.own_noise(measured_[0]), options_);
    return {recipe_->apply(recipe_->unkept()), report_};
  }

 private:
  void load_source() {
    onnx::Model model = with_functions_inlined(float_model_);
    for (const std::string& pattern : options_.exclude) {
      if (!has_node(model.graph.nodes, pattern))
        fail(ErrorKind::InvalidArgument, "cannot exclude '{}': no node has such a name", pattern);
    }
    const bool is_thorough_static = options_.scheme == Scheme::StaticInt8 && options_.measure;
    source_.emplace(is_thorough_static ? widened(std::move(model)) : std::move(model));
    if (!is_thorough_static || !std::ranges::any_of(source_->nodes(), has_bodies)) return;
    adopt(weight_only_recipe(*source_, runner_));
    recipe_->prepare({});
    report_.layers = recipe_->layers;
    model = recipe_->apply(recipe_->unkept());
    recipe_.reset();
    source_.emplace(std::move(model));
  }

  void adopt(std::unique_ptr<Recipe> recipe) {
    recipe_ = std::move(recipe);
    for (const std::string& pattern : options_.exclude) {
      for (size_t i = 0; i < recipe_->layers.size(); ++i) {
        Layer& layer = recipe_->layers[i];
        if (std::ranges::any_of(layer.nodes,
                                [&](size_t node) { return matches_node(pattern, recipe_->node(i, node)); }))
          layer.kept_because = "excluded";
      }
    }
  }

  std::optional<Samples> own_text() const try {
    const bool gains = options_.scheme == Scheme::Int4 && options_.searches() && !recipe_->layers.empty();
    if (!gains || !can_generate_text(float_model_)) return {};
    return generated_text(float_model_, runner_);
  } catch (const Error& error) {
    if (options_.session.warn)
      options_.session.warn(
          text("the model cannot calibrate itself, so give it token ids: {}", error.what()));
    return {};
  }

  // A model that cannot run should fail before all the data is read.
  void start_static(const Feeds& example) {
    adopt(static_int8_recipe(*source_, example, runner_));
    if (options_.measure) judge_.set_trial_samples({&example, 1}, 1);
  }

  void calibrate(const Samples& samples) {
    int64_t observed = 0;
    auto observe = [&](const Sample& sample) {
      within(sample, [&] { recipe_->observe(sample.feeds); });
      options_.progress("Calibrating", ++observed, samples.count);
    };
    SamplePool pool;
    while (std::optional<Sample> sample = samples.next()) {
      sample->feeds = within(*sample, [&] { return fitted_feeds(sample->feeds, float_model_); });
      if (!recipe_) within(*sample, [&] { start_static(sample->feeds); });
      ++report_.calibration_samples;
      if (options_.measure) {
        for (const Sample& evicted : pool.add(*sample)) observe(evicted);
      } else {
        observe(*sample);
      }
    }
    if (report_.calibration_samples == 0)
      fail(ErrorKind::InvalidArgument, "the calibration data has no samples");
    const SamplePool::Split split = std::move(pool).split();
    for (const Sample& sample : split.calibration) {
      observe(sample);
      calibration_.push_back(sample.feeds);
    }
    for (const Sample& sample : split.held_out) measured_.push_back(sample.feeds);
    report_.measured_on = measured_.empty() ? MeasuredOn::Calibration : MeasuredOn::HeldOut;
    if (measured_.empty()) measured_ = calibration_;
  }

  // Weights can be rounded even in a model that nybble cannot run.
  void generate_inputs() try {
    const std::vector<Feeds> feeds = {can_generate_text(float_model_)
                                          ? random_tokens(float_model_)
                                          : with_generated_inputs({}, float_model_, 0)};
    judge_.set_trial_samples(feeds, 1);
    calibration_ = measured_ = feeds;
  } catch (const Error& error) {
    if (options_.min_snr_db) throw error.within("cannot measure the SNR on generated inputs");
    report_.unmeasured_because = error.what();
  }

  // Ranks the layers by what each alone does to the output, then bisects for how many must stay.
  void keep_sensitive_layers() {
    judge_.set_trial_samples(calibration_, kRankingSamples);
    const std::vector<bool> candidates = recipe_->unkept();
    std::vector<std::pair<double, size_t>> ranking;
    for (size_t i = 0; i < candidates.size(); ++i) {
      std::vector<bool> alone(candidates.size());
      alone[i] = true;
      if (candidates[i]) ranking.emplace_back(judge_.trial(recipe_->apply(alone)).snr_db, i);
      options_.progress("Ranking layers", static_cast<int64_t>(i) + 1, std::ssize(candidates));
    }
    std::ranges::sort(ranking);

    size_t too_few = 0;
    size_t enough = ranking.size();
    auto measure_without = [&](size_t count) {
      std::vector<bool> chosen = candidates;
      for (size_t i = 0; i < count; ++i) chosen[ranking[i].second] = false;
      return judge_.measure(recipe_->apply(chosen), measured_, text("Trying {} in float", count));
    };
    while (enough - too_few > 1) {
      const size_t count = (too_few + enough) / 2;
      const Fidelity fidelity = measure_without(count);
      (fidelity.snr_db >= *options_.min_snr_db ? enough : too_few) = count;
      if (enough == count) report_.fidelity = fidelity;
    }
    if (enough == ranking.size()) report_.fidelity = measure_without(enough);
    for (const auto& [snr_db, layer] : std::span(ranking).first(enough))
      recipe_->layers[layer].kept_because = text("alone, it takes the output to {:.1f} dB", snr_db);
  }

  const Options& options_;
  const onnx::Model float_model_;
  Runner runner_;
  Judge judge_;
  std::optional<SourceGraph> source_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<Feeds> calibration_, measured_;
  Report report_;
};

}  // namespace

Quantized quantize(onnx::Model source, const Options& options, const std::optional<Samples>& calibration) {
  options.validate(calibration.has_value());
  const auto files = source.files;
  Quantized result;
  read_files(files, [&] {
    result = Quantizer(std::move(source), options).run(calibration);
    if (options.max_size && saved_size(result.model, options.external_data) > *options.max_size)
      fail(ErrorKind::InvalidArgument, "the least SNR needs {} bytes, which is over the largest size",
           saved_size(result.model, options.external_data));
  });
  return result;
}

Report quantize_to_file(onnx::Model source, const std::filesystem::path& output, const Options& options,
                        const std::optional<Samples>& calibration) {
  const std::vector<std::filesystem::path> sample_files = calibration.value_or(Samples()).files;
  check_destination(source, output, options.external_data, sample_files);  // Before the work, too.
  Quantized result = quantize(std::move(source), options,
                              calibration ? std::optional(refusing_zeros(*calibration)) : std::nullopt);
  if (const std::string& problem = result.report.problem; !problem.empty()) {
    if (!options.force)
      fail(ErrorKind::InvalidArgument, "{}. Nothing was written; --force writes it anyway", problem);
    if (options.session.warn) options.session.warn(problem);
  }
  result.report.bytes_after = save_model(result.model, output, options.external_data, sample_files);
  return result.report;
}

}  // namespace nybble::quantize
