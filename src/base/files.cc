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

constexpr const char* kOwnDescriptors = "/proc/self/fd";

[[noreturn]] void fail_on(std::string_view action, const std::filesystem::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(code));
}

// The system would take it for the end of the path.
std::filesystem::path without_nul(std::filesystem::path path) {
  if (path.native().find('\0') != std::string::npos)
    fail(ErrorKind::InvalidArgument, "the path that starts with {} holds a NUL character", path.c_str());
  return path;
}

int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
}

std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  static std::atomic<int> serial = 0;
  return path.parent_path() / text(".nybble-{}-{}.tmp", ::getpid(), serial++);
}

// A file that has no name yet leaves nothing behind if the process is killed. Null where there are none.
std::FILE* open_nameless(const std::filesystem::path& folder) {
  if (::access(kOwnDescriptors, X_OK) != 0) return nullptr;
  const int descriptor =
      ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  std::FILE* stream = descriptor < 0 ? nullptr : ::fdopen(descriptor, "wb");
  if (descriptor >= 0 && stream == nullptr) ::close(descriptor);
  return stream;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path)
    : path_(without_nul(path)), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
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

AtomicFile::AtomicFile(std::filesystem::path path) : path_(without_nul(std::move(path))) {
  struct stat old{};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  if (replaces && S_ISDIR(old.st_mode)) fail_on("write", path_, EISDIR);
  // Renaming over /dev/null or /dev/stdout would do away with it.
  if (replaces && (!S_ISREG(old.st_mode) || path_.parent_path() == "/dev"))
    fail(ErrorKind::Io, "cannot write {}: not a regular file", path_.string());
  hold_signals();
  stream_ = open_nameless(path_.parent_path());
  if (stream_ == nullptr) {
    temporary_ = temporary_beside(path_);
    stream_ = std::fopen(temporary_.c_str(), "wbe");
  }
  if (stream_ == nullptr) {
    release_signals();
    fail_on("write", path_, errno);
  }
  std::setvbuf(stream_, nullptr, _IONBF, 0);  // A full disk must show before any other file is committed.
  if (replaces) ::fchmod(::fileno(stream_), old.st_mode & ACCESSPERMS);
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
  // Or a power cut could keep the new name and lose the contents. Some file systems cannot sync.
  if (::fsync(::fileno(stream_)) != 0 && errno != EINVAL) fail_on("write", path_, errno);
  if (temporary_.empty()) {
    temporary_ = temporary_beside(path_);
    const std::string nameless = text("{}/{}", kOwnDescriptors, ::fileno(stream_));
    ::unlink(temporary_.c_str());
    if (::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_on("write", path_, errno);
  }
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
