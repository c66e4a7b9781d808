#include <set>

#include "base/npy.h"
#include "base/os/files.h"
#include "cli/shared_options.h"
#include "cli/terminal.h"
#include "harness/bench/formats.h"

namespace nybble::cli {
namespace {

constexpr size_t kLongestStem = 200;

struct RunArguments {
  std::string model;
  SessionArguments session;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::string output_folder;
  std::string trace;
};

// A name from the model must not steer the write elsewhere, nor onto another output's file.
std::string file_name_for(const std::string& output, std::set<std::filesystem::path>& taken) {
  size_t length = std::min<size_t>(output.size(), kLongestStem);
  while (length > 0 && (output[length] & 0xC0) == 0x80) --length;  // Not inside a UTF-8 character.
  std::string stem = printable(output.substr(0, length));
  for (char& character : stem) {
    if (os::unfit_for_names().find(character) != std::string_view::npos) character = '_';
  }
  std::string name = stem + ".npy";
  for (int copy = 2; !taken.insert(os::folded_case(name)).second; ++copy)
    name = text("{}_{}.npy", stem, copy);
  return name;
}

// Profiles a run of its own, since a session's first also records commands and touches fresh pages.
void write_trace(const RunArguments& arguments, const Session& session, const Feeds& feeds) {
  std::vector<ProfiledLaunch> launches;
  session.run(feeds, {.profile = &launches});
  const bench::TracedRun traced{std::filesystem::path(arguments.model).stem().string(), launches};
  write_file(arguments.trace, bench::to_trace({&traced, 1}));
}

int run(const RunArguments& arguments) {
  const SessionOptions options = arguments.session.options();
  const auto shapes = parse_shapes(arguments.shapes);
  onnx::Model model = onnx::read_model(arguments.model);
  apply_shapes(shapes, model);
  std::set<std::filesystem::path> taken;
  std::vector<std::filesystem::path> paths;
  for (const onnx::ValueInfo& output : model.graph.outputs)
    paths.push_back(std::filesystem::path(arguments.output_folder) / file_name_for(output.name, taken));
  paths.emplace_back(arguments.trace);
  require_separate_files(files_read(model, arguments.inputs), paths);

  const Session session(std::move(model), options);
  const Feeds feeds = read_feeds(arguments.inputs, session);
  const std::vector<Tensor> outputs = session.run(feeds);

  make_folders(arguments.output_folder);
  // Through the new folders, a path may lead to another file than it seemed to.
  require_separate_files(files_read(session.model(), arguments.inputs), paths);
  if (!arguments.trace.empty()) write_trace(arguments, session, feeds);
  std::vector<std::vector<std::string>> rows;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    write_npy(paths[i], outputs[i]);
    rows.push_back(
        {name, text("{}{}", name_of(outputs[i].dtype()), to_string(outputs[i].shape())), paths[i].string()});
  }
  print_table(rows);
  return 0;
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<RunArguments>();
  Command command{
      "run",
      "Run a model on .npy files",
      {{"model", "An ONNX file", &arguments->model, true},
       input_option(arguments->inputs),
       {"--output", "The folder that receives NAME.npy for each output", &arguments->output_folder, true},
       shape_option(arguments->shapes),
       {"--profile", "Write each launch's time and nodes as a trace that Perfetto opens", &arguments->trace}},
      [arguments] { return run(*arguments); }};
  arguments->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
