#include "harness/check/row.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace nybble::harness::check {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::pair<const char*, std::string Row::*> kTexts[] = {
    {"id", &Row::id},       {"case", &Row::test_case},   {"backend", &Row::backend}, {"flow", &Row::flow},
    {"dtype", &Row::dtype}, {"operator", &Row::op_type}, {"message", &Row::message}, {"rerun", &Row::rerun}};
constexpr std::pair<const char*, std::optional<double> Row::*> kFigures[] = {
    {"largest_error", &Row::largest_error},
    {"mean_error", &Row::mean_error},
    {"snr_db", &Row::snr_db},
    {"float_snr_db", &Row::float_snr_db}};

// JSON has no infinity, which is the SNR of every exact result.
Json from_figure(std::optional<double> figure) {
  if (!figure) return nullptr;
  return std::isfinite(*figure) ? Json(*figure) : Json(text("{}", *figure));
}

std::optional<double> to_figure(const Json& json) {
  if (json.is_null()) return {};
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

template <class Enum, size_t N>
Enum named(const Json& name, const std::array<std::string_view, N>& names) {
  return static_cast<Enum>(std::ranges::find(names, name.get<std::string>()) - names.begin());
}

std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

int64_t Results::count(Result result) const { return std::ranges::count(rows, result, &Row::result); }

int64_t Results::failure_count() const { return std::ranges::count_if(rows, is_failure, &Row::result); }

int total_of(const Counts& counts) {
  int total = 0;
  for (const auto& [op_type, count] : counts) total += count;
  return total;
}

std::string spelled_out(const Counts& counts) {
  std::multimap<int, std::string> commonest_first;
  for (const auto& [op_type, count] : counts) commonest_first.emplace(-count, op_type);
  std::vector<std::string> parts;
  for (const auto& [negated, op_type] : commonest_first)
    parts.push_back(negated == -1 ? op_type : text("{} ({})", op_type, -negated));
  return join(parts, ", ");
}

std::string to_json(const Row& row) {
  Json json;
  for (const auto& [key, member] : kTexts) json[key] = row.*member;
  json["result"] = name_of(row.result);
  json["stage"] = kStepNames[static_cast<int>(row.step)];
  json["parameters"] = row.parameters;
  json["delegated"] = row.delegated;
  json["undelegated"] = row.undelegated;
  for (const auto& [key, member] : kFigures) json[key] = from_figure(row.*member);
  for (size_t i = 0; i < kStepNames.size(); ++i) json["seconds"][kStepNames[i]] = from_figure(row.seconds[i]);
  return one_line(json);
}

Row row_from_json(const std::string& line) {
  const Json json = Json::parse(line);
  Row row;
  for (const auto& [key, member] : kTexts) json[key].get_to(row.*member);
  row.result = named<Result>(json["result"], kResultNames);
  row.step = named<Step>(json["stage"], kStepNames);
  json["parameters"].get_to(row.parameters);
  json["delegated"].get_to(row.delegated);
  json["undelegated"].get_to(row.undelegated);
  for (const auto& [key, member] : kFigures) row.*member = to_figure(json[key]);
  for (size_t i = 0; i < kStepNames.size(); ++i) row.seconds[i] = to_figure(json["seconds"][kStepNames[i]]);
  return row;
}

std::string to_json(const DeviceInfo& device) {
  return one_line({{"backend", device.backend},
                   {"name", device.name},
                   {"driver", device.driver},
                   {"variant", device.variant}});
}

DeviceInfo device_from_json(const std::string& line) {
  const Json json = Json::parse(line);
  return {
      .backend = json["backend"], .name = json["name"], .driver = json["driver"], .variant = json["variant"]};
}

}  // namespace nybble::harness::check
