#include "harness/check/reports.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/os/files.h"
#include "harness/markup.h"

namespace nybble::harness::check {
namespace {

using Fields = std::vector<std::string>;

constexpr int kJsonVersion = 1;
constexpr std::chrono::seconds kRewriteInterval(3);

std::string figure(std::optional<double> value) { return value ? text("{:.6g}", *value) : ""; }

std::string capitalised(std::string_view word) {
  std::string result(word);
  result[0] = static_cast<char>(std::toupper(result[0]));
  return result;
}

Fields header_fields(const std::set<std::string>& parameters) {
  Fields fields = {"Test ID", "Test Case", "Backend", "Flow", "Result", "Dtype"};
  for (const std::string& name : parameters) fields.push_back(capitalised(name));
  fields.insert(fields.end(), {"Delegated Nodes", "Undelegated Nodes", "Delegated Ops", "Undelegated Ops",
                               "Largest Error", "Mean Error", "SNR (dB)", "SNR Against Float (dB)"});
  for (std::string_view step : kStepNames) fields.push_back(capitalised(step) + " Time (s)");
  fields.emplace_back("Error Message");
  return fields;
}

Fields row_fields(const Row& row, const std::set<std::string>& parameters) {
  Fields fields = {row.id, row.test_case, row.backend, row.flow, name_of(row.result), row.dtype};
  for (const std::string& name : parameters)
    fields.push_back(row.parameters.contains(name) ? row.parameters.at(name) : "");
  fields.insert(fields.end(),
                {std::to_string(total_of(row.delegated)), std::to_string(total_of(row.undelegated)),
                 spelled_out(row.delegated), spelled_out(row.undelegated), figure(row.largest_error),
                 figure(row.mean_error), figure(row.snr_db), figure(row.float_snr_db)});
  for (const std::optional<double>& seconds : row.seconds) fields.push_back(figure(seconds));
  fields.push_back(row.message);
  return fields;
}

std::string json_report(const Results& results) {
  Fields devices;
  Fields totals;
  Fields tests;
  for (const DeviceInfo& device : results.devices) devices.push_back(to_json(device));
  for (size_t i = 0; i < kResultNames.size(); ++i)
    totals.push_back(text("\"{}\":{}", kResultNames[i], results.count(static_cast<Result>(i))));
  for (const Row& row : results.rows) tests.push_back(to_json(row));
  return text("{{\"version\":{},\"seed\":{},\n\"devices\":[{}],\n\"totals\":{{{}}},\n\"tests\":[\n{}\n]}}\n",
              kJsonVersion, results.seed, join(devices, ","), join(totals, ","), join(tests, ",\n"));
}

// JUnit tells a wrong answer, a failure, from a test that did not get as far as one, an error.
std::string junit_suite(const Results& results, const std::string& flow) {
  std::string tests;
  Counts counts;
  double suite_seconds = 0;
  for (const Row& row : results.rows) {
    if (row.flow != flow) continue;
    double seconds = 0;
    for (const std::optional<double>& part : row.seconds) seconds += part.value_or(0);
    suite_seconds += seconds;
    const std::string kind = row.result == Result::Mismatch ? "failure"
                             : is_failure(row.result)       ? "error"
                                                            : "";
    std::string detail;
    if (!kind.empty()) {
      detail = text(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", kind, name_of(row.result),
                    escape_markup(row.message), escape_markup(row.rerun));
    } else if (row.result == Result::Skipped) {
      detail = text(R"(<skipped message="{}"/>)", escape_markup(row.message));
    } else if (row.result == Result::Undelegated) {
      detail = text("<system-out>{}: {}</system-out>", name_of(row.result), escape_markup(row.message));
    }
    ++counts["tests"];
    ++counts[row.result == Result::Skipped ? "skipped" : kind];
    tests += text("<testcase classname=\"{}\" name=\"{}\" time=\"{:.6f}\">{}</testcase>\n",
                  escape_markup(flow), escape_markup(row.id), seconds, detail);
  }
  return text(R"(<testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">)"
              "\n{}</testsuite>\n",
              escape_markup(flow), counts["tests"], counts["failure"], counts["error"], counts["skipped"],
              suite_seconds, tests);
}

std::string junit_report(const Results& results) {
  std::string suites;
  for (const std::string& flow : results.flows) suites += junit_suite(results, flow);
  return text(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"nybble check\">\n{}</testsuites>\n",
      suites);
}

struct Format {
  std::string_view extension;
  std::string (*render)(const Results&) = nullptr;
  char separator = 0;
};

const Format& format_of(const std::string& path) {
  static constexpr Format kFormats[] = {{".csv", nullptr, ','}, {".tsv", nullptr, '\t'},
                                        {".json", json_report}, {".xml", junit_report},
                                        {".html", html_report}, {".md", support_table}};
  const std::string extension = std::filesystem::path(path).extension().string();
  const auto* found = std::ranges::find(kFormats, extension, &Format::extension);
  if (found == std::end(kFormats))
    fail(ErrorKind::InvalidArgument, "the report {} must end in .csv, .tsv, .json, .xml, .html or .md", path);
  return *found;
}

[[noreturn]] void fail_to_write(const std::string& path) {
  fail(ErrorKind::Io, "cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace

void require_report_format(const std::string& path) { format_of(path); }

Reports::Reports(std::vector<std::string> paths, std::set<std::string> parameters)
    : paths_(std::move(paths)), parameters_(std::move(parameters)) {
  for (const std::string& path : paths_) {
    if (format_of(path).render != nullptr || !exists(status_of(path))) const AtomicFile trial(path);
  }
}

void Reports::start() {
  for (const std::string& path : std::exchange(paths_, {})) {
    if (format_of(path).render != nullptr) {
      documents_.push_back(path);
      continue;
    }
    std::FILE* stream = os::rewrite_file(path);
    if (stream == nullptr) fail_to_write(path);
    tables_.push_back({path, format_of(path).separator, {stream, std::fclose}});
  }
  append(header_fields(parameters_));
}

void Reports::append(const Fields& fields) const {
  for (const auto& [path, separator, stream] : tables_) {
    const std::string line = delimited_row(fields, separator);
    if (std::fwrite(line.data(), line.size(), 1, stream.get()) != 1 || std::fflush(stream.get()) != 0)
      fail_to_write(path);
  }
}

void Reports::add_last_row(const Results& results) {
  const bool is_first = !paths_.empty();
  if (is_first) start();
  append(row_fields(results.rows.back(), parameters_));
  if (is_first || std::chrono::steady_clock::now() - last_written_ >= kRewriteInterval) finish(results);
}

void Reports::finish(const Results& results) {
  for (const std::string& path : documents_) write_file(path, format_of(path).render(results));
  last_written_ = std::chrono::steady_clock::now();
}

}  // namespace nybble::harness::check
