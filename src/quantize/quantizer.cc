#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/registry.h"
#include "base/cpu_info.h"
#include "base/glob.h"
#include "quantize/recipe.h"
#include "quantize/save.h"
#include "quantize/statistics.h"

namespace nybble::quantize {
namespace {

// Calibration data is read once, so the first samples are kept for measuring.
constexpr size_t kMostProbes = 64;
constexpr int64_t kMostProbeBytes = 12 << 20;
constexpr size_t kSensitivityProbes = 4;

// A sample, and what the float model makes of it.
struct Probe {
  Feeds feeds;
  std::vector<Tensor> outputs;
};

struct Powers {
  double signal = 0;
  double noise = 0;

  void add(const Tensor& actual, const Tensor& expected) {
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double wanted = expected.real(i);
      if (!std::isfinite(wanted)) continue;
      const double error = actual.shape() == expected.shape() ? actual.real(i) - wanted : wanted;
      signal += wanted * wanted;
      noise += std::isnan(error) ? HUGE_VAL : error * error;
    }
  }
  double snr_db() const { return noise == 0 ? HUGE_VAL : decibels_of_noise_share(noise / signal); }
};

class Quantizer {
 public:
  Quantizer(onnx::Model model, const Options& options)
      : source_(std::move(model)),
        options_(options),
        backend_(make_backend(options.session.backend, options.session)) {}

  Quantized run(const std::optional<Samples>& calibration) {
    const onnx::Model& model = source_.model();
    if (model.files.empty()) report_.bytes_before = std::ssize(model.wire);
    for (const auto& file : model.files) report_.bytes_before += std::ssize(file->bytes());

    const std::optional<Sample> first = calibration ? next_sample(*calibration) : std::nullopt;
    if (calibration && !first) fail(ErrorKind::InvalidArgument, "the calibration data has no samples");
    recipe_ = options_.scheme == Scheme::StaticInt8
                  ? within(*first, [&] { return static_int8_recipe(source_, first->feeds, options_); })
                  : weight_only_recipe(source_, options_, thread_count());
    apply_exclusions();
    if (calibration) {
      calibrate(first, *calibration);
    } else if (options_.measure) {
      probe_with_generated_inputs();
    }
    std::vector<Layer>& layers = recipe_->layers;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].kept_because.empty()) recipe_->prepare(i);
      options_.progress("Rounding", static_cast<int64_t>(i) + 1, std::ssize(layers));
    }
    if (!probes_.empty()) report_.snr_db = measure(unkept(), probes_.size(), "Measuring");
    if (options_.min_snr_db && *report_.snr_db < *options_.min_snr_db) keep_sensitive_layers();
    report_.measured_samples = std::ssize(probes_);
    report_.layers = layers;
    return {recipe_->apply(unkept()), report_};
  }

 private:
  template <class Work>
  static auto within(const Sample& sample, Work work) -> decltype(work()) try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Unsupported) throw;
    throw error.within(sample.label);
  }

  int thread_count() const {
    const int chosen = std::max(backend_->device().threads, options_.session.threads);
    return chosen > 0 ? chosen : usable_cores();
  }

  std::optional<Sample> next_sample(const Samples& samples) const {
    std::optional<Sample> sample = samples.next();
    if (sample) sample->feeds = within(*sample, [&] { return fitted_feeds(sample->feeds, source_.model()); });
    return sample;
  }

  void apply_exclusions() {
    for (const std::string& pattern : options_.exclude) {
      auto matches = [&](const onnx::NodeProto& node) {
        return node.label() == pattern || matches_shell_pattern(pattern, node.label());
      };
      if (std::ranges::none_of(source_.nodes(), matches))
        fail(ErrorKind::InvalidArgument, "cannot exclude '{}': no node has such a name", pattern);
      for (Layer& layer : recipe_->layers) {
        if (std::ranges::any_of(layer.nodes, [&](size_t node) { return matches(source_.nodes()[node]); }))
          layer.kept_because = "excluded";
      }
    }
  }

  void calibrate(std::optional<Sample> sample, const Samples& samples) {
    const std::vector<std::string> names = recipe_->watched();
    const std::set<std::string> watched(names.begin(), names.end());
    onnx::Model exposed = source_.model();
    const size_t own_outputs = exposed.graph.outputs.size();
    for (const std::string& name : watched) exposed.graph.outputs.push_back({name});
    const Session session(std::move(exposed), backend_, options_.session);

    for (int64_t probe_bytes = 0; sample; sample = next_sample(samples)) {
      std::vector<Tensor> outputs = within(*sample, [&] { return session.run(sample->feeds); });
      for (size_t i = own_outputs; i < outputs.size(); ++i)
        recipe_->observe(session.outputs()[i].name, outputs[i]);
      outputs.resize(own_outputs);
      for (const auto& [name, tensor] : sample->feeds) probe_bytes += tensor.byte_size();
      for (const Tensor& tensor : outputs) probe_bytes += tensor.byte_size();
      const bool has_room =
          probes_.empty() || (probes_.size() < kMostProbes && probe_bytes < kMostProbeBytes);
      if (options_.measure && has_room) probes_.push_back({sample->feeds, outputs});
      options_.progress("Calibrating", ++report_.calibration_samples, samples.count);
    }
  }

  // Weights can be rounded even in a model that nybble cannot run.
  void probe_with_generated_inputs() try {
    const Feeds feeds = with_generated_inputs({}, source_.model(), 0);
    probes_.push_back({feeds, Session(source_.model(), backend_, options_.session).run(feeds)});
  } catch (const Error& error) {
    if (options_.min_snr_db) throw error.within("cannot measure the SNR on generated inputs");
    report_.unmeasured_because = error.what();
  }

  std::vector<bool> unkept() const {
    std::vector<bool> chosen;
    for (const Layer& layer : recipe_->layers) chosen.push_back(layer.kept_because.empty());
    return chosen;
  }

  // Of the worst float output. Labels and counts are judged only if there is nothing else.
  double measure(const std::vector<bool>& chosen, size_t probe_count, std::string_view stage = {}) const {
    const Session session(recipe_->apply(chosen), backend_, options_.session);
    const std::vector<Tensor>& examples = probes_[0].outputs;
    const bool has_floats = std::ranges::any_of(examples, is_float, &Tensor::dtype);
    std::vector<Powers> powers(examples.size());
    for (size_t p = 0; p < std::min(probe_count, probes_.size()); ++p) {
      const std::vector<Tensor> outputs = session.run(probes_[p].feeds);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (is_float(outputs[i].dtype()) == has_floats) powers[i].add(outputs[i], probes_[p].outputs[i]);
      }
      if (!stage.empty()) options_.progress(stage, static_cast<int64_t>(p) + 1, std::ssize(probes_));
    }
    return std::ranges::min(powers, {}, &Powers::snr_db).snr_db();
  }

  // Ranks the layers by what each alone does to the output, then bisects for how many must stay.
  void keep_sensitive_layers() {
    const std::vector<bool> candidates = unkept();
    std::vector<std::pair<double, size_t>> ranking;
    for (size_t i = 0; i < candidates.size(); ++i) {
      std::vector<bool> alone(candidates.size());
      alone[i] = true;
      if (candidates[i]) ranking.emplace_back(measure(alone, kSensitivityProbes), i);
      options_.progress("Ranking layers", static_cast<int64_t>(i) + 1, std::ssize(candidates));
    }
    std::ranges::sort(ranking);

    size_t too_few = 0;
    size_t enough = ranking.size();
    report_.snr_db = HUGE_VAL;  // That of the float model, unless a trial succeeds.
    while (enough - too_few > 1) {
      const size_t count = (too_few + enough) / 2;
      std::vector<bool> chosen = candidates;
      for (size_t i = 0; i < count; ++i) chosen[ranking[i].second] = false;
      const double snr_db = measure(chosen, probes_.size(), text("Trying {} in float", count));
      (snr_db >= *options_.min_snr_db ? enough : too_few) = count;
      if (enough == count) report_.snr_db = snr_db;
    }
    for (const auto& [snr_db, layer] : std::span(ranking).first(enough))
      recipe_->layers[layer].kept_because = text("alone, it takes the output to {:.1f} dB", snr_db);
  }

  SourceGraph source_;
  const Options& options_;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<Probe> probes_;
  Report report_;
};

}  // namespace

Quantized quantize(onnx::Model source, const Options& options, const std::optional<Samples>& calibration) {
  options.validate(calibration.has_value());
  const auto files = source.files;
  Quantized result;
  read_files(files, [&] { result = Quantizer(std::move(source), options).run(calibration); });
  return result;
}

Report quantize_to_file(onnx::Model source, const std::filesystem::path& output, const Options& options,
                        const std::optional<Samples>& calibration) {
  const std::vector<std::filesystem::path> sample_files = calibration.value_or(Samples()).files;
  check_destination(source, output, options.external_data, sample_files);  // Before the work, too.
  Quantized result = quantize(std::move(source), options,
                              calibration ? std::optional(refusing_zeros(*calibration)) : std::nullopt);
  result.report.bytes_after = save_model(result.model, output, options.external_data, sample_files);
  return result.report;
}

}  // namespace nybble::quantize
