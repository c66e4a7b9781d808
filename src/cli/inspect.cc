#include <ranges>
#include <set>

#include "cli/shared_options.h"
#include "cli/terminal.h"

namespace nybble::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

struct InspectArguments {
  std::string model;
  SessionArguments session;
  std::vector<std::string> shapes;
  bool graph = false;
};

void print_section(std::string_view title, const Rows& rows) {
  if (rows.empty()) return;
  print_line();
  print_line(title);
  print_table(rows, "  ");
}

void print_summary(const onnx::Model& model) {
  std::vector<std::string> opsets;
  for (const auto& [domain, version] : model.opsets)
    opsets.push_back(text("{} {}", domain.empty() ? "ai.onnx" : domain, version));
  print_line(text("{}: {} nodes, opsets {}", model.label, model.graph.nodes.size(), join(opsets, ", ")));

  std::set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : model.graph.initializers) initialized.insert(tensor.name);
  Rows inputs;
  for (const onnx::ValueInfo& info : model.graph.inputs)
    inputs.push_back({info.name, to_string(info), initialized.contains(info.name) ? "optional" : ""});
  print_section("Inputs", inputs);
  Rows outputs;
  for (const onnx::ValueInfo& info : model.graph.outputs) outputs.push_back({info.name, to_string(info)});
  print_section("Outputs", outputs);

  std::map<std::string, int> counts;
  for (const onnx::NodeProto& node : model.graph.nodes) ++counts[node.op_type];
  Rows operators;
  for (const auto& [op_type, count] : counts) operators.push_back({op_type, std::to_string(count)});
  print_section("Operators", operators);
}

void list_nodes(const std::vector<Placement>& placement, const std::string& indent, Rows& rows,
                std::map<std::string, int>& counts) {
  for (const Placement& node : placement) {
    rows.push_back({indent + node.name, node.op_type, node.backend, node.reason});
    ++counts[node.folded ? "folded away" : "on " + node.backend];
    list_nodes(node.body, indent + "  ", rows, counts);
  }
}

void print_placement(const std::vector<Placement>& placement) {
  Rows nodes;
  std::map<std::string, int> counts;
  list_nodes(placement, "", nodes, counts);
  print_section("Nodes", nodes);
  std::vector<std::string> totals;
  for (const auto& [where, count] : counts) totals.push_back(text("{} {}", count, where));
  print_line();
  print_line("Placement: " + join(totals, ", "));
}

int inspect(const InspectArguments& arguments) {
  SessionOptions options = arguments.session.options();
  options.admits_containers = true;
  const auto shapes = parse_shapes(arguments.shapes);
  onnx::Model model = onnx::read_model(arguments.model);
  apply_shapes(shapes, model);
  print_summary(model);
  const Session session(std::move(model), options);
  if (!session.why_chosen().empty()) {
    print_line();
    print_line(text("auto takes {}, because {}", session.device().backend, session.why_chosen()));
  }
  if (!session.why_deferred().empty()) {
    print_line();
    print_line("Nodes are placed at the first run, because " + session.why_deferred());
    return 0;
  }
  print_placement(session.placement());
  if (!arguments.graph) return 0;
  Rows lines;
  for (const auto line : std::views::split(to_string(session.program()->graph()), '\n')) {
    if (!line.empty()) lines.push_back({std::string(line.begin(), line.end())});
  }
  print_section("Fused graph", lines);
  return 0;
}

}  // namespace

Command inspect_command() {
  const auto arguments = std::make_shared<InspectArguments>();
  Command command{"inspect",
                  "Show a model's inputs, outputs and operators, and where each node runs",
                  {{"model", "An ONNX file", &arguments->model, true},
                   shape_option(arguments->shapes),
                   {"--graph", "Also show the fused operators that will run", &arguments->graph}},
                  [arguments] { return inspect(*arguments); }};
  arguments->session.declare(command.options);
  return command;
}

}  // namespace nybble::cli
