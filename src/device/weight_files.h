// Packed weights on disk. They are mapped, so processes that run one model share its memory.
//
// Each file holds one weight, under the digest of its key, behind a header with a checksum. A file appears
// by a rename, so writers need no lock, and one that is missing, foreign or damaged is simply packed again.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "base/digest.h"
#include "base/files.h"
#include "base/thread_pool.h"

namespace nybble {

class WeightFiles {
 public:
  struct Mapped {
    std::shared_ptr<const MappedFile> file;
    std::span<const std::byte> bytes;  // Aligned to a cache line.
  };

  // For a model with that many bytes of weights. Nothing if it is small, or over the cache's limit.
  static std::optional<WeightFiles> open(int64_t model_bytes, ThreadPool& pool);

  std::optional<Mapped> find(const Digest& name) const;
  // Nothing if the file cannot be written, which is no error.
  std::optional<Mapped> add(const Digest& name, std::span<const std::byte> bytes);
  // Deletes the files that were used longest ago, until the limit holds.
  void evict() const;

 private:
  WeightFiles(std::filesystem::path folder, int64_t limit, ThreadPool& pool)
      : folder_(std::move(folder)), limit_(limit), pool_(&pool) {}

  Digest checksum_of(std::span<const std::byte> bytes) const;

  std::filesystem::path folder_;
  int64_t limit_;
  ThreadPool* pool_;
  bool has_added_ = false;
};

}  // namespace nybble
