#include "harness/markup.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "base/unicode.h"

namespace nybble::harness {
namespace {

constexpr std::string_view kSharedStyle = R"(
:root { color-scheme: light dark; --text: #1c2330; --faint: #5d6879; --line: #d9dee6; --paper: #fff;
  --shade: #f3f5f8; --good: #17753c; --bad: #c22727; --warn: #9a6200; }
@media (prefers-color-scheme: dark) { :root { --text: #e3e7ee; --faint: #9aa5b6; --line: #39414f;
  --paper: #161a21; --shade: #20262f; --good: #5ccb86; --bad: #ff8080; --warn: #e8b450; } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--text); background: var(--paper);
  max-width: 1240px; margin: 2em auto; padding: 0 1.5em; }
h1 { font-size: 1.6em; margin: 0 0 .4em; }
h2 { font-size: 1.2em; margin: 1.8em 0 .5em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .7em; border-bottom: 1px solid var(--line); text-align: left; }
th { color: var(--faint); font-weight: 600; }
code { font: .92em ui-monospace, monospace; overflow-wrap: anywhere; }
.good { color: var(--good); } .bad { color: var(--bad); } .warn { color: var(--warn); }
.faint { color: var(--faint); }
)";

bool is_number(std::string_view field) {
  double value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  return error == std::errc() && end == field.data() + field.size() && field.back() <= '9';
}

std::string delimited_field(std::string field, char separator) {
  if (field.find_first_of("=+-@\t\r") == 0 && !is_number(field)) field.insert(0, "'");
  if (field.find_first_of({separator, '"', '\n', '\r'}) == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char character : field) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

bool is_barred_from_xml(char32_t code) {
  return (code < ' ' && code != '\t' && code != '\n') || code == 0xFFFE || code == 0xFFFF;
}

}  // namespace

std::string delimited_row(const std::vector<std::string>& fields, char separator) {
  std::vector<std::string> escaped;
  for (const std::string& field : fields) escaped.push_back(delimited_field(field, separator));
  return join(escaped, {&separator, 1}) + '\n';
}

std::string escape_markup(std::string_view raw) {
  std::string escaped;
  for (const char byte : replace_characters(raw, is_barred_from_xml)) {
    switch (byte) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      case '\'': escaped += "&#39;"; break;
      default: escaped += byte;
    }
  }
  return escaped;
}

std::string html_page(std::string_view title, std::string_view style, std::string_view body) {
  return text(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>{0}</title>\n"
      "<style>{1}{2}</style>\n</head>\n<body>\n<h1>{0}</h1>\n{3}</body>\n</html>\n",
      escape_markup(title), kSharedStyle, style, body);
}

}  // namespace nybble::harness
