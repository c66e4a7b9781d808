// All JSON is read and written here, since the library is slow to compile.
#include <cmath>
#include <nlohmann/json.hpp>

#include "backends/registry.h"
#include "base/error.h"
#include "base/files.h"
#include "harness/bench/formats.h"
#include "harness/encoding.h"

namespace nybble::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr int kDeepestNesting = 32;
constexpr const char* kFormatName = "nybble-bench";

double rounded(double value) { return std::round(value * 1e4) / 1e4; }
Json number_or_null(std::optional<double> value) { return value ? Json(rounded(*value)) : Json(); }

// Names come from files that anyone may have made, and need not be UTF-8.
std::string spelled(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string key_of(Resource resource) {
  return text("{}_{}", name_of(resource), resource == Resource::Memory ? "gb_per_s" : "gop_per_s");
}

Json json_of(const Ceilings& ceilings) {
  Json json = Json::object();
  for (const auto& [resource, peak] : ceilings) json[key_of(resource)] = rounded(peak / 1e3);
  return json;
}

Json json_of(const KernelResult& kernel, const Report& report) {
  const std::optional<double> share = roofline_share(kernel, report);
  return {{"name", kernel.name},
          {"role", name_of(kernel.work.role)},
          {"median_us", rounded(kernel.time.median)},
          {"min_us", rounded(kernel.time.minimum)},
          {"p90_us", rounded(kernel.time.p90)},
          {"spread", rounded(kernel.time.spread)},
          {"flops", kernel.work.flops},
          {"bytes", kernel.work.bytes},
          {"roofline_share", number_or_null(share)},
          {"bound_by", share ? Json(name_of(floor_of(kernel, report)->bound)) : Json()},
          {"backend", kernel.backend},
          {"nodes", kernel.nodes}};
}

Json json_of(const CaseResult& result, const Report& report) {
  auto measured = [&](double value) { return result.verified() ? Json(rounded(value)) : Json(); };
  Json json = {{"name", result.name},
               {"description", result.description},
               {"verified", result.verified()},
               {"error", result.verified() ? Json() : Json(result.verdict.problem)},
               {"values_checked", result.verdict.checked},
               {"snr_db", measured(result.verdict.snr_db)},
               {"reliable", result.verified() && !result.too_few_runs()},
               {"steady", result.steady},
               {"disturbed", result.disturbed(report.ceilings)},
               {"warmup", result.warmup},
               {"iterations", result.iterations},
               {"cache", result.rotation.state},
               {"copies", result.rotation.copies},
               {"flops", result.work().flops},
               {"bytes", result.work().bytes}};
  for (const auto& [label, member] : kCaseTimes) {
    const Summary& time = result.*member;
    json[text("{}_us", label)] = measured(time.median);
    json[text("{}_min_us", label)] = measured(time.minimum);
    json[text("{}_p90_us", label)] = measured(time.p90);
    json[text("{}_spread", label)] = measured(time.spread);
  }
  json["roofline_share"] = number_or_null(roofline_share(result, report));
  json["ceilings"] = json_of(result.ceilings);
  if (result.comparison)
    json["baseline"] = {{"change", name_of(result.comparison->change)},
                        {"detail", result.comparison->detail}};
  json["kernels"] = Json::array();
  for (const KernelResult& kernel : result.kernels) json["kernels"].push_back(json_of(kernel, report));
  return json;
}

// A count or a time.
template <class T>
T amount_at(const Json& json, const std::string& key) {
  const auto value = json.at(key).get<double>();
  if (value < 0 || value >= static_cast<double>(std::numeric_limits<T>::max()))
    fail(ErrorKind::InvalidArgument, "'{}' is {}, which is out of range", key, value);
  return static_cast<T>(value);
}

CaseResult case_from(const Json& json) {
  CaseResult result{json.at("name"), json.at("description")};
  if (!json.at("verified").get<bool>()) {
    result.verdict.problem = "it failed";
    return result;
  }
  result.warmup = amount_at<int64_t>(json, "warmup");
  result.iterations = amount_at<int64_t>(json, "iterations");
  for (const Resource resource : {Resource::Memory, Resource::Float32, Resource::Float16, Resource::Int8}) {
    if (const double peak = json.at("ceilings").value(key_of(resource), 0.0); peak > 0)
      result.ceilings[resource] = peak * 1e3;
  }
  for (const auto& [label, member] : kCaseTimes) {
    auto figure = [&](const char* suffix) { return amount_at<double>(json, text("{}_{}", label, suffix)); };
    result.*member = {figure("us"), figure("min_us"), figure("p90_us"), figure("spread")};
  }
  return result;
}

Report report_from(const Json& json) {
  if (!json.is_object() || json.value("format", "") != kFormatName)
    fail(ErrorKind::InvalidArgument, "this is not a report of nybble bench");
  if (json.at("format_version") != kFormatVersion) {
    fail(ErrorKind::InvalidArgument, "its format version is {}, but this nybble reads version {}",
         json.at("format_version").dump(), kFormatVersion);
  }
  const Json& device = json.at("device");
  const Json& method = json.at("method");
  Report report{{{.backend = device.at("backend"),
                  .name = device.at("name"),
                  .driver = device.at("driver"),
                  .variant = device.at("variant"),
                  .threads = amount_at<int>(device, "threads")},
                 method.at("precision") == "fast" ? Precision::Fast : Precision::Exact,
                 amount_at<int64_t>(method, "rotation_bytes")}};
  for (const Json& entry : json.at("cases")) report.cases.push_back(case_from(entry));
  if (report.unreliable()) {
    fail(ErrorKind::InvalidArgument, "it is unreliable, with fewer than {} warm-up runs or {} timed ones",
         kLeastWarmup, kLeastIterations);
  }
  return report;
}

// Whole nanoseconds, since Perfetto drops a slice that overlaps its neighbour after rounding.
Json slice(const std::string& name, int track, double start_us, double end_us) {
  const double start_ns = std::round(start_us * 1e3);
  const double duration_ns = std::max(std::round(end_us * 1e3) - start_ns - 1, 0.0);
  return {{"name", name},
          {"ph", "X"},
          {"pid", 1},
          {"tid", track},
          {"ts", start_ns / 1e3},
          {"dur", duration_ns / 1e3}};
}

Json track_name(const char* kind, int track, const std::string& name) {
  return {{"name", kind}, {"ph", "M"}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}};
}

}  // namespace

std::string to_json(const Report& report) {
  const DeviceInfo& device = report.setup.device;
  Json json = {{"format", kFormatName},
               {"format_version", kFormatVersion},
               {"build", report.build},
               {"reliable", !report.unreliable()},
               {"device",
                {{"backend", device.backend},
                 {"kind", name_of(device.kind)},
                 {"name", device.name},
                 {"driver", device.driver},
                 {"variant", device.variant},
                 {"threads", device.threads}}},
               {"method",
                {{"precision", name_of(report.setup.precision)},
                 {"cache", report.setup.rotation_bytes == 0 ? "warm" : "cold"},
                 {"rotation_bytes", report.setup.rotation_bytes},
                 {"seed", report.seed}}},
               {"ceilings", json_of(report.ceilings)},
               {"cases", Json::array()}};
  if (report.unreliable()) json["warning"] = "unreliable: too few runs to be trusted, or to be a baseline";

  for (const CaseResult& result : report.cases) json["cases"].push_back(json_of(result, report));
  return spelled(json, 2);
}

Report parse_baseline(std::string_view contents) try {
  // The library copies and prints by recursion.
  auto limit_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepestNesting)
      fail(ErrorKind::InvalidArgument, "it is nested over {} deep", kDeepestNesting);
    return true;
  };
  return report_from(Json::parse(harness::as_utf8(contents), limit_depth));
} catch (const Json::parse_error& error) {
  fail(ErrorKind::InvalidArgument, "it is not valid JSON at byte {}", error.byte);
} catch (const Json::exception& error) {
  const std::string_view message = error.what();  // It starts with the library's code for the error.
  fail(ErrorKind::InvalidArgument, "{}", message.substr(message.find(' ') + 1));
}

Report read_baseline(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string contents;
  file.read([&] { contents = file.bytes(); });
  try {
    return parse_baseline(contents);
  } catch (const Error& error) {
    throw error.within(text("{} cannot be a baseline", path.string()));
  }
}

std::string to_trace(std::span<const TracedRun> runs) {
  constexpr int kRunTrack = 1;
  Json events = Json::array(
      {track_name("process_name", kRunTrack, "nybble"), track_name("thread_name", kRunTrack, "runs")});
  std::map<std::string, int> tracks;
  double origin_us = 0;
  for (const TracedRun& run : runs) {
    double end_us = origin_us;
    for (const auto& [launch, backend, time, nodes] : run.launches) {
      const auto [track, is_new] = tracks.emplace(backend, kRunTrack + 1 + tracks.size());
      if (is_new) events.push_back(track_name("thread_name", track->second, backend));
      const double start_us = origin_us + time.start_us;
      Json event = slice(launch.name, track->second, start_us, start_us + time.duration_us);
      event["cat"] = name_of(launch.work.role);
      event["args"] = {{"nodes", join(nodes, ", ")},
                       {"role", name_of(launch.work.role)},
                       {"flops", launch.work.flops},
                       {"bytes", launch.work.bytes}};
      events.push_back(std::move(event));
      end_us = std::max(end_us, start_us + time.duration_us);
    }
    events.push_back(slice(run.name, kRunTrack, origin_us, end_us));
    origin_us = end_us;
  }
  return spelled({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}}, -1);
}

}  // namespace nybble::bench
