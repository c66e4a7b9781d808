#include "base/os/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <locale>

#include "base/error.h"
#include "base/files.h"
#include "base/process.h"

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
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  return {static_cast<uint64_t>(status.st_dev), status.st_ino, status.st_size,
          static_cast<int64_t>(nanoseconds(modified)), static_cast<int64_t>(nanoseconds(changed))};
}

}  // namespace

std::filesystem::path system_path(const std::filesystem::path& path) { return path; }

std::filesystem::path resolved_path(const std::filesystem::path& path, std::error_code& error) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
}

std::vector<std::filesystem::path> folder_entries(const std::filesystem::path& folder,
                                                  std::error_code& error) {
  return {std::filesystem::directory_iterator(folder, error), {}};
}

void create_folders(const std::filesystem::path& folder, std::error_code& error) {
  std::filesystem::create_directories(folder, error);
}

std::filesystem::path folded_case(const std::filesystem::path& path) {
  std::string name = path.string();
#ifdef __APPLE__
  for (char& character : name) character = std::tolower(character, std::locale::classic());
#endif
  return name;
}

std::string_view unfit_for_names() { return "/\\?"; }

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

std::FILE* rewrite_file(const std::filesystem::path& path) { return std::fopen(path.c_str(), "wbe"); }

void replace_file(const std::filesystem::path& path, const std::filesystem::path& replacement) {
  if (std::rename(replacement.c_str(), path.c_str()) != 0) fail_on_file("write", path, errno);
}

// Some file systems cannot sync.
bool sync_file(std::FILE* stream) { return ::fsync(::fileno(stream)) == 0 || errno == EINVAL; }

void sync_folder(const std::filesystem::path& folder) {
  const Descriptor opened{::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (opened.number >= 0) ::fsync(opened.number);
}

bool is_device_name(const std::filesystem::path& path) { return path.parent_path() == "/dev"; }

std::optional<std::filesystem::path> user_cache_folder() {
#ifdef __APPLE__
  constexpr const char* kUnderHome = "Library/Caches";
#else
  constexpr const char* kUnderHome = ".cache";
#endif
  if (auto folder = path_variable("XDG_CACHE_HOME")) return folder;
  const auto home = path_variable("HOME");
  return home ? std::optional(*home / kUnderHome) : std::nullopt;
}

}  // namespace nybble::os
