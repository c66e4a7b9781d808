#include "quantize/npz.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/npy.h"

namespace nybble::quantize {
namespace {

constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint64_t kBestDeflateRatio = 1040;

[[noreturn]] void fail_damaged() { fail(ErrorKind::InvalidArgument, "not a .npz file, or a damaged one"); }

std::string_view part(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_damaged();
  return bytes.substr(offset, size);
}

uint64_t number_at(std::string_view bytes, uint64_t offset, size_t width) {
  uint64_t value = 0;
  std::memcpy(&value, part(bytes, offset, width).data(), width);
  return value;
}

std::string_view central_directory(std::string_view archive) {
  const size_t end = archive.rfind("PK\5\6");
  if (end == std::string_view::npos) fail_damaged();
  if (end >= 20 && archive.substr(end - 20).starts_with("PK\6\7")) {
    const std::string_view record = part(archive, number_at(archive, end - 12, 8), 56);
    return part(archive, number_at(record, 48, 8), number_at(record, 40, 8));
  }
  return part(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
}

struct Member {
  std::string_view name;
  uint64_t method, checksum, stored_size, size, offset;
};

Member take_member(std::string_view& directory) {
  if (!directory.starts_with("PK\1\2")) fail_damaged();
  auto field = [&](uint64_t offset, size_t width) { return number_at(directory, offset, width); };
  Member member{part(directory, 46, field(28, 2)),
                field(10, 2),
                field(16, 4),
                field(20, 4),
                field(24, 4),
                field(42, 4)};
  const std::string_view extras = part(directory, 46 + member.name.size(), field(30, 2));
  for (uint64_t at = 0; at < extras.size(); at += 4 + number_at(extras, at + 2, 2)) {
    if (number_at(extras, at, 2) != 1) continue;
    uint64_t next = at + 4;
    for (uint64_t* value : {&member.size, &member.stored_size, &member.offset}) {
      if (*value == kSeeZip64) *value = number_at(extras, std::exchange(next, next + 8), 8);
    }
  }
  directory.remove_prefix(part(directory, 0, 46 + member.name.size() + extras.size() + field(32, 2)).size());
  return member;
}

std::string inflated(std::string_view stored, uint64_t size) {
  if (size / kBestDeflateRatio > stored.size()) fail_damaged();
  std::string bytes(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef*>(stored.data());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  int status = Z_OK;
  while (status == Z_OK) {  // zlib counts what is available in 32 bits.
    stream.avail_in = std::min<uint64_t>(stored.size() - stream.total_in, 1 << 30);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, 1 << 30);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status != Z_STREAM_END) fail_damaged();
  return bytes;
}

Tensor read_member(std::string_view archive, const Member& member) {
  const std::string_view header = part(archive, member.offset, 30);
  std::string_view bytes = part(
      archive, member.offset + 30 + number_at(header, 26, 2) + number_at(header, 28, 2), member.stored_size);
  std::string expanded;
  if (member.method == Z_DEFLATED) {
    bytes = expanded = inflated(bytes, member.size);
  } else if (member.method != 0) {
    fail(ErrorKind::InvalidArgument, "it is compressed by another method than deflate");
  }
  if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.checksum)
    fail_damaged();
  return parse_npy(bytes);
}

}  // namespace

std::map<std::string, Tensor> parse_npz(std::string_view archive) {
  std::map<std::string, Tensor> arrays;
  uint64_t unclaimed = archive.size();
  for (std::string_view directory = central_directory(archive); !directory.empty();) {
    const Member member = take_member(directory);
    // Members that share their bytes would make a small file expand without bound.
    if (member.stored_size > unclaimed) fail_damaged();
    unclaimed -= member.stored_size;
    const std::string name(
        member.name.substr(0, member.name.size() - (member.name.ends_with(".npy") ? 4 : 0)));
    try {
      arrays[name] = read_member(archive, member);
    } catch (const Error& error) {
      throw error.within(text("array '{}'", name));
    }
  }
  return arrays;
}

std::map<std::string, Tensor> read_npz(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::map<std::string, Tensor> arrays;
  file.read([&] {
    try {
      arrays = parse_npz(file.bytes());
    } catch (const Error& error) {
      throw Error(ErrorKind::InvalidArgument, error.what()).within(path.string());
    }
  });
  return arrays;
}

}  // namespace nybble::quantize
