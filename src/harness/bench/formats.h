// A report as tables, CSV, JSON, HTML and a trace.
#pragma once

#include <filesystem>
#include <span>

#include "harness/bench/report.h"

namespace nybble::bench {

struct Table {
  struct Column {
    std::string heading;
    bool is_number = true;
  };
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

// For people. The terminal and the HTML page show the same ones.
std::vector<std::vector<std::string>> setup_rows(const Report& report);  // A label and a value each.
Table case_table(const Report& report);
Table kernel_table(std::span<const KernelResult> kernels, const Report& report);
std::string role_summary(const CaseResult& result);
std::string unreliable_notice();
std::string three_digits(double value);  // Or more before the point; never an exponent.

std::string to_delimited(const Report& report, char separator);
std::string to_html(const Report& report);
std::string roofline_svg(const Report& report);  // Empty if no launch has a place on it.
std::string to_json(const Report& report);
// Reads what a comparison needs. Throws unless the file is a reliable report of this format version.
Report parse_baseline(std::string_view contents);
Report read_baseline(const std::filesystem::path& path);

struct TracedRun {
  std::string name;
  std::span<const ProfiledLaunch> launches;
};

// In the Trace Event format, which Perfetto opens. The runs follow one another.
std::string to_trace(std::span<const TracedRun> runs);

}  // namespace nybble::bench
