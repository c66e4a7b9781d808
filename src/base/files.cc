#include "base/files.h"

#include <cerrno>
#include <map>
#include <random>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/os/files.h"
#include "base/process.h"
#include "base/signals.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

// A file's device and inode, or those of its nearest folder that exists with the path from there.
using Place = std::tuple<uint64_t, uint64_t, fs::path>;

// A write follows a link that leads nowhere yet, and may first make the folders on its way.
Place place_of(fs::path path) {
  std::error_code ignored;
  for (int i = 0; i < kMostLinks && !os::stamp_of(path); ++i) {
    fs::path next = os::resolved_path(path, ignored);
    if (fs::is_symlink(next, ignored)) next = next.parent_path() / fs::read_symlink(next, ignored);
    if (next.empty() || next == path) break;
    path = next;
  }
  for (fs::path existing = path; existing.has_relative_path(); existing = existing.parent_path()) {
    if (const auto stamp = os::stamp_of(existing))
      return {stamp->device, stamp->inode,
              existing == path ? "" : os::folded_case(path.lexically_relative(existing))};
  }
  return {0, 0, path};
}

}  // namespace

void fail_on_file(std::string_view action, const fs::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::FileNotFound : ErrorKind::Io, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(code));
}

void require_no_nul(const fs::path& path) {
  if (const std::string name = path.string(); name.find('\0') != std::string::npos)
    fail(ErrorKind::InvalidArgument, "the path that starts with {} holds a NUL character", name.c_str());
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  require_no_nul(path_);
  std::error_code ignored;
  const fs::file_status old = status_of(path_);
  if (fs::is_directory(old)) fail_on_file("write", path_, EISDIR);
  // Renaming over /dev/null or /dev/stdout would do away with it.
  if ((fs::exists(old) && !fs::is_regular_file(old)) || os::is_device_name(path_))
    fail(ErrorKind::Io, "cannot write {}: not a regular file", path_.string());
  std::random_device random;
  temporary_ = path_.parent_path() / text(".nybble-{:08x}{:08x}.tmp", random(), random());
  hold_signals();
  stream_ = os::create_file(temporary_);
  if (stream_ == nullptr) {
    release_signals();
    fail_on_file("write", path_, errno);
  }
  std::setvbuf(stream_, nullptr, _IONBF, 0);  // So that `write` is the call that finds a full disk.
  if (fs::exists(old))
    fs::permissions(os::system_path(temporary_), old.permissions() & fs::perms::all, ignored);
}

AtomicFile::~AtomicFile() {
  if (stream_ != nullptr) std::fclose(stream_);
  if (std::error_code ignored; !temporary_.empty()) {
    // It has the old file's permissions, and Windows deletes nothing that is read-only.
    fs::permissions(os::system_path(temporary_), fs::perms::owner_write, fs::perm_options::add, ignored);
    remove_file(temporary_);
  }
  release_signals();
}

void AtomicFile::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), stream_) != bytes.size())
    fail_on_file("write", path_, errno);
}

const fs::path& AtomicFile::finish() {
  // Unsynced, a power cut could keep the new name and lose the contents.
  if (stream_ != nullptr && (!os::sync_file(stream_) || std::fclose(std::exchange(stream_, nullptr)) != 0))
    fail_on_file("write", path_, errno);
  return temporary_;
}

void AtomicFile::commit() {
  os::replace_file(path_, finish());
  temporary_.clear();
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void make_folders(const fs::path& folder) {
  std::error_code error;
  os::create_folders(folder, error);
  if (error) fail_on_file("create", folder, error.default_error_condition().value());
}

fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(os::system_path(path), ignored);
}

void remove_file(const fs::path& path) {
  std::error_code ignored;
  fs::remove(os::system_path(path), ignored);
}

bool are_same_file(const fs::path& a, const fs::path& b) { return place_of(a) == place_of(b); }

void require_separate_files(std::span<const fs::path> inputs, std::span<const fs::path> outputs) {
  std::map<Place, const fs::path*> written;
  for (const fs::path& output : outputs) {
    if (output.empty()) continue;
    require_no_nul(output);
    if (const auto [other, is_new] = written.emplace(place_of(output), &output); !is_new)
      fail(ErrorKind::InvalidArgument, "the outputs {} and {} are the same file", other->second->string(),
           output.string());
  }
  for (const fs::path& input : inputs) {
    if (const auto output = input.empty() ? written.end() : written.find(place_of(input));
        output != written.end())
      fail(ErrorKind::InvalidArgument, "the output {} would replace the input {}", output->second->string(),
           input.string());
  }
}

std::optional<fs::path> cache_folder() {
  if (auto given = path_variable("NYBBLE_CACHE_DIR")) return given;
  const std::optional<fs::path> shared = os::user_cache_folder();
  return shared ? std::optional(*shared / "nybble") : std::nullopt;
}

}  // namespace nybble
