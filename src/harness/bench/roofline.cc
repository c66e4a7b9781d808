// Rate against arithmetic intensity, both on logarithmic axes.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "harness/bench/formats.h"
#include "harness/markup.h"

namespace nybble::bench {
namespace {

constexpr double kWidth = 900;
constexpr double kHeight = 440;
constexpr double kLeft = 80;
constexpr double kRight = kWidth - 20;
constexpr double kTop = 16;
constexpr double kBottom = kHeight - 48;

struct Point {
  double intensity;  // Operations a byte.
  double rate;       // GOP/s.
  double share_of_case;
  Resource arithmetic;
  size_t case_index;
  std::string label;
};

// Spans whole powers of ten.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void include(double value) {
    first_ = std::min(first_, std::floor(std::log10(value)));
    last_ = std::max(last_, std::floor(std::log10(value)) + 1);
  }
  double position(double value) const {
    return std::lerp(from_, to_, (std::log10(value) - first_) / (last_ - first_));
  }
  double lowest() const { return std::pow(10, first_); }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int step = 0; step <= last_ - first_; ++step) values.push_back(std::pow(10, first_ + step));
    return values;
  }

 private:
  double from_, to_;
  double first_ = INFINITY;
  double last_ = -INFINITY;
};

std::vector<Point> points_of(const Report& report) {
  std::vector<Point> points;
  for (size_t i = 0; i < report.cases.size(); ++i) {
    const CaseResult& result = report.cases[i];
    for (const KernelResult& kernel : result.kernels) {
      const std::optional<double> share = roofline_share(kernel, report);
      const auto& [role, flops, bytes, integer] = kernel.work;
      if (!share || role != Role::Compute || flops == 0 || bytes == 0) continue;
      const double us = kernel.time.median;
      points.push_back({static_cast<double>(flops) / bytes, flops / us / 1e3,
                        us / result.role_us(Role::Compute), arithmetic_of(kernel, report), i,
                        text("{}\n{}: {} µs, {:.0f}% of its roofline\n{}", result.name, kernel.name,
                             three_digits(us), 100 * *share, join(kernel.nodes, ", "))});
    }
  }
  return points;
}

std::string line(std::string_view style, double x1, double y1, double x2, double y2) {
  return text(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", style, x1, y1, x2, y2);
}

std::string label(std::string_view style, std::string_view anchor, double x, double y, std::string_view words,
                  double degrees = 0) {
  return text(
             R"svg(<text class="{}" text-anchor="{}" transform="translate({:.1f} {:.1f}) rotate({:.1f})">{}</text>)svg",
             style, anchor, x, y, degrees, words) +
         "\n";
}

std::string grid(const Axis& across, const Axis& up) {
  std::string svg;
  for (const double value : across.ticks()) {
    const double x = across.position(value);
    svg += line("grid", x, kTop, x, kBottom) + label("", "middle", x, kBottom + 18, text("{:.9g}", value));
  }
  for (const double value : up.ticks()) {
    const double y = up.position(value);
    svg += line("grid", kLeft, y, kRight, y) + label("", "end", kLeft - 6, y + 4, text("{:.9g}", value));
  }
  return svg + label("", "middle", (kLeft + kRight) / 2, kHeight - 8, "operations a byte") +
         label("", "middle", 12, (kTop + kBottom) / 2, "GOP/s", -90);
}

std::string roofs(const Ceilings& ceilings, const Axis& across, const Axis& up) {
  const double bandwidth = ceilings.at(Resource::Memory) / 1e3;
  std::string svg;
  double highest = 0;
  for (const auto& [resource, peak] : ceilings) {
    if (resource == Resource::Memory) continue;
    const double rate = peak / 1e3;
    const double y = up.position(rate);
    svg += line(text("roof {}", name_of(resource)), across.position(rate / bandwidth), y, kRight, y);
    svg += label(name_of(resource), "end", kRight - 4, y - 5,
                 text("{} {} GOP/s", name_of(resource), three_digits(rate)));
    highest = std::max(highest, rate);
  }
  const double start = std::max(across.lowest(), up.lowest() / bandwidth);
  const double x1 = across.position(start), y1 = up.position(start * bandwidth);
  const double x2 = across.position(highest / bandwidth), y2 = up.position(highest);
  return svg + line("roof", x1, y1, x2, y2) +
         label("", "middle", (x1 + x2) / 2 - 5, (y1 + y2) / 2 - 6,
               text("memory {} GB/s", three_digits(bandwidth)),
               std::atan2(y2 - y1, x2 - x1) * 180 / std::numbers::pi);
}

}  // namespace

std::string roofline_svg(const Report& report) {
  const std::vector<Point> points = points_of(report);
  if (points.empty()) return "";
  Axis across(kLeft, kRight);
  Axis up(kBottom, kTop);
  for (const auto& [resource, peak] : report.ceilings) {
    if (resource == Resource::Memory) continue;
    for (const double margin : {0.25, 1.25}) {
      across.include(margin * peak / report.ceilings.at(Resource::Memory));
      up.include(margin * peak / 1e3);
    }
  }
  for (const Point& point : points) {
    across.include(point.intensity);
    up.include(point.rate);
  }
  std::string svg =
      text(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Roofline plot">)", kWidth, kHeight);
  svg += grid(across, up) + roofs(report.ceilings, across, up);
  for (const Point& point : points) {
    svg +=
        text(
            R"(<a href="#case{}"><circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle></a>)",
            point.case_index, name_of(point.arithmetic), across.position(point.intensity),
            up.position(point.rate), 2.5 + 3.5 * std::sqrt(point.share_of_case),
            harness::escape_markup(point.label)) +
        "\n";
  }
  return svg + "</svg>\n";
}

}  // namespace nybble::bench
