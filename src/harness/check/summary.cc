#include <algorithm>

#include "base/text.h"
#include "harness/check/reports.h"

namespace nybble::harness::check {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t kListedOperators = 8;

bool is_layer(const Row& row) {
  return row.parameters.contains("layer") && row.parameters.contains("kernel");
}

void add_failures(const Results& results, Lines& lines) {
  for (const Row& row : results.rows) {
    if (!is_failure(row.result)) continue;
    lines.insert(lines.end(), {text("{}: {}", name_of(row.result), row.id), "  " + row.message,
                               "  rerun: " + row.rerun, ""});
  }
}

void add_divergence(const Results& results, const std::string& flow, Lines& lines) {
  int64_t layers = 0;
  for (const Row& row : results.rows) {
    if (row.flow != flow || !is_layer(row)) continue;
    if (is_failure(row.result)) {
      lines.push_back(
          text("{}: the first node that diverges is '{}' ({})", flow, row.test_case, row.op_type));
      return;
    }
    ++layers;
  }
  if (layers > 0) lines.push_back(text("{}: none of {} layers diverges from the reference", flow, layers));
}

void add_delegation(const Results& results, const std::string& flow, Lines& lines) {
  int delegated = 0;
  Counts undelegated;
  for (const Row& row : results.rows) {
    if (row.flow != flow || is_layer(row)) continue;
    delegated += total_of(row.delegated);
    for (const auto& [op_type, count] : row.undelegated) undelegated[op_type] += count;
  }
  const int total = delegated + total_of(undelegated);
  if (total == 0) return;
  lines.push_back(
      text("  {:<20} {:>5} of {:>5} nodes, {:5.1f}%", flow, delegated, total, 100.0 * delegated / total));
  while (undelegated.size() > kListedOperators)
    undelegated.erase(std::ranges::min_element(undelegated, {}, &Counts::value_type::second));
  if (!undelegated.empty()) lines.push_back("    most often undelegated: " + spelled_out(undelegated));
}

}  // namespace

std::vector<std::string> summary_lines(const Results& results) {
  Lines lines;
  add_failures(results, lines);
  for (const DeviceInfo& device : results.devices)
    lines.push_back(
        text("{}: {}{}", device.backend, device.name, device.variant.empty() ? "" : ", " + device.variant));
  lines.insert(lines.end(), {"", "Delegation"});
  for (const std::string& flow : results.flows) add_delegation(results, flow, lines);
  lines.insert(lines.end(), {"", text("{} tests, {} failed", results.rows.size(), results.failure_count())});
  for (size_t i = 0; i < kResultNames.size(); ++i) {
    if (const int64_t count = results.count(static_cast<Result>(i)); count > 0)
      lines.push_back(text("  {:<24} {:>5}", kResultNames[i], count));
  }
  for (const std::string& flow : results.flows) add_divergence(results, flow, lines);
  return lines;
}

}  // namespace nybble::harness::check
