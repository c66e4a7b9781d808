#include "base/os/files.h"

#include <io.h>

#include <cerrno>

#include "base/error.h"
#include "base/files.h"
#include "base/os/windows/handle.h"
#include "base/process.h"

namespace nybble::os {
namespace {

namespace fs = std::filesystem;

// These lift the limit of 260 characters, from a drive's paths and from a server's.
constexpr std::wstring_view kLong = LR"(\\?\)", kLongOnServer = LR"(\\?\UNC\)";
constexpr std::wstring_view kDevice = LR"(\\.\)";

std::wstring full_path(const fs::path& path) {
  return filled_text(
      [&](wchar_t* to, DWORD size) { return ::GetFullPathNameW(path.c_str(), size, to, nullptr); });
}

fs::path without_prefix(const std::wstring& path) {
  if (path.starts_with(kLongOnServer)) return LR"(\\)" + path.substr(kLongOnServer.size());
  return path.substr(path.starts_with(kLong) ? kLong.size() : 0);
}

// Others may go on writing, renaming and deleting it, as on POSIX.
HANDLE open_shared(const fs::path& path, DWORD access) {
  return ::CreateFileW(system_path(path).c_str(), access,
                       FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr, OPEN_EXISTING,
                       FILE_FLAG_BACKUP_SEMANTICS, nullptr);
}

// std::filesystem would take a drive's long form for the raw volume.
bool is_folder(const fs::path& path) {
  const DWORD attributes = ::GetFileAttributesW(system_path(path).c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

[[noreturn]] void fail_on_last_error(std::string_view action, const fs::path& path) {
  const std::error_code error = last_error();
  const bool is_missing = error.value() == ERROR_FILE_NOT_FOUND || error.value() == ERROR_PATH_NOT_FOUND;
  if (is_missing) fail_on_file(action, path, ENOENT);
  fail(ErrorKind::Io, "cannot {} {}: {}", action, path.string(), error.message());
}

std::optional<FileStamp> stamp_from(HANDLE file) {
  BY_HANDLE_FILE_INFORMATION identity;
  FILE_BASIC_INFO times;
  if (!::GetFileInformationByHandle(file, &identity) ||
      !::GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times))
    return {};
  auto joined = [](DWORD high, DWORD low) { return uint64_t{high} << 32 | low; };
  auto since_1970 = [](LARGE_INTEGER ticks) {  // They count 100 ns from 1601.
    return static_cast<int64_t>((ticks.QuadPart - uint64_t{116'444'736'000'000'000}) * 100);
  };
  return FileStamp{identity.dwVolumeSerialNumber, joined(identity.nFileIndexHigh, identity.nFileIndexLow),
                   static_cast<int64_t>(joined(identity.nFileSizeHigh, identity.nFileSizeLow)),
                   since_1970(times.LastWriteTime), since_1970(times.ChangeTime)};
}

}  // namespace

fs::path system_path(const fs::path& path) {
  const std::wstring full = path.native().starts_with(kLong) ? path.native() : full_path(path);
  if (full.empty() || full.starts_with(kLong) || full.starts_with(kDevice)) return path;
  return full.starts_with(LR"(\\)") ? std::wstring(kLongOnServer) + full.substr(2)
                                    : std::wstring(kLong) + full;
}

fs::path resolved_path(const fs::path& path, std::error_code& error) {
  error.clear();
  const fs::path full = without_prefix(full_path(path));
  for (fs::path existing = full; !existing.empty(); existing = existing.parent_path()) {
    if (const Handle file(open_shared(existing, 0)); file.is_valid()) {
      const fs::path real = without_prefix(filled_text(
          [&](wchar_t* to, DWORD size) { return ::GetFinalPathNameByHandleW(file, to, size, 0); }));
      if (real.empty()) return full;  // Some virtual drives cannot tell, and have no links.
      return existing == full ? real : real / full.lexically_relative(existing);
    }
    if (!existing.has_relative_path()) break;
  }
  error = last_error();
  return {};
}

std::vector<fs::path> folder_entries(const fs::path& folder, std::error_code& error) {
  WIN32_FIND_DATAW found;
  const HANDLE search = ::FindFirstFileW(system_path(folder / "*").c_str(), &found);
  error = search == INVALID_HANDLE_VALUE ? last_error() : std::error_code();
  std::vector<fs::path> entries;
  if (error) return entries;
  do {
    if (const std::wstring_view name = found.cFileName; name != L"." && name != L"..")
      entries.push_back(folder / name);
  } while (::FindNextFileW(search, &found));
  ::FindClose(search);
  return entries;
}

void create_folders(const fs::path& folder, std::error_code& error) {
  error.clear();
  if (is_folder(folder)) return;
  if (folder.has_parent_path() && folder.has_relative_path()) create_folders(folder.parent_path(), error);
  if (error || ::CreateDirectoryW(system_path(folder).c_str(), nullptr)) return;
  const std::error_code failure = last_error();
  if (!is_folder(folder)) error = failure;
}

fs::path folded_case(const fs::path& path) {
  std::wstring name = path.native();
  const auto length = static_cast<int>(name.size());
  ::LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, path.c_str(), length, name.data(), length, nullptr,
                  nullptr, 0);
  return name;
}

std::string_view unfit_for_names() { return R"(/\?:*"<>|)"; }

std::optional<FileStamp> stamp_of(const fs::path& path) {
  const Handle file(open_shared(path, FILE_READ_ATTRIBUTES));
  return file.is_valid() ? stamp_from(file) : std::nullopt;
}

std::string_view map_file(const fs::path& path, FileStamp& stamp) {
  const Handle file(open_shared(path, GENERIC_READ));
  if (!file.is_valid()) fail_on_last_error("open", path);
  if (is_folder(path)) fail_on_file("open", path, EISDIR);
  const std::optional<FileStamp> found =
      ::GetFileType(file) == FILE_TYPE_DISK ? stamp_from(file) : std::nullopt;
  if (!found) fail(ErrorKind::Io, "cannot open {}: not a regular file", path.string());
  stamp = *found;
  if (stamp.size == 0) return {};
  const Handle mapping(::CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr));
  const void* start =
      mapping.is_valid() ? ::MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, stamp.size) : nullptr;
  if (start == nullptr) fail_on_last_error("map", path);
  return {static_cast<const char*>(start), static_cast<size_t>(stamp.size)};
}

void unmap_file(std::string_view mapping) {
  if (!mapping.empty()) ::UnmapViewOfFile(mapping.data());
}

// Unlocking pages that are not locked takes them out of the working set.
void release_mapped_pages(std::string_view part) {
  ::VirtualUnlock(const_cast<char*>(part.data()), part.size());
}

// Windows lets nobody cut a mapped file short.
TruncationGuard::TruncationGuard(std::string_view) : entry_(nullptr) {}
TruncationGuard::~TruncationGuard() = default;
bool TruncationGuard::has_lost_pages() const { return false; }

std::FILE* create_file(const fs::path& path) { return ::_wfopen(system_path(path).c_str(), L"wbxN"); }
std::FILE* rewrite_file(const fs::path& path) { return ::_wfopen(system_path(path).c_str(), L"wbN"); }
bool sync_file(std::FILE* stream) { return ::_commit(::_fileno(stream)) == 0; }

// Virus scanners and the indexer hold a new file for a moment, so it is tried for a second.
void replace_file(const fs::path& path, const fs::path& replacement) {
  for (int attempt = 0; attempt < 20; ++attempt, ::Sleep(50)) {
    if (::MoveFileExW(system_path(replacement).c_str(), system_path(path).c_str(),
                      MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH))
      return;
    const DWORD code = ::GetLastError();
    if (code != ERROR_ACCESS_DENIED && code != ERROR_SHARING_VIOLATION && code != ERROR_USER_MAPPED_FILE)
      fail_on_last_error("write", path);
  }
  fail(ErrorKind::Io, "cannot replace {}: it is read-only, or a session or another program has it open",
       path.string());
}

void sync_folder(const fs::path&) {}  // Each rename is written through.

bool is_device_name(const fs::path& path) { return full_path(path).starts_with(kDevice); }

std::optional<fs::path> user_cache_folder() { return path_variable("LOCALAPPDATA"); }

}  // namespace nybble::os
