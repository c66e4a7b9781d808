// Names and parameters: everything about a case but its body.
#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/error.h"
#include "base/files.h"
#include "harness/case.h"
#include "harness/encoding.h"

namespace nybble::harness {
namespace {

using Parameters = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kMostParameters = 32;
constexpr size_t kMostCombinations = 10'000;

std::string_view trimmed(std::string_view line) {
  const size_t first = line.find_first_not_of(" \t\r");
  if (first == std::string_view::npos) return {};
  return line.substr(first, line.find_last_not_of(" \t\r") + 1 - first);
}

std::vector<std::string_view> split(std::string_view whole, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; whole.remove_prefix(end + 1)) {
    end = whole.find_first_of(separators);
    parts.push_back(whole.substr(0, end));
  }
  return parts;
}

bool is_key_character(unsigned char character) { return std::isalnum(character) != 0 || character == '_'; }

// Replaces $KEY and ${KEY}, and lists those keys in `used`.
std::string substitute(std::string_view pattern, const Parameters& parameters,
                       std::vector<std::string_view>& used) {
  std::string result;
  for (size_t dollar = 0; (dollar = pattern.find('$')) != std::string_view::npos;) {
    result += pattern.substr(0, dollar);
    pattern.remove_prefix(dollar + 1);
    const bool braced = pattern.starts_with('{');
    pattern.remove_prefix(braced ? 1 : 0);
    const std::string_view key(pattern.begin(), std::ranges::find_if_not(pattern, is_key_character));
    pattern.remove_prefix(key.size());
    if (braced && !pattern.starts_with('}')) fail(ErrorKind::InvalidArgument, "'${{{}' is not closed", key);
    pattern.remove_prefix(braced ? 1 : 0);
    const auto found = std::ranges::find(parameters, key, &Parameters::value_type::first);
    if (found == parameters.end()) fail(ErrorKind::InvalidArgument, "there is no parameter '{}'", key);
    result += found->second;
    used.push_back(key);
  }
  return result += pattern;
}

// Fit for a file name or a shell word: [2,-1] becomes 2x-1.
std::string plain_spelling(std::string_view value) {
  std::string plain;
  for (const char character : value) {
    if (character == ',') plain += 'x';
    if (is_key_character(character) || character == '.' || character == '-') plain += character;
  }
  return plain.empty() ? "none" : plain;
}

CaseDescription describe(std::string_view name, const Parameters& parameters, std::string_view body) {
  Parameters plain = parameters;
  for (auto& [key, value] : plain) value = plain_spelling(value);
  std::vector<std::string_view> used;
  CaseDescription description{substitute(name, plain, used), parameters};
  description.id = description.name;
  for (const auto& [key, value] : plain) {
    if (std::ranges::find(used, key) == used.end()) description.id += "_" + value;
  }
  description.body = substitute(body, parameters, used);
  return description;
}

}  // namespace

std::vector<CaseDescription> parse_case_line(std::string_view line) {
  line = trimmed(line);
  const size_t colon = line.find(':');
  // A colon may also be inside a string or a subgraph.
  if (colon == std::string_view::npos || std::min(line.find('"'), line.find("={")) < colon)
    return {{.name = std::string(line), .body = std::string(line), .id = std::string(line)}};

  std::vector<std::string_view> words = split(line.substr(0, colon), " \t");
  std::erase(words, std::string_view());
  if (words.empty()) fail(ErrorKind::InvalidArgument, "expected a name before ':'");
  if (words.size() > kMostParameters + 1)
    fail(ErrorKind::InvalidArgument, "a case has over {} parameters", kMostParameters);
  size_t count = 1;
  for (const std::string_view word : words | std::views::drop(1)) {
    count *= std::ranges::count(word, '|') + 1;
    if (count > kMostCombinations)
      fail(ErrorKind::InvalidArgument, "the parameters give over {} cases", kMostCombinations);
  }
  std::vector<Parameters> combinations(1);
  for (const std::string_view word : words | std::views::drop(1)) {
    const size_t equals = word.find('=');
    if (equals == std::string_view::npos || equals == 0 || equals + 1 == word.size())
      fail(ErrorKind::InvalidArgument, "a parameter is written KEY=VALUE or KEY=A|B, not '{}'", word);
    std::vector<Parameters> longer;
    for (const Parameters& combination : combinations) {
      for (const std::string_view value : split(word.substr(equals + 1), "|"))
        longer.emplace_back(combination).emplace_back(word.substr(0, equals), value);
    }
    combinations = std::move(longer);
  }
  std::vector<CaseDescription> cases;
  for (const Parameters& parameters : combinations)
    cases.push_back(describe(words[0], parameters, trimmed(line.substr(colon + 1))));
  return cases;
}

std::vector<CaseDescription> parse_cases(std::string_view contents, std::string_view source) {
  std::string decoded;
  try {
    decoded = as_utf8(contents);
  } catch (const Error& error) {
    throw error.within(std::string(source));
  }
  std::vector<std::pair<int, std::string>> joined_lines;
  int number = 0;
  for (const std::string_view line : split(decoded, "\n")) {
    ++number;
    const std::string_view code = trimmed(line.substr(0, line.find('#')));
    if (code.empty()) continue;
    if (joined_lines.empty() || code.data() == line.data()) joined_lines.emplace_back(number, "");
    joined_lines.back().second += text(" {}", code);
  }
  std::vector<CaseDescription> cases;
  for (const auto& [first_number, line] : joined_lines) {
    try {
      std::ranges::move(parse_case_line(line), std::back_inserter(cases));
    } catch (const Error& error) {
      throw error.within(text("{}:{}", source, first_number));
    }
  }
  return cases;
}

std::vector<CaseDescription> read_cases(const std::string& path) {
  const MappedFile file(path);
  std::string contents;
  file.read([&] { contents = file.bytes(); });
  return parse_cases(contents, path);
}

}  // namespace nybble::harness
