#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "harness/bench/formats.h"
#include "harness/markup.h"

namespace nybble::bench {
namespace {

std::string percent(std::optional<double> share) {
  return share ? text("{:.{}f}%", 100 * *share, *share < 0.0995 ? 1 : 0) : "-";
}

// In thousands of millions a second.
std::string rate(int64_t amount, double us) {
  return amount > 0 && us > 0 ? three_digits(amount / us / 1e3) : "-";
}

std::string remarks(const CaseResult& result, const Report& report) {
  if (!result.verified()) return "FAILED";
  if (result.too_few_runs()) return "UNRELIABLE";
  if (result.disturbed(report.ceilings)) return "disturbed";
  return result.steady ? "" : "unsteady";
}

std::string describe(const Comparison& comparison) {
  const std::string_view change = comparison.change == Change::Slower ? "SLOWER" : name_of(comparison.change);
  return text("{} ({})", change, comparison.detail);
}

std::string describe(const DeviceInfo& device) {
  std::vector<std::string> parts = {device.backend, device.name, device.driver, device.variant};
  if (device.threads > 0) parts.push_back(text("{} thread{}", device.threads, device.threads > 1 ? "s" : ""));
  std::erase(parts, "");
  return join(parts, ", ");
}

std::string describe(const Ceilings& ceilings) {
  std::vector<std::string> parts;
  for (const auto& [resource, peak] : ceilings) {
    parts.push_back(text("{} {} {}", name_of(resource), three_digits(peak / 1e3),
                         resource == Resource::Memory ? "GB/s" : "GOP/s"));
  }
  return parts.empty() ? "none for this backend" : join(parts, ", ");
}

std::string first_node(const std::vector<std::string>& nodes) {
  return nodes.size() > 1 ? text("{} and {} more", nodes[0], nodes.size() - 1) : join(nodes, "");
}

}  // namespace

std::string three_digits(double value) {
  return text("{:.{}f}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

std::string unreliable_notice() {
  return text("UNRELIABLE: fewer than {} warm-up runs or {} timed ones. This result cannot be a baseline.",
              kLeastWarmup, kLeastIterations);
}

std::vector<std::vector<std::string>> setup_rows(const Report& report) {
  const int64_t mebibytes = report.setup.rotation_bytes >> 20;
  const std::string cache = mebibytes == 0 ? "warm caches" : text("data rotated through {} MiB", mebibytes);
  return {{"Device", describe(report.setup.device)},
          {"Ceilings", describe(report.ceilings)},
          {"Method", text("{} precision, {}, seed {}", name_of(report.setup.precision), cache, report.seed)},
          {"Build", report.build}};
}

Table case_table(const Report& report) {
  Table table{{{"Case", false},
               {"Compute µs"},
               {"Min"},
               {"p90"},
               {"Spread"},
               {"Total µs"},
               {"Wall µs"},
               {"GOP/s"},
               {"GB/s"},
               {"Roofline"},
               {"Runs"},
               {"Cache", false},
               {"Remarks", false}}};
  for (const CaseResult& result : report.cases) {
    const Summary& compute = result.compute;
    auto& row = table.rows.emplace_back(table.columns.size() - 1, "-");
    if (result.verified()) {
      row = {"",
             three_digits(compute.median),
             three_digits(compute.minimum),
             three_digits(compute.p90),
             percent(compute.spread),
             three_digits(result.total.median),
             three_digits(result.wall.median),
             rate(result.work().flops, compute.median),
             rate(result.work().bytes, compute.median),
             percent(roofline_share(result, report)),
             std::to_string(result.iterations),
             result.rotation.state};
    }
    row[0] = result.name;
    std::vector<std::string> notes = {result.comparison ? describe(*result.comparison) : "",
                                      remarks(result, report)};
    std::erase(notes, "");
    row.push_back(join(notes, ", "));
  }
  return table;
}

Table kernel_table(std::span<const KernelResult> kernels, const Report& report) {
  Table table{{{"Kernel", false},
               {"Role", false},
               {"Median µs"},
               {"Min"},
               {"p90"},
               {"Spread"},
               {"GOP/s"},
               {"GB/s"},
               {"Roofline"},
               {"Bound by", false},
               {"Nodes", false}}};
  for (const KernelResult& kernel : kernels) {
    const Summary& time = kernel.time;
    const std::optional<double> share = roofline_share(kernel, report);
    const bool fell_back = kernel.backend != report.setup.device.backend;
    table.rows.push_back({fell_back ? text("{} (on {})", kernel.name, kernel.backend) : kernel.name,
                          std::string(name_of(kernel.work.role)), three_digits(time.median),
                          three_digits(time.minimum), three_digits(time.p90), percent(time.spread),
                          rate(kernel.work.flops, time.median), rate(kernel.work.bytes, time.median),
                          percent(share), std::string(share ? name_of(floor_of(kernel, report)->bound) : "-"),
                          first_node(kernel.nodes)});
  }
  return table;
}

std::string role_summary(const CaseResult& result) {
  std::vector<std::string> parts;
  for (const Role role : {Role::Compute, Role::Quantize, Role::Layout, Role::Transfer}) {
    const auto count =
        std::ranges::count(result.kernels, role, [](const KernelResult& k) { return k.work.role; });
    if (count > 0)
      parts.push_back(text("{} {} in {} µs", count, name_of(role), three_digits(result.role_us(role))));
  }
  return parts.empty() ? "no launches" : "launches: " + join(parts, ", ");
}

std::string to_delimited(const Report& report, char separator) {
  std::string rows;
  for (const CaseResult& result : report.cases) {
    std::vector<std::string> headings, fields;
    auto add = [&](std::string heading, const auto& value, bool present = true) {
      headings.push_back(std::move(heading));
      fields.push_back(present ? text("{}", value) : "");
    };
    auto add_measured = [&](std::string heading, double value, bool present = true) {
      add(std::move(heading), std::round(value * 1e4) / 1e4, present && result.verified());
    };
    add("name", result.name);
    add("verified", result.verified());
    add("reliable", result.verified() && !result.too_few_runs());
    add("warmup", result.warmup);
    add("iterations", result.iterations);
    add("flops", result.work().flops, result.verified());
    add("bytes", result.work().bytes, result.verified());
    for (const auto& [label, member] : kCaseTimes) {
      const Summary& time = result.*member;
      add_measured(text("{}_us", label), time.median);
      add_measured(text("{}_min_us", label), time.minimum);
      add_measured(text("{}_p90_us", label), time.p90);
      add_measured(text("{}_spread", label), time.spread);
    }
    const std::optional<double> share = roofline_share(result, report);
    add_measured("roofline_share", share.value_or(0), share.has_value());
    add("cache", result.rotation.state);
    add("baseline", result.comparison ? describe(*result.comparison) : "");
    add("remarks", remarks(result, report));
    add("error", result.verdict.problem);
    add("device", describe(report.setup.device));
    add("precision", name_of(report.setup.precision));
    add("build", report.build);
    if (rows.empty()) rows = harness::delimited_row(headings, separator);
    rows += harness::delimited_row(fields, separator);
  }
  return rows;
}

}  // namespace nybble::bench
