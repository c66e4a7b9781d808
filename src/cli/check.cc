#include <algorithm>
#include <array>

#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "harness/check/reports.h"
#include "harness/check/runner.h"
#include "harness/suites.h"

namespace nybble::cli {
namespace {

using namespace harness::check;

constexpr double kModelTimeoutSeconds = 3600;  // The reference takes minutes over a large model.

struct CheckArguments {
  std::string model;
  std::string onnx_cases;
  std::string case_file;
  std::vector<std::string> flows;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  int seed = 0;
  std::optional<double> timeout;
  SessionArguments session;
  Settings settings;
};

std::vector<Flow> all_flows() {
  std::vector<Flow> flows;
  for (const std::string& backend : backend_names())
    std::ranges::copy(flows_of(backend), std::back_inserter(flows));
  return flows;
}

std::vector<Flow> chosen_flows(const CheckArguments& arguments, const std::string& backend) {
  if (!arguments.model.empty() && arguments.flows.empty()) return {{backend}};
  std::vector<Flow> flows = all_flows();
  std::erase_if(flows, [&](const Flow& flow) {
    const bool elsewhere = backend != "auto" && flow.backend != backend;
    if (arguments.flows.empty()) {
      return elsewhere || (backend == "auto" && flow.backend == "reference") ||
             (flow.scheme && !arguments.onnx_cases.empty());
    }
    const bool named = std::ranges::count(arguments.flows, flow.name()) > 0;
    if (named && elsewhere) throw UsageError(text("the flow {} does not run on {}", flow.name(), backend));
    return !named;
  });
  return flows;
}

std::vector<TestCase> chosen_cases(const CheckArguments& arguments) {
  const std::vector<std::filesystem::path> reports(arguments.settings.reports.begin(),
                                                   arguments.settings.reports.end());
  require_separate_files(std::array{std::filesystem::path(arguments.case_file)}, reports);
  if (!arguments.onnx_cases.empty()) {
    if (!reports.empty()) require_separate_files(onnx_folder_files(arguments.onnx_cases), reports);
    return onnx_folder_cases(arguments.onnx_cases);
  }
  if (!arguments.case_file.empty())
    return described_cases(harness::read_cases(arguments.case_file), arguments.seed);
  if (arguments.model.empty()) return described_cases(harness::built_in_cases("check/*"), arguments.seed);
  const auto shapes = parse_shapes(arguments.shapes);
  onnx::Model model = onnx::read_model(arguments.model);
  require_separate_files(files_read(model, arguments.inputs), reports);
  apply_shapes(shapes, model);
  const Feeds feeds = arguments.inputs.empty()
                          ? Feeds()
                          : read_feeds(arguments.inputs, Session(model, {.backend = "reference"}));
  return {model_case(model, feeds, arguments.seed)};
}

// Everything that bears on a result, other than the flow, the filter and the seed.
std::vector<std::string> rerun_command(const CheckArguments& arguments, const SessionOptions& options) {
  std::vector<std::string> words = {"nybble", "check"};
  if (!arguments.model.empty()) words.push_back(arguments.model);
  auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {option, value});
  };
  add("--onnx-cases", arguments.onnx_cases);
  add("--cases", arguments.case_file);
  for (const std::string& input : arguments.inputs) add("--input", input);
  for (const std::string& shape : arguments.shapes) add("--shape", shape);
  add("--device", options.device ? std::to_string(*options.device) : "");
  add("--threads", options.threads > 0 ? std::to_string(options.threads) : "");
  add("--precision", options.precision == Precision::Fast ? "fast" : "");
  add("--variant", options.variant);
  add("--timeout", arguments.timeout ? text("{}", *arguments.timeout) : "");
  if (options.strict) words.emplace_back("--strict");
  return words;
}

void validate(const CheckArguments& arguments) {
  if (!arguments.model.empty() + !arguments.onnx_cases.empty() + !arguments.case_file.empty() > 1)
    throw UsageError("give only one of a model, --onnx-cases and --cases");
  if (arguments.model.empty() && !(arguments.inputs.empty() && arguments.shapes.empty()))
    throw UsageError("--input and --shape need a model");
  if (!(arguments.timeout.value_or(1) > 0)) throw UsageError("--timeout must be positive");
  if (arguments.seed < 0) throw UsageError("--seed must not be negative");
  try {
    std::ranges::for_each(arguments.settings.reports, require_report_format);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

int run(const CheckArguments& arguments) {
  validate(arguments);
  Settings settings = arguments.settings;
  settings.session = arguments.session.options();
  settings.flows = chosen_flows(arguments, settings.session.backend);
  settings.require_flows =
      !arguments.flows.empty() || !arguments.model.empty() || settings.session.backend != "auto";
  settings.seed = arguments.seed;
  settings.timeout_seconds =
      arguments.timeout.value_or(arguments.model.empty() ? settings.timeout_seconds : kModelTimeoutSeconds);
  settings.command = rerun_command(arguments, settings.session);
  settings.note = print_note;
  const Results results = run_cases(chosen_cases(arguments), settings);
  for (const std::string& line : summary_lines(results)) print_line(line);
  return results.failure_count() > 0 ? 1 : 0;
}

}  // namespace

Command check_command() {
  const auto arguments = std::make_shared<CheckArguments>();
  std::vector<std::string> flow_names;
  for (const Flow& flow : all_flows()) flow_names.push_back(flow.name());
  Command command{
      "check",
      "Test the backends against the reference, on the operator suite or on a model",
      {{"model", "An ONNX file to compare layer by layer", &arguments->model},
       {"--onnx-cases", "Run the folders in ONNX's test layout under this one", &arguments->onnx_cases},
       {"--cases", "Run the cases that this file describes", &arguments->case_file},
       {"--flow", "A backend, alone or with a scheme; the suite runs all that this machine offers",
        &arguments->flows, false, flow_names},
       {"--filter", "Run only the tests whose ID or case matches this glob", &arguments->settings.filters},
       {"--seed", "Of the inputs and weights", &arguments->seed},
       {"--report", "Write a .csv, .tsv, .json, .xml (JUnit), .html or .md (support table) file",
        &arguments->settings.reports},
       {"--timeout", "Seconds for each stage of a test; 120 by default, or 3600 for a model",
        &arguments->timeout},
       input_option(arguments->inputs),
       shape_option(arguments->shapes)},
      [arguments] { return run(*arguments); }};
  for (Option& option : command.options)
    option.one_value_each = std::holds_alternative<std::vector<std::string>*>(option.target);
  arguments->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
