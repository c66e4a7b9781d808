#include "harness/check/stages.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <utility>

#include "harness/check/delegation.h"
#include "harness/check/layers.h"
#include "harness/check/oracle.h"
#include "harness/compare.h"

namespace nybble::harness::check {
namespace {

using Clock = std::chrono::steady_clock;
using quantize::Scheme;

// By Step. If the reference cannot run a case, neither could a backend.
constexpr Result kFailures[] = {Result::LoadFailed, Result::QuantizeFailed, Result::LoweringFailed,
                                Result::RunFailed, Result::RunFailed};

// Uniform data keeps 6 dB a bit. static_int8 rounds inputs, weights and results, and the noise of
// each further layer adds to that of the first.
double least_snr_db(Scheme scheme, size_t layers) {
  const double for_one = scheme == Scheme::Int4 ? 18 : scheme == Scheme::StaticInt8 ? 30 : 36;
  return for_one - 10 * std::log10(static_cast<double>(layers));
}

bool is_finite(const Feeds& feeds) {
  return std::ranges::all_of(feeds, [](const auto& feed) {
    const Tensor& tensor = feed.second;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (!std::isfinite(tensor.real(i))) return false;
    }
    return true;
  });
}

class Test {
 public:
  Test(const TestCase& test_case, const Flow& flow, const Context& context)
      : case_(test_case), flow_(flow), context_(context), row_(blank_row(test_case, flow)) {}

  Row run() {
    try {
      load();
      if (!flow_.scheme || quantize()) lower_run_and_compare();
    } catch (const std::exception& error) {
      row_.result = kFailures[static_cast<int>(row_.step)];
      row_.message = error.what();
    }
    stop_clock();
    return row_;
  }

 private:
  void stop_clock() {
    const auto then = std::exchange(started_, Clock::now());
    row_.seconds[static_cast<int>(row_.step)] = std::chrono::duration<double>(started_ - then).count();
  }

  void begin(Step step) {
    stop_clock();
    row_.step = step;
    context_.on_step(row_);
  }

  void load() {
    loaded_ = case_.load();
    const onnx::GraphProto& graph = loaded_.model.graph;
    if (!case_.by_layer) row_.op_type = operator_under_test(case_.name, loaded_.model);
    const Feeds& feeds = loaded_.data[0].feeds;
    if (row_.dtype.empty() && !graph.inputs.empty() && feeds.contains(graph.inputs[0].name))
      row_.dtype = name_of(feeds.at(graph.inputs[0].name).dtype());
    for (const DataSet& data : loaded_.data) originals_.emplace_back(loaded_.model, data.feeds);
  }

  // Calibrates on the case's own inputs and on the reference, so that every backend gets the same graph.
  bool quantize() {
    begin(Step::Quantize);
    std::optional<quantize::Samples> calibration;
    if (flow_.scheme == Scheme::StaticInt8) {
      for (const DataSet& data : loaded_.data) {
        const bool is_empty =
            std::ranges::all_of(data.feeds, [](auto& feed) { return feed.second.size() == 0; });
        if (is_empty || !is_finite(data.feeds)) return skip("its inputs are empty or not finite");
      }
      calibration = {[this, next = size_t{0}]() mutable -> std::optional<quantize::Sample> {
        if (next == loaded_.data.size()) return {};
        return quantize::Sample{"calibration", loaded_.data[next++].feeds};
      }};
    }
    quantize::Options options{.scheme = *flow_.scheme, .measure = false};
    options.method = calibration ? quantize::Method::MinMax : quantize::Method::Mse;
    options.session.backend = "reference";
    quantize::Quantized quantized = quantize::quantize(loaded_.model, options, calibration);
    layers_ = std::move(quantized.report.layers);
    if (layers_.empty()) return skip(name_of(*flow_.scheme) + " leaves it untouched");
    // If the scheme covers only a neighbour of the case's operator, that is what this flow tests.
    if (!row_.op_type.empty() && std::ranges::count(layers_, row_.op_type, &quantize::Layer::op_type) == 0)
      row_.op_type = layers_[0].op_type;
    loaded_.model = std::move(quantized.model);
    return true;
  }

  bool skip(std::string reason) {
    row_.result = Result::Skipped;
    row_.message = std::move(reason);
    return false;
  }

  void lower_run_and_compare() {
    begin(Step::Lower);
    std::optional<Session> session;
    session.emplace(loaded_.model, context_.backend(flow_.backend), context_.options);
    if (session->why_deferred().empty()) record_delegation(*session->program(), layers_, row_);
    begin(Step::Run);
    std::vector<std::vector<Tensor>> outputs;
    for (const DataSet& data : loaded_.data) outputs.push_back(session->run(data.feeds));
    if (!session->why_deferred().empty()) record_delegation(*session->program(), layers_, row_);
    session.reset();

    begin(Step::Compare);
    if (case_.by_layer) compare_layers(loaded_.model, loaded_.data[0].feeds, row_, context_);
    if (!context_.is_wanted(row_)) return;
    for (size_t set = 0; set < outputs.size(); ++set) compare_outputs(set, outputs[set]);
    if (against_reference_.count() == 0) return;
    row_.largest_error = against_reference_.largest_error();
    row_.mean_error = against_reference_.mean_error();
    row_.snr_db = against_reference_.snr_db();
    if (flow_.scheme) row_.float_snr_db = against_float_.snr_db();
  }

  void compare_outputs(size_t set, const std::vector<Tensor>& outputs) {
    const DataSet& data = loaded_.data[set];
    Oracle& original = originals_[set];
    std::optional<Oracle> quantized;
    if (flow_.scheme) quantized.emplace(loaded_.model, data.feeds);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor unquantized = data.stored_outputs.empty() ? original.output(i) : data.stored_outputs[i];
      const Tensor expected = quantized ? quantized->output(i) : unquantized;
      Tolerance tolerance = (quantized ? *quantized : original)
                                .tolerance(i, roundoffs_for(context_.options.precision,
                                                            context_.backend(flow_.backend)->device()));
      tolerance.stored = !quantized && !data.stored_outputs.empty();
      std::string complaint = complaint_about(outputs[i], expected, tolerance);
      if (quantized && complaint.empty()) {
        complaint = complaint_about_snr(outputs[i], unquantized, least_snr_db(*flow_.scheme, layers_.size()),
                                        tolerance);
      }
      if (type_mismatch(outputs[i], expected).empty()) against_reference_.add(outputs[i], expected);
      if (type_mismatch(outputs[i], unquantized).empty()) against_float_.add(outputs[i], unquantized);
      if (complaint.empty() || row_.result == Result::Mismatch) continue;
      row_.result = Result::Mismatch;
      row_.message = text("output '{}' {}", loaded_.model.graph.outputs[i].name, complaint);
    }
  }

  const TestCase& case_;
  const Flow& flow_;
  const Context& context_;
  Row row_;
  Clock::time_point started_ = Clock::now();
  LoadedCase loaded_;
  std::deque<Oracle> originals_;  // For each data set.
  std::vector<quantize::Layer> layers_;
  Difference against_reference_;
  Difference against_float_;
};

}  // namespace

Row blank_row(const TestCase& test_case, const Flow& flow) {
  Row row{text("{}_{}", test_case.id, flow.name()), test_case.name, flow.backend, flow.name()};
  row.parameters = test_case.parameters;
  if (const auto dtype = row.parameters.extract("dtype")) row.dtype = dtype.mapped();
  return row;
}

void run_test(const TestCase& test_case, const Flow& flow, const Context& context) {
  const Row row = Test(test_case, flow, context).run();
  if (context.is_wanted(row) || is_failure(row.result)) context.on_row(row);
}

}  // namespace nybble::harness::check
