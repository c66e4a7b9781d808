#include <algorithm>

#include "base/text.h"
#include "harness/bench/formats.h"
#include "harness/markup.h"

namespace nybble::bench {
namespace {

using harness::escape_markup;

constexpr std::string_view kStyle = R"(
.int8, .compute { --mark: #2f7de1; } .float32, .quantize { --mark: #e08a1e; }
.float16, .layout { --mark: #a45ee5; } .transfer { --mark: #8793a5; }
svg { max-width: 900px; display: block; } svg text { font-size: 12px; fill: var(--mark, var(--faint)); }
.grid { stroke: var(--line); } .roof { stroke: var(--mark, var(--faint)); stroke-width: 2; }
circle { fill: var(--mark); fill-opacity: .6; stroke: var(--paper); } circle:hover { fill-opacity: 1; }
.scroll { overflow-x: auto; } .scroll td, .scroll th { white-space: nowrap; padding: .25em .5em; }
.scroll td:last-child { white-space: normal; min-width: 12em; }
.number { text-align: right; } tr:hover td { background: var(--shade); }
.bar { display: flex; width: 110px; height: 10px; } .bar i, .key { background: var(--mark); }
.key { display: inline-block; width: 10px; height: 10px; margin: 0 .3em 0 .8em; }
.notice { border: 2px solid var(--bad); color: var(--bad); padding: .6em 1em; font-weight: 600; }
details { margin: .8em 0; } summary { cursor: pointer; } a { color: inherit; } p { margin: .4em 0; }
)";

constexpr Role kRoles[] = {Role::Compute, Role::Quantize, Role::Layout, Role::Transfer};

std::string segment(Role role, double us, double whole_us) {
  if (us == 0) return "";
  return text(R"(<i class="{0}" style="width:{1:.1f}%" title="{0}: {2} µs"></i>)", name_of(role),
              100 * us / whole_us, three_digits(us));
}

struct RowExtras {
  std::string bar;
  std::string style;
  std::string link;
};

// Each row's bar follows its first cell.
std::string table_html(const Table& table, std::string_view bar_heading,
                       const std::vector<RowExtras>& extras) {
  auto cell = [&](std::string_view tag, size_t column, const std::string& contents) {
    return text("<{0}{1}>{2}</{0}>", tag, table.columns[column].is_number ? " class=\"number\"" : "",
                contents);
  };
  std::string html = "<div class=\"scroll\"><table>\n<tr>";
  for (size_t column = 0; column < table.columns.size(); ++column) {
    html += cell("th", column, table.columns[column].heading);
    if (column == 0) html += text("<th>{}</th>", bar_heading);
  }
  for (size_t row = 0; row < table.rows.size(); ++row) {
    const auto& [bar, style, link] = extras[row];
    const std::string name = escape_markup(table.rows[row][0]);
    html += text("</tr>\n<tr class=\"{}\">", style);
    html += cell("td", 0, link.empty() ? name : text("<a href=\"#{}\">{}</a>", link, name));
    html += text("<td><span class=\"bar\">{}</span></td>", bar);
    for (size_t column = 1; column < table.columns.size(); ++column)
      html += cell("td", column, escape_markup(table.rows[row][column]));
  }
  return html + "</tr>\n</table></div>\n";
}

std::string cases_html(const Report& report) {
  std::vector<RowExtras> extras;
  for (const CaseResult& result : report.cases) {
    const Change change = result.comparison.value_or(Comparison()).change;
    const bool bad = !result.verified() || result.too_few_runs() || change == Change::Slower;
    RowExtras row{"", bad ? "bad" : change == Change::Faster ? "good" : "", text("case{}", extras.size())};
    double whole_us = 0;
    for (const Role role : kRoles) whole_us += result.role_us(role);
    for (const Role role : kRoles) row.bar += segment(role, result.role_us(role), whole_us);
    extras.push_back(std::move(row));
  }
  std::string key;
  for (const Role role : kRoles) key += text("<span class=\"key {0}\"></span>{0}", name_of(role));
  return text(
      "<h2>Cases</h2>\n<p class=\"faint\">Medians. Rates count compute launches only. Roles:{}</p>\n{}", key,
      table_html(case_table(report), "By role", extras));
}

std::string kernels_html(const CaseResult& result, size_t index, const Report& report) {
  std::string html = text(
      "<details open id=\"case{}\"><summary><b>{}</b></summary>\n<p class=\"faint\"><code>{}</code></p>\n",
      index, escape_markup(result.name), escape_markup(result.description));
  if (!result.verified())
    return html + text("<p class=\"bad\">{}</p></details>\n", escape_markup(result.verdict.problem));
  double longest_us = 0;
  for (const KernelResult& kernel : result.kernels) longest_us = std::max(longest_us, kernel.time.median);
  std::vector<RowExtras> extras;
  for (const KernelResult& kernel : result.kernels)
    extras.push_back({segment(kernel.work.role, kernel.time.median, longest_us)});
  return html + text("<p class=\"faint\">{} values verified; {}</p>\n{}</details>\n", result.verdict.checked,
                     role_summary(result), table_html(kernel_table(result.kernels, report), "Time", extras));
}

}  // namespace

std::string to_html(const Report& report) {
  std::string body = report.unreliable() ? text("<p class=\"notice\">{}</p>\n", unreliable_notice()) : "";
  body += "<table>\n";
  for (const auto& row : setup_rows(report))
    body += text("<tr><th>{}</th><td>{}</td></tr>\n", row[0], escape_markup(row[1]));
  body += "</table>\n";
  if (const std::string plot = roofline_svg(report); !plot.empty()) {
    body +=
        "<h2>Roofline</h2>\n<p class=\"faint\">Each dot is a compute launch, in the colour of its roof. "
        "Point at one for its name.</p>\n" +
        plot;
  }
  body += cases_html(report) + "<h2>Kernels</h2>\n";
  for (size_t i = 0; i < report.cases.size(); ++i) body += kernels_html(report.cases[i], i, report);
  return harness::html_page("nybble bench", kStyle, body);
}

}  // namespace nybble::bench
