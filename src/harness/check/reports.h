#pragma once

#include <chrono>
#include <cstdio>
#include <memory>
#include <set>

#include "harness/check/row.h"

namespace nybble::harness::check {

void require_report_format(const std::string& path);  // Throws unless its extension names one.

// Report files that are valid at any moment of a run. Tables get each row as it comes; the other
// formats are replaced whole every few seconds. Old files stay until there is a first row.
class Reports {
 public:
  Reports(std::vector<std::string> paths, std::set<std::string> parameters);

  void add_last_row(const Results& results);
  void finish(const Results& results);

 private:
  struct Table {
    std::string path;
    char separator;
    std::shared_ptr<std::FILE> stream;
  };

  void start();
  void append(const std::vector<std::string>& fields) const;

  std::vector<std::string> paths_;  // Until the first row.
  std::set<std::string> parameters_;
  std::vector<Table> tables_;
  std::vector<std::string> documents_;
  std::chrono::steady_clock::time_point last_written_;
};

// For the terminal: totals, delegation, and each failure with its rerun command.
std::vector<std::string> summary_lines(const Results& results);

std::string html_report(const Results& results);
std::string support_table(const Results& results);  // In Markdown.

}  // namespace nybble::harness::check
