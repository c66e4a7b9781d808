#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string_view>

namespace nybble {

// A read-only view of a whole regular file.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }
  // Takes the pages under `part` out of the process's resident memory. They stay readable.
  void release_pages(std::string_view part) const;
  // Throws if the file was rewritten in place, after which reading the mapping could crash.
  void require_unchanged() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  int64_t modified_ns_ = 0;
  std::string_view bytes_;
};

// Writes beside `path` and renames on commit, so that a failure leaves any old file whole.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::FILE* stream_ = nullptr;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);
void make_folders(const std::filesystem::path& folder);

// $NYBBLE_CACHE_DIR, or nybble's folder under the user's cache. It may not exist yet.
std::optional<std::filesystem::path> cache_folder();

}  // namespace nybble
