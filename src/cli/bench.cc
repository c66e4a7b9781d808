#include <algorithm>
#include <set>

#include "backends/registry.h"
#include "base/glob.h"
#include "cli/bench_output.h"
#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "harness/bench/baseline.h"
#include "harness/bench/formats.h"
#include "harness/bench/norm_workload.h"
#include "harness/bench/runner.h"
#include "harness/suites.h"
#include "runtime/automatic.h"

namespace nybble::cli {
namespace {

namespace fs = std::filesystem;
using harness::CaseDescription;

constexpr int kNotComparable = 2;
constexpr int kLargestCacheMebibytes = 1 << 16;

struct BenchArguments {
  std::string model, suite, case_line;
  std::string filter = "*";
  bool list = false;
  std::string save_folder;
  SessionArguments session;
  std::vector<std::string> inputs, shapes;
  int seed = 0;
  std::optional<int> warmup, iterations, cache_mebibytes;
  double time_limit = 2;
  bool warm = false;
  std::string baseline;
  double tolerance_percent = 10;
  BenchOutputs outputs;
};

void check_usage(const BenchArguments& given) {
  if (given.model.empty() + given.suite.empty() + given.case_line.empty() != 2)
    throw UsageError("give one of a model, --suite and --case");
  if (given.warmup.value_or(0) < 0 || given.iterations.value_or(1) < 1)
    throw UsageError("--warmup must be 0 or more, and --iterations 1 or more");
  if (!(given.time_limit >= 0) || !(given.tolerance_percent >= 0) || given.seed < 0)
    throw UsageError("--time-limit, --tolerance and --seed must not be negative");
  if (given.cache_mebibytes.value_or(1) < 1 || given.cache_mebibytes.value_or(1) > kLargestCacheMebibytes)
    throw UsageError(text("--cache-size must be from 1 to {} MiB", kLargestCacheMebibytes));
  if (given.model.empty() && !given.shapes.empty())
    throw UsageError("--shape is for a model; a case gives its own sizes");
  if (!given.model.empty() && (given.list || !given.save_folder.empty() || given.filter != "*"))
    throw UsageError("--list, --save and --filter are for --suite and --case");
  given.outputs.check();
}

std::map<std::string, std::string_view> built_in_suites() {
  std::map<std::string, std::string_view> paths;
  for (const harness::SuiteFile& file : harness::suite_files()) {
    if (file.path.starts_with("bench/")) paths[fs::path(file.path).stem().string()] = file.path;
  }
  return paths;
}

std::vector<CaseDescription> read_suite(const std::string& suite) {
  std::vector<std::string> names;
  for (const auto& [name, path] : built_in_suites()) {
    if (names.emplace_back(name) == suite) return harness::built_in_cases(path);
  }
  if (!fs::exists(status_of(suite)))
    throw UsageError(text("--suite takes {} or a file of cases, not '{}'", join(names, ", "), suite));
  return harness::read_cases(suite);
}

// With cases, whose inputs' names are not known yet, any '=' of an --input may be the one before the path.
std::vector<fs::path> files_read_by(const BenchArguments& given, const std::optional<onnx::Model>& model) {
  std::vector<fs::path> paths = model ? files_read(*model, given.inputs) : std::vector<fs::path>();
  for (const std::string& argument : model ? std::vector<std::string>() : given.inputs) {
    for (size_t at = 0; (at = argument.find('=', at)) != std::string::npos;)
      paths.emplace_back(argument.substr(++at));
  }
  if (!built_in_suites().contains(given.suite)) paths.emplace_back(given.suite);
  paths.emplace_back(given.baseline);
  return paths;
}

std::vector<CaseDescription> chosen_cases(const BenchArguments& given) {
  std::vector<CaseDescription> cases =
      given.suite.empty() ? harness::parse_case_line(given.case_line) : read_suite(given.suite);
  if (cases.empty()) fail(ErrorKind::InvalidArgument, "{} has no cases", given.suite);
  std::erase_if(cases, [&](const CaseDescription& entry) { return !matches_glob(given.filter, entry.id); });
  if (cases.empty()) throw UsageError(text("no case matches '{}'; --list shows their names", given.filter));
  std::set<std::string> ids;
  for (const CaseDescription& entry : cases) {
    if (!ids.insert(entry.id).second) fail(ErrorKind::InvalidArgument, "two cases are named '{}'", entry.id);
  }
  return cases;
}

// A body that cannot be read fails later, as its own case.
std::optional<harness::NormForm> norm_form_of(const CaseDescription& entry) try {
  const std::optional<harness::ShortForm> form = harness::parse_short_form(entry.body);
  const auto* norm = form ? std::get_if<harness::NormForm>(&*form) : nullptr;
  return norm == nullptr ? std::nullopt : std::optional(*norm);
} catch (const Error&) {
  return {};
}

std::vector<bench::Benchmark> chosen_benchmarks(const BenchArguments& given,
                                                const std::optional<onnx::Model>& model,
                                                const bench::ModelOptions& options) {
  if (model) {
    onnx::Model trial = *model;
    apply_shapes(options.shapes, trial);  // Only to check them: other inputs may have to follow.
    return {bench::model_benchmark(fs::path(given.model).stem().string(), *model, options)};
  }
  std::vector<bench::Benchmark> benchmarks;
  for (const CaseDescription& entry : chosen_cases(given)) {
    const std::optional<harness::NormForm> norm = norm_form_of(entry);
    if (!norm) {
      benchmarks.push_back(bench::case_benchmark(entry, options));
    } else if (const std::string refusal = bench::norm_refusal(*norm, options.backend->device());
               refusal.empty()) {
      benchmarks.push_back(bench::norm_benchmark(entry, *norm, options));
    } else {
      print_note(text("warning: {} is left out: {}", entry.id, refusal));
    }
  }
  if (benchmarks.empty()) fail(ErrorKind::Unsupported, "no case can run here");
  return benchmarks;
}

int list_or_save(const BenchArguments& given) {
  std::vector<std::vector<std::string>> rows;
  std::vector<fs::path> kept = files_read_by(given, {});
  for (const CaseDescription& entry : chosen_cases(given)) {
    if (!given.save_folder.empty()) bench::save_case(entry, given.seed, given.save_folder, kept);
    rows.push_back({entry.id + ":", entry.body});
  }
  print_table(rows);
  return 0;
}

int exit_status(const bench::Report& report, const BenchArguments& given,
                const std::vector<std::string>& differences) {
  std::map<bench::Change, int> changes;
  bool failed = false;
  for (const bench::CaseResult& result : report.cases) {
    if (!result.verified()) print_note(text("error: {}: {}", result.name, result.verdict.problem));
    failed |= !result.verified();
    if (result.comparison) ++changes[result.comparison->change];
  }
  if (given.baseline.empty()) return failed ? 1 : 0;
  std::vector<std::string> counts;
  for (const auto& [change, count] : changes) counts.push_back(text("{} {}", count, name_of(change)));
  print_line();
  print_line(differences.empty() ? text("Against {}: {}", given.baseline, join(counts, ", "))
                                 : text("Not compared: {} differs in device or method ({})", given.baseline,
                                        join(differences, "; ")));
  if (failed || changes.contains(bench::Change::Slower)) return 1;
  // A gate that compared nothing must not pass.
  return changes.size() > changes.count(bench::Change::NotCompared) ? 0 : kNotComparable;
}

int run(const BenchArguments& given) {
  check_usage(given);
  if (given.list || !given.save_folder.empty()) return list_or_save(given);

  bench::ModelOptions options{.session = given.session.options(), .seed = static_cast<uint64_t>(given.seed)};
  options.shapes = parse_shapes(given.shapes);
  std::optional<onnx::Model> model;
  if (!given.model.empty()) model = onnx::read_model(given.model);
  require_separate_files(files_read_by(given, model), given.outputs.paths());
  if (model) {
    load_on_backend(*model, options.session, [&](auto backend) { options.backend = std::move(backend); });
  } else {
    options.backend = make_backend(options.session.backend, options.session);
  }
  options.given_inputs = [&](const Session& session) { return read_feeds(given.inputs, session); };
  const DeviceInfo& device = options.backend->device();
  const int64_t past_cache = given.cache_mebibytes ? 2 * (int64_t{*given.cache_mebibytes} << 20)
                                                   : bench::default_rotation_bytes(device);
  options.rotation_bytes = given.warm ? 0 : past_cache;
  bench::Report report{
      {device, options.session.precision, options.rotation_bytes}, bench::build_description(), options.seed};
  const std::vector<bench::Benchmark> benchmarks = chosen_benchmarks(given, model, options);

  std::optional<bench::Baseline> baseline;
  std::vector<std::string> differences;
  if (!given.baseline.empty()) {
    baseline = {bench::read_baseline(given.baseline), given.tolerance_percent / 100};
    differences = bench::setup_differences(baseline->report.setup, report.setup);
  }
  if (!differences.empty()) {
    print_note(text("warning: the baseline will not be compared ({})", join(differences, "; ")));
    baseline.reset();
  }

  const bench::Schedule schedule{given.warmup, given.iterations, given.time_limit * 1e6,
                                 device.kind == DeviceKind::Gpu,
                                 make_peak_kernels(device.backend, options.session, 2 * past_cache)};
  report.cases = bench::run_benchmarks(benchmarks, schedule, baseline);
  report.ceilings = best_ceilings(report.cases, measure_ceilings(schedule));
  given.outputs.write(report);
  return exit_status(report, given, differences);
}

}  // namespace

Command bench_command() {
  const auto given = std::make_shared<BenchArguments>();
  Command command{
      "bench",
      "Time a model, a suite or one case, launch by launch",
      {{"model", "An ONNX file", &given->model},
       {"--suite", "attention, conv, gemm, int4, norm, timer, or a file of cases", &given->suite},
       {"--case", "One line, such as 'conv(in=64, out=64, size=128, kernel=3, pad=1)'", &given->case_line},
       {"--filter", "Only the cases whose names match this glob", &given->filter},
       {"--list", "Print the cases instead of timing them", &given->list},
       {"--save", "Write each case's model and inputs under this folder instead", &given->save_folder},
       input_option(given->inputs),
       shape_option(given->shapes),
       {"--seed", "For generated inputs and weights", &given->seed},
       {"--warmup", "Untimed runs; by default 3 or more, until the times settle", &given->warmup},
       {"--iterations", "Timed runs; by default 10 or more, until the median is steady", &given->iterations},
       {"--time-limit", "Seconds that a case may take to become steady (default 2)", &given->time_limit},
       {"--warm", "Keep weights and inputs in the cache, instead of rotating them past it", &given->warm},
       {"--cache-size", "The last-level cache in MiB; 128 is assumed for a GPU", &given->cache_mebibytes},
       {"--baseline", "An earlier JSON report; exit with 1 if a case has become slower", &given->baseline},
       {"--tolerance", "The least change that counts, in percent (default 10)", &given->tolerance_percent},
       {"--report", "Write a .json, .csv, .tsv or .html file; may be given several times",
        &given->outputs.reports},
       {"--profile", "Write a typical run of each case as a trace that Perfetto opens",
        &given->outputs.trace},
       {"--kernels", "Print every launch of every case", &given->outputs.all_kernels}},
      [given] { return run(*given); }};
  given->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
