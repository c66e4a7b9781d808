#include "onnx/wire.h"

#include <bit>
#include <cstring>

#include "base/error.h"

namespace nybble::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

[[noreturn]] void fail_damaged(const char* detail) {
  fail(ErrorKind::InvalidModel, "not an ONNX model, or a truncated or damaged one ({})", detail);
}

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) fail_damaged("a field runs past the end");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t take_number(std::string_view& rest, WireType type) {
  uint64_t value = 0;
  if (type == WireType::Fixed32 || type == WireType::Fixed64) {
    const std::string_view bytes = take_bytes(rest, type == WireType::Fixed32 ? 4 : 8);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }
  if (type != WireType::Varint) fail_damaged("unknown wire type");
  for (int shift = 0; shift < 70; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged("a number is too long");
}

void expect(const Field& field, WireType type) {
  if (field.type != type) fail_damaged("a field has the wrong type");
}

}  // namespace

int64_t Field::integer() const {
  expect(*this, WireType::Varint);
  return static_cast<int64_t>(bits);
}

float Field::real() const {
  expect(*this, WireType::Fixed32);
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

std::string_view Field::bytes() const {
  expect(*this, WireType::Bytes);
  return payload;
}

std::vector<uint64_t> Field::repeated(WireType element) const {
  if (type == element) return {bits};
  std::vector<uint64_t> values;
  for (std::string_view rest = bytes(); !rest.empty();) values.push_back(take_number(rest, element));
  return values;
}

bool FieldReader::next(Field& field) {
  if (rest_.empty()) return false;
  const std::string_view start = rest_;
  const uint64_t tag = take_number(rest_, WireType::Varint);
  field = {tag >> 3, static_cast<WireType>(tag & 7)};
  if (field.number == 0) fail_damaged("a field has number 0");
  if (field.type == WireType::Bytes) {
    field.payload = take_bytes(rest_, take_number(rest_, WireType::Varint));
  } else {
    field.bits = take_number(rest_, field.type);
  }
  field.whole = start.substr(0, start.size() - rest_.size());
  return true;
}

}  // namespace nybble::onnx
