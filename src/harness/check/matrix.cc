// The reports that cross operators with flows.
#include <algorithm>

#include "base/text.h"
#include "harness/check/reports.h"
#include "harness/markup.h"

namespace nybble::harness::check {
namespace {

using Rows = std::vector<const Row*>;
using Matrix = std::map<std::string, std::map<std::string, Rows>>;  // By operator, then flow.

constexpr std::string_view kWholeModels = "(whole models)";

constexpr std::string_view kStyle = R"(
.matrix thead th { position: sticky; top: 0; background: var(--paper); }
.matrix td, .matrix thead th + th { text-align: center; }
.matrix tbody th { color: var(--text); font-weight: 500; white-space: nowrap; }
.matrix td:not(.faint) { background: color-mix(in srgb, currentColor 11%, transparent); }
.matrix a { color: inherit; }
.matrix td { min-width: 5.5em; white-space: nowrap; }
.list td { vertical-align: top; overflow-wrap: anywhere; }
.list td + td { min-width: 26em; }
.list td:first-child { white-space: nowrap; }
.totals span { margin-right: 1.5em; white-space: nowrap; }
tr:target { background: var(--shade); outline: 2px solid var(--line); }
)";

// Skipped tests are left out.
Matrix matrix_of(const Results& results) {
  Matrix matrix;
  for (const Row& row : results.rows) {
    if (row.result != Result::Skipped)
      matrix[row.op_type.empty() ? std::string(kWholeModels) : row.op_type][row.flow].push_back(&row);
  }
  return matrix;
}

Rows those(const Rows& rows, bool (*accepts)(Result)) {
  Rows found;
  std::ranges::copy_if(rows, std::back_inserter(found), accepts, &Row::result);
  return found;
}

bool is_undelegated(Result result) { return result == Result::Undelegated; }

const char* class_of(Result result) {
  if (is_failure(result)) return "bad";
  return result == Result::Delegated ? "good" : result == Result::Undelegated ? "warn" : "faint";
}

std::string html_cell(const Results& results, const Rows& rows) {
  if (rows.empty()) return R"(<td class="faint">–</td>)";
  const Rows failed = those(rows, is_failure);
  const Rows notable = failed.empty() ? those(rows, is_undelegated) : failed;
  if (notable.empty()) return text(R"(<td class="good">✓ {}</td>)", rows.size());
  return text(R"(<td class="{}"><a href="#test-{}">{} {} of {}</a></td>)", class_of(notable[0]->result),
              notable[0] - results.rows.data(), failed.empty() ? "→" : "✗", notable.size(), rows.size());
}

std::string html_list(const Results& results, std::string_view title, bool (*accepts)(Result)) {
  std::string lines;
  for (const Row& row : results.rows) {
    if (!accepts(row.result)) continue;
    const std::string rerun =
        is_failure(row.result) ? text("<br><code>{}</code>", escape_markup(row.rerun)) : "";
    lines += text("<tr id=\"test-{}\"><td class=\"{}\">{}</td><td>{}</td><td>{}{}</td></tr>\n",
                  &row - results.rows.data(), class_of(row.result), name_of(row.result),
                  escape_markup(row.id), escape_markup(row.message), rerun);
  }
  if (lines.empty()) return "";
  return text(
      "<h2>{}</h2>\n<table class=\"list\">\n<tr><th>Result</th><th>Test</th><th>Why</th></tr>\n{}</table>\n",
      title, lines);
}

std::string support_cell(const Rows& rows) {
  if (rows.empty()) return "";
  if (!those(rows, is_failure).empty()) return "**fails**";
  const Rows undelegated = those(rows, is_undelegated);
  if (undelegated.empty() || undelegated.size() == rows.size()) return undelegated.empty() ? "yes" : "no";
  std::set<std::string> dtypes;
  for (const Row* row : undelegated) dtypes.insert(row->dtype);
  const bool follows_dtype = std::ranges::none_of(
      rows, [&](const Row* row) { return row->result == Result::Delegated && dtypes.contains(row->dtype); });
  return follows_dtype ? "not " + join({dtypes.begin(), dtypes.end()}, ", ") : "in part";
}

std::string device_line(const DeviceInfo& device) {
  std::vector<std::string> parts = {device.name, device.driver, device.variant};
  std::erase(parts, "");
  return text("{}: {}", device.backend, join(parts, ", "));
}

}  // namespace

std::string html_report(const Results& results) {
  std::string body = "<p class=\"faint\">";
  for (const DeviceInfo& device : results.devices) body += escape_markup(device_line(device)) + "<br>";
  body += text("seed {}</p>\n<p class=\"totals\"><span><b>{}</b> tests</span>", results.seed,
               results.rows.size());
  for (size_t i = 0; i < kResultNames.size(); ++i) {
    const auto result = static_cast<Result>(i);
    if (results.count(result) > 0)
      body += text(R"( <span class="{}"><b>{}</b> {}</span>)", class_of(result), results.count(result),
                   name_of(result));
  }
  body +=
      "</p>\n<h2>Operators by flow</h2>\n<p class=\"faint\">✓ tests right on the flow's backend; "
      "→ right, but undelegated: run elsewhere, or not quantized; ✗ failed; – none applies.</p>\n"
      "<table class=\"matrix\">\n<thead><tr><th>Operator</th>";
  for (const std::string& flow : results.flows) {
    std::string title = escape_markup(flow);
    if (const size_t gap = title.find('_'); gap != std::string::npos) title.insert(gap + 1, "<wbr>");
    body += text("<th>{}</th>", title);
  }
  body += "</tr></thead>\n<tbody>\n";
  for (auto& [op_type, by_flow] : matrix_of(results)) {
    body += text("<tr><th>{}</th>", escape_markup(op_type));
    for (const std::string& flow : results.flows) body += html_cell(results, by_flow[flow]);
    body += "</tr>\n";
  }
  body += "</tbody>\n</table>\n" + html_list(results, "Failures", is_failure) +
          html_list(results, "Undelegated", is_undelegated);
  return html_page("nybble check", kStyle, body);
}

std::string support_table(const Results& results) {
  std::map<std::vector<std::string>, std::vector<std::string>, std::greater<>> alike;
  for (auto& [op_type, by_flow] : matrix_of(results)) {
    std::vector<std::string> cells;
    for (const std::string& flow : results.flows) cells.push_back(support_cell(by_flow[flow]));
    if (op_type != kWholeModels) alike[cells].push_back(escape_markup(op_type));
  }
  std::string page =
      "# Operator support\n\nWritten by `nybble check --report FILE.md`, for the types and forms that its "
      "cases "
      "try. \"yes\" means right and on that\nbackend. What a backend does not take runs on the CPU or the "
      "reference, with a warning. An empty cell means that the\nscheme leaves the operator in float.\n\n";
  for (const DeviceInfo& device : results.devices) page += text("- {}\n", device_line(device));
  page += text("\n| Operators | {} |\n|---|", join(results.flows, " | "));
  for (size_t i = 0; i < results.flows.size(); ++i) page += "---|";
  for (const auto& [cells, op_types] : alike)
    page += text("\n| {} | {} |", join(op_types, ", "), join(cells, " | "));
  return page + "\n";
}

}  // namespace nybble::harness::check
