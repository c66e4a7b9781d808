#include "backends/vulkan/driver/cache_file.h"

#include <functional>

#include "base/error.h"
#include "base/files.h"

namespace nybble::vulkan {
namespace {

// Pipelines that no model uses any more are never dropped, so a cache this large starts afresh.
constexpr size_t kLargestCache = 64 << 20;

std::string header_for(std::string_view identity, std::string_view data) {
  return text("nybble pipeline cache 1 {} {:016x}\n", identity, std::hash<std::string_view>()(data));
}

}  // namespace

std::string read_cache_file(const std::filesystem::path& path, std::string_view identity) {
  try {
    const MappedFile file(path);
    const size_t header_size = header_for(identity, {}).size();
    if (file.bytes().size() < header_size || file.bytes().size() > kLargestCache) return {};
    const std::string_view data = file.bytes().substr(header_size);
    return file.bytes().starts_with(header_for(identity, data)) ? std::string(data) : std::string();
  } catch (const Error&) {
    return {};
  }
}

void write_cache_file(const std::filesystem::path& path, std::string_view identity, std::string_view data) {
  try {
    make_folders(path.parent_path());
    AtomicFile file(path);
    file.write(header_for(identity, data));
    file.write(data);
    file.commit();
  } catch (const Error&) {
    return;
  }
}

}  // namespace nybble::vulkan
