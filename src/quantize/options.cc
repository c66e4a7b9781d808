#include "quantize/options.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"

namespace nybble::quantize {
namespace {

int position_of(std::string_view name, const std::vector<std::string>& names, const char* what) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail(ErrorKind::InvalidArgument, "the {} must be one of {}, not '{}'", what, join(names, ", "), name);
  return static_cast<int>(found - names.begin());
}

void require(bool condition, const std::string& complaint) {
  if (!condition) throw Error(ErrorKind::InvalidArgument, complaint);
}

}  // namespace

const std::string& name_of(Scheme scheme) { return kSchemeNames[static_cast<int>(scheme)]; }

Scheme scheme_named(std::string_view name) {
  return static_cast<Scheme>(position_of(name, kSchemeNames, "scheme"));
}

Method method_named(std::string_view name) {
  return static_cast<Method>(position_of(name, kMethodNames, "method"));
}

int64_t parse_size(const std::string& spelled) {
  static const std::map<std::string, double> units = {{"", 1},         {"b", 1},       {"kb", 1e3},
                                                      {"mb", 1e6},     {"gb", 1e9},    {"kib", 0x1p10},
                                                      {"mib", 0x1p20}, {"gib", 0x1p30}};
  double number = 0;
  const char* end = spelled.data() + spelled.size();
  std::string unit;
  for (const char* next = std::from_chars(spelled.data(), end, number).ptr; next != end; ++next) {
    if (*next != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*next)));
  }
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  require(bytes >= 1 && bytes < 1e18, text("a size must be like 106MB or 1.5GiB, not '{}'", spelled));
  return std::llround(bytes);
}

void Options::validate(bool has_calibration) const {
  const bool is_static = scheme == Scheme::StaticInt8;
  const int size = group_size_or_default();
  require(!is_static || has_calibration, "static_int8 needs calibration data");
  require(!is_static || !group_size, "static_int8 has a scale for each channel, and takes no group size");
  require(size >= 16 && size <= 256 && std::has_single_bit<unsigned>(size),
          text("the group size must be 16, 32, 64, 128 or 256, not {}", size));
  require(scheme == Scheme::Int4 || symmetric.value_or(true), "only int4 weights can be asymmetric");
  require(!is_static || !int8_activations, "static_int8 always has int8 activations");
  require(is_static || method != Method::Percentile, "only static_int8 has the percentile method");
  require(!percentile || method == Method::Percentile, "a percentile needs the percentile method");
  require(percentile_or_default() > 50 && percentile_or_default() <= 100,
          text("the percentile must be above 50 and at most 100, not {}", percentile_or_default()));
  require(scheme == Scheme::Int4 || !max_size, "only int4 can be fitted to a largest size");
  require(max_size.value_or(1) > 0, "the largest size must be positive");
  require(measure || !min_snr_db, "a least SNR cannot be met without measuring");
  require(std::isfinite(min_snr_db.value_or(0)), "the least SNR must be a finite number");
}

}  // namespace nybble::quantize
