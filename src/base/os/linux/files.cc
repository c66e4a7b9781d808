#include "base/os/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"

namespace nybble::os {
namespace {

struct Descriptor {
  int number;

  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
};

FileStamp stamp_from(const struct stat& status) {
  auto nanoseconds = [](timespec time) { return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec; };
  return {status.st_dev, status.st_ino, status.st_size, static_cast<int64_t>(nanoseconds(status.st_mtim)),
          static_cast<int64_t>(nanoseconds(status.st_ctim))};
}

}  // namespace

std::optional<FileStamp> stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(stamp_from(status)) : std::nullopt;
}

std::string_view map_file(const std::filesystem::path& path, FileStamp& stamp) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status{};
  if (file.number < 0 || ::fstat(file.number, &status) != 0) fail_on_file("open", path, errno);
  if (S_ISDIR(status.st_mode)) fail_on_file("open", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::Io, "cannot open {}: not a regular file", path.string());
  stamp = stamp_from(status);
  if (stamp.size == 0) return {};
  void* start = ::mmap(nullptr, stamp.size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (start == MAP_FAILED) fail_on_file("map", path, errno);
  return {static_cast<const char*>(start), static_cast<size_t>(stamp.size)};
}

void unmap_file(std::string_view mapping) {
  if (!mapping.empty()) ::munmap(const_cast<char*>(mapping.data()), mapping.size());
}

void release_mapped_pages(std::string_view part) {
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<char*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

std::FILE* create_file(const std::filesystem::path& path) { return std::fopen(path.c_str(), "wbxe"); }

// Some file systems cannot sync.
bool sync_file(std::FILE* stream) { return ::fsync(::fileno(stream)) == 0 || errno == EINVAL; }

void sync_folder(const std::filesystem::path& folder) {
  const Descriptor opened{::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (opened.number >= 0) ::fsync(opened.number);
}

bool is_device_name(const std::filesystem::path& path) { return path.parent_path() == "/dev"; }

std::optional<std::filesystem::path> user_cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", ".cache"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::path(value) / below;
  }
  return {};
}

}  // namespace nybble::os
