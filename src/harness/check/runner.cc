#include "harness/check/runner.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/glob.h"
#include "base/worker_process.h"
#include "harness/check/reports.h"
#include "harness/check/stages.h"
#include "harness/progress.h"

namespace nybble::harness::check {
namespace {

// The first character of a worker's line says what the rest is.
constexpr char kStep = 's';
constexpr char kRow = 'r';
constexpr char kDone = 'd';
constexpr char kError = 'e';

constexpr double kStartUpSeconds = 120;
constexpr double kShutDownSeconds = 10;

std::string shell_word(const std::string& word) {
  auto is_plain = [](unsigned char c) { return std::isalnum(c) || std::strchr("_-./=:,+", c); };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char character : word) quoted += character == '\'' ? "'\\''" : std::string(1, character);
  return quoted + "'";
}

class Runner {
 public:
  Runner(const std::vector<TestCase>& cases, const Settings& settings) : cases_(cases), settings_(settings) {}

  Results run() {
    serve_if_worker([this](LineChannel& channel) { serve(channel); });
    results_.seed = settings_.seed;
    choose_flows();
    choose_tests();
    reports_.emplace(settings_.reports, parameter_names());
    progress_.emplace(cases_[0].by_layer ? 0 : std::ssize(tests_));
    for (size_t test = 0; test < tests_.size(); ++test) run_in_worker(test);
    if (worker_) {  // An orderly end lets a backend save its compiled pipelines.
      worker_->channel().send("");
      worker_->channel().receive(kShutDownSeconds);
    }
    if (results_.rows.empty()) fail_to_match();
    reports_->finish(results_);
    return std::move(results_);
  }

 private:
  [[noreturn]] void fail_to_match() const {
    fail(ErrorKind::InvalidArgument, "no test matches '{}'", join(settings_.filters, "' or '"));
  }

  // Even starting a backend is left to a worker, since a driver may crash.
  static DeviceInfo probe(const std::string& backend) {
    WorkerProcess prober;
    prober.channel().send(backend);
    const std::optional<std::string> reply = prober.channel().receive(kStartUpSeconds);
    if (!reply) fail(ErrorKind::Device, "starting {} ended with {}", backend, prober.stop());
    if (reply->front() == kError) throw Error(ErrorKind::Device, reply->substr(1));
    return device_from_json(reply->substr(1));
  }

  void choose_flows() {
    std::map<std::string, std::string> started;  // By the name that was asked for.
    for (size_t number = 0; number < settings_.flows.size(); ++number) {
      Flow flow = settings_.flows[number];
      const auto [entry, is_new] = started.emplace(flow.backend, "");
      try {
        if (is_new) entry->second = results_.devices.emplace_back(probe(flow.backend)).backend;
      } catch (const Error& error) {
        if (settings_.require_flows) throw;
        settings_.note(text("leaving out {}: {}", flow.backend, error.what()));
      }
      flow.backend = entry->second;
      if (flow.backend.empty() || std::ranges::count(results_.flows, flow.name()) > 0) continue;
      flows_[number] = flow;
      results_.flows.push_back(flow.name());
    }
    if (flows_.empty()) fail(ErrorKind::Device, "no backend could be started");
  }

  bool is_wanted(const Row& row) const {
    const std::string without_flow = row.id.substr(0, row.id.size() - row.flow.size() - 1);
    return settings_.filters.empty() || std::ranges::any_of(settings_.filters, [&](const std::string& glob) {
             return matches_glob(glob, row.id) || matches_glob(glob, without_flow) ||
                    matches_glob(glob, row.test_case);
           });
  }

  void choose_tests() {
    std::set<std::string> ids;
    for (const auto& [number, flow] : flows_) {
      for (const TestCase& test_case : cases_) {
        const Row row = blank_row(test_case, flow);
        if (!ids.insert(row.id).second) fail(ErrorKind::InvalidArgument, "two tests have the ID {}", row.id);
        if (test_case.by_layer || is_wanted(row)) tests_.emplace_back(&test_case, number);
      }
    }
    if (tests_.empty()) fail_to_match();
  }

  std::set<std::string> parameter_names() const {
    if (cases_[0].by_layer) return {"kernel", "layer"};
    std::set<std::string> names;
    for (const auto& [test_case, flow] : tests_) {
      for (const auto& [name, value] : blank_row(*test_case, flows_.at(flow)).parameters) names.insert(name);
    }
    return names;
  }

  // In the worker, which keeps its backends: a GPU's start and its pipelines cost more than the tests.
  // A request is a backend's name. For a test, the numbers of the case and of the flow follow.
  void serve(LineChannel& channel) const {
    std::map<std::string, std::shared_ptr<Backend>> backends;
    Context context{settings_.session};
    context.options.warn = nullptr;
    context.backend = [&](const std::string& name) {
      if (!backends[name]) backends[name] = settings_.make_backend(name, settings_.session);
      return backends[name];
    };
    context.is_wanted = [&](const Row& row) { return is_wanted(row); };
    context.on_step = [&](const Row& row) { channel.send(kStep + to_json(row)); };
    context.on_row = [&](const Row& row) { channel.send(kRow + to_json(row)); };
    for (std::string request; !(request = channel.receive().value_or("")).empty();) {
      std::istringstream words(request);
      std::string backend;
      if (size_t test_case = 0, number = 0; words >> backend >> test_case >> number) {
        Flow flow = settings_.flows.at(number);
        flow.backend = backend;
        run_test(cases_.at(test_case), flow, context);
        channel.send({kDone});
        continue;
      }
      try {
        channel.send(kDone + to_json(context.backend(backend)->device()));
      } catch (const std::exception& error) {
        channel.send(kError + std::string(error.what()));
      }
    }
  }

  void run_in_worker(size_t test) {
    const auto& [test_case, flow] = tests_[test];
    Row unfinished = blank_row(*test_case, flows_.at(flow));
    progress_->show(std::ssize(results_.rows), unfinished.id);
    if (!worker_) worker_.emplace();
    LineChannel& channel = worker_->channel();
    channel.send(text("{} {} {}", flows_.at(flow).backend, test_case - cases_.data(), flow));
    bool backend_failed = false;
    while (const std::optional<std::string> line = channel.receive(settings_.timeout_seconds)) {
      if (line->front() == kDone) {
        if (backend_failed) worker_.reset();  // A lost device must not fail the tests that follow.
        return;
      }
      const Row row = row_from_json(line->substr(1));
      if (line->front() == kStep) unfinished = row;
      if (line->front() != kRow) continue;
      backend_failed |= row.result == Result::LoweringFailed || row.result == Result::RunFailed;
      record(row);
    }
    const std::string_view step = kStepNames[static_cast<int>(unfinished.step)];
    unfinished.result = channel.is_open() ? Result::Timeout : Result::Crash;
    unfinished.message = channel.is_open()
                             ? text("the {} stage took over {} s", step, settings_.timeout_seconds)
                             : text("the {} stage ended with {}", step, worker_->stop());
    worker_.reset();
    record(unfinished);
  }

  void record(Row row) {
    std::vector<std::string> words = settings_.command;
    words.insert(words.end(), {"--flow", row.flow, "--filter=" + row.id});
    if (settings_.seed != 0) words.insert(words.end(), {"--seed", std::to_string(settings_.seed)});
    std::ranges::transform(words, words.begin(), shell_word);
    row.rerun = join(words, " ");
    if (is_failure(row.result)) {
      progress_->clear();
      settings_.note(text("{}: {}", row.id, name_of(row.result)));
    }
    results_.rows.push_back(std::move(row));
    reports_->add_last_row(results_);
    progress_->show(std::ssize(results_.rows), results_.rows.back().id);
  }

  const std::vector<TestCase>& cases_;
  const Settings& settings_;
  std::map<size_t, Flow> flows_;  // Those that run, by their place in the settings.
  std::vector<std::pair<const TestCase*, size_t>> tests_;
  Results results_;
  std::optional<Reports> reports_;
  std::optional<ProgressLine> progress_;
  std::optional<WorkerProcess> worker_;
};

}  // namespace

Results run_cases(const std::vector<TestCase>& cases, const Settings& settings) {
  if (cases.empty()) fail(ErrorKind::InvalidArgument, "there are no cases");
  return Runner(cases, settings).run();
}

}  // namespace nybble::harness::check
