#include "base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

namespace nybble {

std::string Digest::hex() const { return text("{:016x}{:016x}", high, low); }

Digest digest_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace nybble
