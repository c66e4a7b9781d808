#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace nybble {

// A read-only view of a whole regular file, which holds no descriptor. Any thread may use it.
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

  // A hash of the bytes as they were opened. The first call reads them all.
  std::string digest() const;
  // Throws if the bytes may differ from those that were opened. Once there is a digest, a file that was only
  // touched, moved, replaced or deleted passes.
  void require_unchanged() const;
  // Calls `reader`. If the file has changed before or meanwhile, even by being cut short, that is the error.
  void read(const std::function<void()>& reader) const;

 private:
  struct State;
  friend void read_files(std::span<const std::shared_ptr<const MappedFile>>, const std::function<void()>&);
  static void read_all(std::span<const MappedFile* const> files, const std::function<void()>& reader);

  std::filesystem::path path_;
  std::unique_ptr<State> state_;
  std::string_view bytes_;
};

// As MappedFile::read, for files that may be read again much later: it takes their digests on the side.
void read_files(std::span<const std::shared_ptr<const MappedFile>> files,
                const std::function<void()>& reader);

// Writes beside `path` and renames on commit, so that a failure leaves any old file whole.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  // Puts the contents on the disk, so that a commit needs no more room. Returns where they lie until then.
  const std::filesystem::path& finish();
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  std::FILE* stream_ = nullptr;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);
void make_folders(const std::filesystem::path& folder);
// These three take paths of any length, and report no failure.
std::filesystem::file_status status_of(const std::filesystem::path& path);
void remove_file(const std::filesystem::path& path);
bool are_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

// Throws if an output is an input or another output, by whatever link or spelling. Empty paths are ignored.
void require_separate_files(std::span<const std::filesystem::path> inputs,
                            std::span<const std::filesystem::path> outputs);

// $NYBBLE_CACHE_DIR, or nybble's folder under the user's cache. It may not exist yet.
std::optional<std::filesystem::path> cache_folder();

// `action` continues "cannot", and `code` is an errno.
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path, int code);
// The system would take a NUL for the end of the path.
void require_no_nul(const std::filesystem::path& path);

}  // namespace nybble
