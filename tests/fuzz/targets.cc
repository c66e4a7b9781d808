#include "fuzz/targets.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>

#include "base/error.h"
#include "base/glob.h"
#include "base/npy.h"
#include "base/out_of_memory.h"
#include "fuzz/tensor_memory.h"
#include "harness/bench/baseline.h"
#include "harness/bench/formats.h"
#include "harness/suites.h"
#include "onnx/model.h"
#include "quantize/npz.h"

namespace nybble::fuzz {
namespace {

// A short file may fairly ask for tensors of gigabytes, which would only slow the search.
constexpr size_t kLargestTensor = 256 << 10;

std::string little_endian(uint64_t value, size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

void read_array(std::string_view bytes) {
  const Tensor array = parse_npy(bytes);
  convert_saved_array(array, is_float(array.dtype()) ? DType::F32 : DType::I32);
}

std::vector<std::string> array_seeds() {
  std::vector<std::string> seeds;
  for (const char* type : {"<f4", ">f8", "<f2", "|b1", "|u1", ">i2", "<i8", "<u8"}) {
    for (const char* shape : {"()", "(5,)", "(2, 3, 1)", "(0, 4)"}) {
      const int version = 1 + seeds.size() % 3;
      const std::string header = text("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type,
                                      seeds.size() % 5 < 2 ? "True" : "False", shape);
      seeds.push_back("\x93NUMPY" + little_endian(version, 2) +
                      little_endian(header.size(), version == 1 ? 2 : 4) + header + std::string(48, '\0'));
    }
  }
  return seeds;
}

std::string deflated(std::string_view bytes) {
  std::string wrapped(compressBound(bytes.size()), '\0');
  uLongf size = wrapped.size();
  compress(reinterpret_cast<Bytef*>(wrapped.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
           bytes.size());
  return wrapped.substr(2, size - 6);  // Without zlib's own header and checksum.
}

std::string archive_of(std::span<const std::string> arrays, bool compressed, bool zip64) {
  std::string members;
  std::string directory;
  for (const std::string& array : arrays) {
    const std::string name = text("a{}.npy", members.size());
    const std::string stored = compressed ? deflated(array) : array;
    std::string extra = little_endian(1, 2) + little_endian(24, 2);
    auto wide = [&](uint64_t value) {
      extra += little_endian(value, 8);
      return little_endian(zip64 ? UINT32_MAX : value, 4);
    };
    const std::string size = wide(array.size());
    const std::string stored_size = wide(stored.size());
    const std::string offset = wide(members.size());
    const std::string header =
        little_endian(20, 4) + little_endian(compressed ? Z_DEFLATED : 0, 6) +
        little_endian(crc32(0, reinterpret_cast<const Bytef*>(array.data()), array.size()), 4) + stored_size +
        size + little_endian(name.size(), 2) + little_endian(extra.size(), 2);
    members += "PK\3\4" + header + name + extra + stored;
    directory += "PK\1\2" + little_endian(20, 2) + header + std::string(10, '\0') + offset + name + extra;
  }
  std::string archive = members + directory;
  if (zip64) {
    archive += "PK\6\6" + std::string(36, '\0') + little_endian(directory.size(), 8) +
               little_endian(members.size(), 8) + "PK\6\7" + little_endian(0, 4) +
               little_endian(archive.size(), 8) + little_endian(1, 4);
  }
  return archive + "PK\5\6" + little_endian(0, 8) + little_endian(directory.size(), 4) +
         little_endian(members.size(), 6);
}

std::vector<std::string> archive_seeds() {
  const std::vector<std::string> arrays = array_seeds();
  std::vector<std::string> seeds;
  for (size_t i = 0; i < 12; ++i)
    seeds.push_back(archive_of(std::span(arrays).subspan(2 * i, 1 + i % 3), (i & 1) != 0, (i & 2) != 0));
  return seeds;
}

void read_cases(std::string_view bytes) {
  const std::vector<harness::CaseDescription> cases = harness::parse_cases(bytes, "cases");
  if (cases.empty()) return;
  for (const harness::CaseDescription& description : {cases.front(), cases.back()}) {
    matches_glob(description.name, description.id);
    onnx::read_model_bytes(harness::build_case(description.body, 0).model);
  }
}

// Each line of the built-in suites, with those that continue it.
std::vector<std::string> case_seeds() {
  std::vector<std::string> seeds;
  for (const harness::SuiteFile& file : harness::suite_files()) {
    for (std::string_view rest = file.contents; !rest.empty();) {
      const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      (line.starts_with(' ') ? seeds.back() : seeds.emplace_back()) += line;
      rest.remove_prefix(line.size());
    }
  }
  seeds.emplace_back("\xFF\xFEN\0e\0g\0(\0\x31\0)\0\r\0\n\0", 18);
  return seeds;
}

bench::Report sample_report(int case_count) {
  bench::Report report{{{.backend = "cpu", .name = "a processor", .variant = "avx2", .threads = 2}}};
  for (int i = 0; i < case_count; ++i) {
    report.cases.push_back({.name = text("case_{}", i),
                            .verdict = {.problem = i == 1 ? "it is wrong" : ""},
                            .warmup = 5,
                            .iterations = 20,
                            .compute = {10, 9, 12, 0.1},
                            .total = {11, 10, 13, 0.1},
                            .wall = {15, 14, 17, 0.2},
                            .kernels = {{"kernel", "cpu", {}, {Role::Compute, 1000, 100}}},
                            .ceilings = {{Resource::Memory, 2e4}, {Resource::Float32, 9e4}}});
  }
  return report;
}

void read_baseline(std::string_view bytes) {
  static const bench::Report kNow = sample_report(3);
  const bench::Report then = bench::parse_baseline(bytes);
  bench::setup_differences(then.setup, kNow.setup);
  for (const bench::CaseResult& result : kNow.cases) bench::compare_with(then, result, 0.05);
}

std::vector<std::string> baseline_seeds() {
  return {bench::to_json(sample_report(0)), "\xEF\xBB\xBF" + bench::to_json(sample_report(1)),
          bench::to_json(sample_report(2))};
}

constexpr std::array kTargets = {
    Target{"onnx", run_model, model_seeds, mutate_model},
    Target{"npy", read_array, array_seeds},
    Target{"npz", [](std::string_view bytes) { quantize::parse_npz(bytes); }, archive_seeds},
    Target{"cases", read_cases, case_seeds},
    Target{"baseline", read_baseline, baseline_seeds},
};

}  // namespace

std::span<const Target> targets() { return kTargets; }

bool Target::accepts(std::string_view bytes) const {
  const TensorMemory small([](size_t size) { return size > kLargestTensor; });
  try {
    read(bytes);
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return false;
  } catch (const OutOfMemory&) {
    return false;
  }
}

}  // namespace nybble::fuzz
