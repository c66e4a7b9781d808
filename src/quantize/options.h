#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/options.h"

namespace nybble::quantize {

enum class Scheme { StaticInt8, DynamicInt8, Int4 };
// How ranges are chosen: those of activations in static_int8, and of groups of weights in int4.
enum class Method { MinMax, Percentile, Mse };

// In the order of their enums.
inline const std::vector<std::string> kSchemeNames = {"static_int8", "dynamic_int8", "int4"};
inline const std::vector<std::string> kMethodNames = {"minmax", "percentile", "mse"};

const std::string& name_of(Scheme scheme);
Scheme scheme_named(std::string_view name);  // These two throw, listing the choices.
Method method_named(std::string_view name);
int64_t parse_size(const std::string& spelled);  // Such as "106MB" or "1.5GiB".

struct Options {
  Scheme scheme = Scheme::StaticInt8;
  Method method = Method::Mse;
  std::optional<double> percentile;
  std::optional<int> group_size;
  std::optional<bool> symmetric;  // By default it is, unless `max_size` has room for zero points.
  bool int8_activations = false;  // Lets a runtime quantize the input of int4 products.
  std::optional<double> min_snr_db;
  std::optional<int64_t> max_size;   // Of the written files, in bytes.
  std::vector<std::string> exclude;  // Names of nodes, or globs.
  bool external_data = false;        // Even if the model would fit in one file.
  bool quick = false;                // Only rounds: no generated text, error compensation or search.
  bool force = false;                // Writes even a ruined or an unchanged model.
  // The tester turns this off. Then only the main graph's own layers are rounded, and nothing is judged.
  bool measure = true;
  SessionOptions session{.backend = "cpu"};
  // `total` is 0 where it is unknown. What this throws ends the work.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress = [](std::string_view,
                                                                                         int64_t, int64_t) {};

  double percentile_or_default() const { return percentile.value_or(99.999); }
  bool searches() const { return measure && !quick; }
  bool rounds_inputs() const { return scheme == Scheme::DynamicInt8 || int8_activations; }
  int group_size_or_default() const { return group_size.value_or(32); }
  // Throws if a value is out of range, or means nothing to the scheme.
  void validate(bool has_calibration) const;
};

}  // namespace nybble::quantize
