// A mapping shows whatever its file holds now. The file's stamp tells cheaply that this is what was opened;
// where the stamp has changed, as after a mere `touch`, the digest decides.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <mutex>

#include "base/cancel.h"
#include "base/error.h"
#include "base/files.h"
#include "base/os/files.h"

namespace nybble {
namespace {

constexpr size_t kHashedAtOnce = size_t{2} << 20;
constexpr size_t kBytesWorthAThread = size_t{4} << 20;

// Whether a further write would show. Files are stamped by a coarse clock, and on some systems in seconds.
bool is_settled(const os::FileStamp& stamp) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds changed(stamp.changed_ns);
  const auto tick = changed % 1s == 0s ? 2000ms : 20ms;
  return std::chrono::system_clock::now().time_since_epoch() - tick > changed;
}

[[noreturn]] void fail_changed(const MappedFile& file) {
  fail(ErrorKind::Io, "{} has changed since it was opened", file.path().string());
}

// Empty if the file has been cut short.
std::string hash_of(const MappedFile& file) {
  const os::TruncationGuard guard(file.bytes());
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (size_t start = 0; start < file.bytes().size(); start += kHashedAtOnce) {
    throw_if_cancelled();
    const std::string_view part = file.bytes().substr(start, kHashedAtOnce);
    XXH3_128bits_update(&state, part.data(), part.size());
    file.release_pages(part);
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return guard.has_lost_pages() ? "" : text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

struct MappedFile::State {
  struct Known {
    os::FileStamp stamp;      // With which the bytes were last found to be right.
    bool is_settled = false;  // Whether it was so then.
    bool has_lost_pages = false;
    std::string digest;
  };

  Known known() {
    const std::scoped_lock lock(mutex);
    return latest;
  }

  std::filesystem::path absolute;  // The working folder may change.
  os::FileStamp opened;
  std::mutex hashing;
  std::mutex mutex;
  Known latest;
};

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path), state_(std::make_unique<State>()) {
  require_no_nul(path);
  std::error_code error;
  state_->absolute = std::filesystem::absolute(path, error);
  if (error || !os::stamp_of(state_->absolute)) state_->absolute = path;
  bytes_ = os::map_file(path, state_->opened);
  state_->latest = {state_->opened, is_settled(state_->opened)};
}

MappedFile::~MappedFile() { os::unmap_file(bytes_); }

void MappedFile::release_pages(std::string_view part) const { os::release_mapped_pages(part); }

std::string MappedFile::digest() const {
  const std::scoped_lock hashing(state_->hashing);  // A second caller waits for the first one's result.
  if (std::string known = state_->known().digest; !known.empty()) return known;
  const std::string hash = hash_of(*this);
  const bool is_intact = !hash.empty() && os::stamp_of(state_->absolute) == state_->opened;
  if (!is_intact) fail_changed(*this);
  const std::scoped_lock lock(state_->mutex);
  if (state_->latest.digest.empty()) state_->latest.digest = hash;
  return state_->latest.digest;
}

void MappedFile::require_unchanged() const {
  const State::Known known = state_->known();
  if (known.has_lost_pages) fail_changed(*this);
  const std::optional<os::FileStamp> now = os::stamp_of(state_->absolute);
  if (now == known.stamp && (known.is_settled || known.digest.empty())) return;
  // If the path leads elsewhere, nothing vouches for the mapped file, and each call hashes it.
  const bool is_there = now && now->device == known.stamp.device && now->inode == known.stamp.inode;
  if (known.digest.empty() || (is_there && now->size != known.stamp.size)) fail_changed(*this);
  const bool has_settled = is_there && is_settled(*now);
  if (hash_of(*this) != known.digest) fail_changed(*this);
  if (!is_there) return;
  const std::scoped_lock lock(state_->mutex);
  state_->latest.stamp = *now;
  state_->latest.is_settled = has_settled;
}

void MappedFile::read_all(std::span<const MappedFile* const> files, const std::function<void()>& reader) {
  std::deque<os::TruncationGuard> guards;
  for (const MappedFile* file : files) {
    file->require_unchanged();
    guards.emplace_back(file->bytes());
  }
  const auto check = [&] {
    for (size_t i = 0; i < files.size(); ++i) {
      const std::scoped_lock lock(files[i]->state_->mutex);
      files[i]->state_->latest.has_lost_pages |= guards[i].has_lost_pages();
    }
    for (const MappedFile* file : files) file->require_unchanged();
  };
  try {
    reader();
  } catch (...) {
    check();
    throw;
  }
  check();
}

void MappedFile::read(const std::function<void()>& reader) const { read_all(std::array{this}, reader); }

void read_files(std::span<const std::shared_ptr<const MappedFile>> files,
                const std::function<void()>& reader) {
  std::vector<const MappedFile*> pointers;
  size_t unhashed = 0;
  for (const auto& file : files) {
    pointers.push_back(file.get());
    if (file->state_->known().digest.empty()) unhashed += file->bytes().size();
  }
  const auto take_digests = [&] { std::ranges::for_each(pointers, &MappedFile::digest); };
  MappedFile::read_all(pointers, [&] {
    if (unhashed < kBytesWorthAThread) {
      take_digests();
      return reader();
    }
    std::atomic<bool> is_abandoned = false;
    std::future<void> hashing = std::async([&] {
      const CancelScope scope([](void* flag) { return static_cast<std::atomic<bool>*>(flag)->load(); },
                              &is_abandoned, 0);
      take_digests();
    });
    const auto finish = [&] {
      while (hashing.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout)
        is_abandoned = is_cancelled();
      hashing.get();
    };
    try {
      reader();
    } catch (...) {
      finish();
      throw;
    }
    finish();
  });
}

}  // namespace nybble
