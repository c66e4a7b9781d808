#include "cli/bench_output.h"

#include <algorithm>

#include "base/files.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "harness/bench/formats.h"

namespace nybble::cli {
namespace {

constexpr size_t kKernelsShown = 12;

using Format = std::string (*)(const bench::Report&);

Format format_for(const std::filesystem::path& path) {
  if (path.extension() == ".json") return bench::to_json;
  if (path.extension() == ".html") return bench::to_html;
  if (path.extension() == ".csv")
    return [](const bench::Report& report) { return to_delimited(report, ','); };
  if (path.extension() == ".tsv")
    return [](const bench::Report& report) { return to_delimited(report, '\t'); };
  throw UsageError(text("--report takes a .json, .csv, .tsv or .html file, not '{}'", path.string()));
}

void print(const bench::Table& table, std::string_view indent = {}) {
  std::vector<std::vector<std::string>> rows(1);
  for (const bench::Table::Column& column : table.columns) rows[0].push_back(column.heading);
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  for (size_t column = 0; column < table.columns.size(); ++column) {
    if (!table.columns[column].is_number) continue;
    size_t width = 0;
    for (const auto& row : rows) width = std::max(width, character_count(row[column]));
    for (auto& row : rows) row[column].insert(0, width - character_count(row[column]), ' ');
  }
  print_table(rows, indent);
}

void print_kernels(const bench::CaseResult& result, const bench::Report& report, bool all) {
  std::vector<bench::KernelResult> kernels = result.kernels;
  print_line();
  print_line(text("{}: {}", result.name, role_summary(result)));
  if (!all && kernels.size() > kKernelsShown) {
    std::ranges::stable_sort(kernels, std::greater(), [](const auto& kernel) { return kernel.time.median; });
    kernels.resize(kKernelsShown);
    print_line(text("  The {} slowest; --kernels lists all in order.", kKernelsShown));
  }
  if (!kernels.empty()) print(kernel_table(kernels, report), "  ");
}

}  // namespace

std::vector<std::filesystem::path> BenchOutputs::paths() const {
  std::vector<std::filesystem::path> all(reports.begin(), reports.end());
  all.emplace_back(trace);
  return all;
}

void BenchOutputs::check() const {
  for (const std::string& path : reports) {
    format_for(path);
    const AtomicFile trial(path);
  }
  if (!trace.empty()) const AtomicFile trial(trace);
}

void BenchOutputs::write(const bench::Report& report) const {
  print_table(setup_rows(report));
  print_line();
  print(case_table(report));
  std::vector<bench::TracedRun> runs;
  for (const bench::CaseResult& result : report.cases) {
    if (!result.verified()) continue;
    if (all_kernels || report.cases.size() == 1) print_kernels(result, report, all_kernels);
    runs.push_back({result.name + (result.too_few_runs() ? " (unreliable)" : ""), result.typical_run});
  }
  if (report.unreliable()) {
    print_line();
    print_line(bench::unreliable_notice());
  }
  for (const std::string& path : reports) write_file(path, format_for(path)(report));
  if (!trace.empty()) write_file(trace, to_trace(runs));
}

}  // namespace nybble::cli
