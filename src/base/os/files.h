// What base/files.h needs beyond std::filesystem.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string_view>

namespace nybble::os {

// What the system records of a file. Any write changes it, unless its clock has not ticked since the last.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;  // Since 1970, as is the next.
  int64_t changed_ns = 0;   // Of contents or attributes. No program can set it back.

  bool operator==(const FileStamp&) const = default;
};

std::optional<FileStamp> stamp_of(const std::filesystem::path& path);  // Follows links.

// Maps a whole regular file for reading, and keeps no descriptor open. Throws if it cannot.
std::string_view map_file(const std::filesystem::path& path, FileStamp& stamp);
void unmap_file(std::string_view mapping);
void release_mapped_pages(std::string_view part);

// While one lives, pages that a mapping loses because its file is cut short read as zeros. Else they crash.
class TruncationGuard {
 public:
  struct Entry;

  explicit TruncationGuard(std::string_view mapping);
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;
  ~TruncationGuard();

  bool has_lost_pages() const;

 private:
  Entry* entry_;
};

// Fails if the path is taken. Child processes do not inherit the stream. Each sets errno on failure.
std::FILE* create_file(const std::filesystem::path& path);
bool sync_file(std::FILE* stream);
// Makes the renames so far outlast a power cut, where the file system can.
void sync_folder(const std::filesystem::path& folder);
// Whether the path names something like /dev/stdout, which may pass for a regular file.
bool is_device_name(const std::filesystem::path& path);

std::optional<std::filesystem::path> user_cache_folder();

}  // namespace nybble::os
