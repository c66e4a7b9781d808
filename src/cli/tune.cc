#include <algorithm>

#include "backends/registry.h"
#include "base/clock.h"
#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "harness/bench/model_workload.h"

namespace nybble::cli {
namespace {

constexpr int kTimedRuns = 7;
constexpr double kWarmingUs = 5e5;   // A GPU lowers its clocks while shaders compile.
constexpr double kLeastGain = 0.97;  // A smaller one may be noise.

struct TuneArguments {
  std::string model;
  SessionArguments session;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  bool lists_all = false;
};

struct Timings {
  std::string present;  // The candidate that is in use.
  size_t candidates = 0;
  std::map<std::string, double> microseconds;  // Of all the launches that have the problem.
};
using Problems = std::map<std::string, Timings>;

// Each problem takes whichever candidate the tuner gives it.
void time_candidates(const Session& session, const Feeds& feeds, Problems& problems) {
  double end_us = 0;
  for (int run = 0; run < kTimedRuns || steady_clock_us() < end_us; ++run) {
    std::vector<ProfiledLaunch> launches;
    session.run(feeds, {.profile = &launches});
    if (run == 0) end_us = steady_clock_us() + kWarmingUs;
    std::map<std::pair<std::string, std::string>, double> sums;
    for (const ProfiledLaunch& entry : launches) {
      const Choice& choice = entry.launch.choice;
      if (choice.candidates < 2) continue;
      problems.try_emplace(choice.problem, choice.candidate, choice.candidates);
      sums[{choice.problem, choice.candidate}] += entry.time.duration_us;
    }
    for (const auto& [names, sum] : sums) {
      double& least = problems[names.first].microseconds.try_emplace(names.second, sum).first->second;
      least = std::min(least, sum);
    }
  }
}

Problems time_problems(const TuneArguments& arguments, const std::shared_ptr<Backend>& backend) {
  const auto given = [&](const Session& session) { return read_feeds(arguments.inputs, session); };
  const bench::ModelOptions options{.session = arguments.session.options(),
                                    .given_inputs = given,
                                    .shapes = parse_shapes(arguments.shapes)};
  const Session first(onnx::read_model(arguments.model), backend, options.session);
  const Feeds feeds = bench::complete_inputs({}, first, options);
  Problems problems;
  time_candidates(first, feeds, problems);
  size_t rounds = 0;
  for (const auto& [problem, timings] : problems) rounds = std::max(rounds, timings.candidates);
  SessionOptions quiet = options.session;
  quiet.warn = {};
  for (size_t round = 0; round < rounds; ++round) {
    print_note(text("round {} of {}", round + 1, rounds));
    backend->tuner()->force(round);
    time_candidates(Session(first.model(), backend, quiet), feeds, problems);
  }
  backend->tuner()->force({});
  return problems;
}

int tune(const TuneArguments& arguments) {
  const SessionOptions options = arguments.session.options();
  const std::shared_ptr<Backend> backend = make_backend(options.backend, options);
  if (backend->tuner() == nullptr)
    fail(ErrorKind::Unsupported, "the {} backend has nothing to tune; try --backend vulkan",
         backend->device().backend);
  std::map<std::string, std::string> choices;
  std::vector<std::vector<std::string>> rows = {{"kernel", "before, us", "after, us", "choice"}};
  for (const auto& [problem, timings] : time_problems(arguments, backend)) {
    const double before = timings.microseconds.at(timings.present);
    const auto& [best, least] =
        *std::ranges::min_element(timings.microseconds, {}, [](const auto& entry) { return entry.second; });
    const std::string& chosen = choices[problem] = least < kLeastGain * before ? best : timings.present;
    rows.push_back(
        {problem, text("{:.1f}", before), text("{:.1f}", timings.microseconds.at(chosen)), chosen});
    for (const auto& [candidate, time] : timings.microseconds) {
      if (arguments.lists_all) rows.push_back({"", "", text("{:.1f}", time), candidate});
    }
  }
  print_table(rows);
  print_line(text("The choices for {} are in {}", backend->device().name,
                  backend->tuner()->store(choices).string()));
  return 0;
}

}  // namespace

Command tune_command() {
  const auto arguments = std::make_shared<TuneArguments>();
  Command command{"tune",
                  "Time a model's kernel candidates on this device, and store the choices",
                  {{"model", "An ONNX file", &arguments->model, true},
                   input_option(arguments->inputs),
                   shape_option(arguments->shapes),
                   {"--all", "List every candidate's time", &arguments->lists_all}},
                  [arguments] { return tune(*arguments); }};
  arguments->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
