#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace nybble {

class MappedFile;

// A 128-bit hash, which stands for what was hashed.
struct Digest {
  uint64_t low = 0, high = 0;

  auto operator<=>(const Digest&) const = default;
  std::string hex() const;
};

Digest digest_of(std::span<const std::byte> bytes);

// Names a value by how it came about, so that equal keys mean equal values.
class Key {
 public:
  template <class... Parts>
  explicit Key(const Parts&... parts) {
    (add(parts), ...);
  }

  template <class T>
  void add(const T& part) {
    if constexpr (std::is_same_v<T, Key>) {
      add(part.digest());
      for (const auto& file : part.files_) add_source(file);
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Digest>) {
      description_.append(reinterpret_cast<const char*>(&part), sizeof part);
    } else {
      add(std::size(part));
      for (const auto& element : part) add(element);
    }
  }

  Digest digest() const { return digest_of(std::as_bytes(std::span(description_))); }
  // The files that the value is read from. They are no part of the digest.
  const std::set<std::shared_ptr<const MappedFile>>& sources() const { return files_; }
  void add_source(const std::shared_ptr<const MappedFile>& file) { files_.insert(file); }

 private:
  std::string description_;
  std::set<std::shared_ptr<const MappedFile>> files_;
};

}  // namespace nybble
