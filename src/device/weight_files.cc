#include "device/weight_files.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <random>

#include "base/arithmetic.h"
#include "base/error.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMegabyte = 1'000'000;
constexpr int64_t kDefaultLimitMb = 16'000;
constexpr int64_t kDefaultSmallestModelMb = 250;
constexpr int64_t kLeftFree = 2000 * kMegabyte;  // A cache must not be what fills a disk.
constexpr int64_t kSummedAtOnce = 256 << 10;

struct alignas(64) WeightHeader {
  Digest name, checksum;
  int64_t bytes = 0;
  std::array<int64_t, 3> unused{};
};

int64_t megabytes_in(const char* variable, int64_t otherwise) {
  const char* given = std::getenv(variable);
  if (given == nullptr || *given == '\0') return otherwise * kMegabyte;
  const char* end = given + std::strlen(given);
  int32_t count = -1;
  if (std::from_chars(given, end, count).ptr != end || count < 0)
    fail(ErrorKind::InvalidArgument, "{} must be a whole number of megabytes, but is '{}'", variable,
         std::string(given));
  return count * kMegabyte;
}

std::optional<WeightFiles::Mapped> map_weights(const fs::path& path, WeightHeader& header) try {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::span<const std::byte> all = std::as_bytes(std::span(file->bytes()));
  if (all.size() < sizeof header) return {};
  std::memcpy(&header, all.data(), sizeof header);
  return WeightFiles::Mapped{file, all.subspan(sizeof header)};
} catch (const Error&) {
  return {};
}

}  // namespace

std::optional<WeightFiles> WeightFiles::open(int64_t model_bytes, ThreadPool& pool) {
  const int64_t limit = megabytes_in("NYBBLE_WEIGHT_CACHE_MB", kDefaultLimitMb);
  if (limit == 0 || model_bytes > limit ||
      model_bytes < megabytes_in("NYBBLE_WEIGHT_CACHE_FROM_MB", kDefaultSmallestModelMb))
    return {};
  const std::optional<fs::path> cache = cache_folder();
  if (!cache) return {};
  const fs::path folder = *cache / "weights";
  std::error_code error;
  fs::create_directories(folder, error);
  // Others may not be allowed to read the model, nor be trusted with what it computes.
  if (!error) fs::permissions(folder, fs::perms::owner_all, error);
  return error ? std::nullopt : std::optional(WeightFiles(folder, limit, pool));
}

Digest WeightFiles::checksum_of(std::span<const std::byte> bytes) const {
  std::vector<Digest> parts(ceil_div(std::ssize(bytes), kSummedAtOnce));
  pool_->for_each(std::ssize(parts), [&](int64_t part) {
    const std::span<const std::byte> rest = bytes.subspan(part * kSummedAtOnce);
    parts[part] = digest_of(rest.first(std::min<size_t>(rest.size(), kSummedAtOnce)));
  });
  return Key(parts).digest();
}

std::optional<WeightFiles::Mapped> WeightFiles::find(const Digest& name) const {
  const fs::path path = folder_ / name.hex();
  WeightHeader header;
  std::optional<Mapped> mapped = map_weights(path, header);
  if (!mapped || header.name != name || header.bytes != std::ssize(mapped->bytes) ||
      header.checksum != checksum_of(mapped->bytes))
    return {};
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return mapped;
}

// It is not synced: the checksum finds what a power cut leaves.
std::optional<WeightFiles::Mapped> WeightFiles::add(const Digest& name, std::span<const std::byte> bytes) {
  std::error_code error;
  if (std::cmp_less(fs::space(folder_, error).available, kLeftFree + std::ssize(bytes)) || error) return {};
  has_added_ = true;
  WeightHeader header{name, checksum_of(bytes), std::ssize(bytes)};
  std::random_device random;
  const fs::path temporary = folder_ / text("{:08x}{:08x}.tmp", random(), random());
  std::ofstream stream(temporary, std::ios::binary);
  stream.write(reinterpret_cast<const char*>(&header), sizeof header);
  stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  stream.close();
  const std::optional<Mapped> mapped = stream ? map_weights(temporary, header) : std::nullopt;
  if (mapped) fs::rename(temporary, folder_ / name.hex(), error);
  if (!mapped || error) fs::remove(temporary, error);
  return mapped;
}

void WeightFiles::evict() const {
  if (!has_added_) return;
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(entry->file_size(gone));
    if (!gone) files.emplace_back(entry->last_write_time(gone), bytes, entry->path());
  }
  std::ranges::sort(files, std::greater());
  for (int64_t total = 0; const auto& [time, bytes, path] : files) {
    total += bytes;
    if (total > limit_) fs::remove(path, error);
  }
}

}  // namespace nybble
