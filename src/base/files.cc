#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/signals.h"

namespace nybble {
namespace {

[[noreturn]] void fail_on(std::string_view action, const std::filesystem::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(code));
}

int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path)
    : path_(path), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_on("open", path, errno);
  try {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) fail_on("open", path, errno);
    if (S_ISDIR(status.st_mode)) fail_on("open", path, EISDIR);
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::Io, "cannot open {}: not a regular file", path.string());
    modified_ns_ = modified_ns(status);
    if (status.st_size == 0) return;
    void* start = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (start == MAP_FAILED) fail_on("map", path, errno);
    bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  ::close(descriptor_);
}

void MappedFile::release_pages(std::string_view part) const {
  const size_t into_page = (part.data() - bytes_.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<char*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

void MappedFile::require_unchanged() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || status.st_size != std::ssize(bytes_) ||
      modified_ns(status) != modified_ns_) {
    fail(ErrorKind::Io, "{} has changed since it was opened", path_.string());
  }
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  static std::atomic<int> serial = 0;
  temporary_ = path_.parent_path() / text(".nybble-{}-{}.tmp", ::getpid(), serial++);
  hold_signals();
  stream_ = std::fopen(temporary_.c_str(), "wbe");
  if (stream_ == nullptr) {
    release_signals();
    fail_on("write", path_, errno);
  }
}

AtomicFile::~AtomicFile() {
  if (stream_ != nullptr) std::fclose(stream_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
  release_signals();
}

void AtomicFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream_) != bytes.size()) fail_on("write", path_, errno);
}

void AtomicFile::commit() {
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) fail_on("write", path_, errno);
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_on("write", path_, errno);
  temporary_.clear();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folders(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail_on("create", folder, error.value());
}

std::optional<std::filesystem::path> cache_folder() {
  for (auto [variable, below] :
       {std::pair{"NYBBLE_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "nybble"}, {"HOME", ".cache/nybble"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::path(value) / below;
  }
  return {};
}

}  // namespace nybble
