// The one-line description of a test or benchmark case. docs/cases.md defines the language.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/tensor.h"

namespace nybble::harness {

// One case, with one value for each parameter.
struct CaseDescription {
  std::string name;
  std::vector<std::pair<std::string, std::string>> parameters;
  std::string body;  // The parameters are substituted.
  std::string id;    // The name, then the values of the parameters that it does not mention.
};

// `NAME KEY=A|B ...: BODY` gives a case for each combination of values. A bare BODY is its own name.
std::vector<CaseDescription> parse_case_line(std::string_view line);
// One line a case. `#` starts a comment, and an indented line continues the one before it.
// Errors name `source` and the line.
std::vector<CaseDescription> parse_cases(std::string_view contents, std::string_view source);
std::vector<CaseDescription> read_cases(const std::string& path);

struct Case {
  std::string model;  // An ONNX file's bytes. Its outputs have names but no types.
  std::map<std::string, Tensor> inputs;
};

// The same body and seed give the same bytes on every machine.
Case build_case(std::string_view body, uint64_t seed);

}  // namespace nybble::harness
