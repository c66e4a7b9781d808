// What base/files.h needs beyond std::filesystem.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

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

// The form in which std::filesystem and the streams can be given a path of any length.
std::filesystem::path system_path(const std::filesystem::path& path);
// Absolute, and with links followed as far as it exists. Empty on failure.
std::filesystem::path resolved_path(const std::filesystem::path& path, std::error_code& error);
std::vector<std::filesystem::path> folder_entries(const std::filesystem::path& folder,
                                                  std::error_code& error);
void create_folders(const std::filesystem::path& folder, std::error_code& error);

// The same for two paths that the system's usual file systems take for one.
std::filesystem::path folded_case(const std::filesystem::path& path);
std::string_view unfit_for_names();  // Characters.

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
std::FILE* rewrite_file(const std::filesystem::path& path);  // This one empties it instead.
bool sync_file(std::FILE* stream);
// In one step, or else throws and changes nothing.
void replace_file(const std::filesystem::path& path, const std::filesystem::path& replacement);
// Makes the renames so far outlast a power cut, where the file system can.
void sync_folder(const std::filesystem::path& folder);
// Whether the path names something like /dev/stdout, which may pass for a regular file.
bool is_device_name(const std::filesystem::path& path);

std::optional<std::filesystem::path> user_cache_folder();

}  // namespace nybble::os
