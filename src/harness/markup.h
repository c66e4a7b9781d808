// Puts text that anyone may have written into reports.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nybble::harness {

// One line of CSV (separator ',') or TSV ('\t'), with its ending. A field that a spreadsheet would
// take for a formula gets a leading apostrophe; a negative number does not.
std::string delimited_row(const std::vector<std::string>& fields, char separator);

// For HTML and XML, in text or in a quoted attribute. Control characters and broken UTF-8, which XML
// cannot hold, become '?'.
std::string escape_markup(std::string_view raw);

// A whole page with the reports' shared style, then `style`. `body` is HTML already.
std::string html_page(std::string_view title, std::string_view style, std::string_view body);

}  // namespace nybble::harness
