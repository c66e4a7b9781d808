// Reads the protobuf wire format in place, checking every length against its enclosing message.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace nybble::onnx {

enum class WireType { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

struct Field {
  uint64_t number = 0;
  WireType type = WireType::Varint;
  uint64_t bits = 0;         // Unless the type is Bytes.
  std::string_view payload;  // If it is.
  std::string_view whole;    // With the tag, for copying the field unchanged.

  // These throw if the field has another wire type.
  int64_t integer() const;
  float real() const;
  std::string_view bytes() const;
  // The values of a repeated field, whether it is packed or not.
  std::vector<uint64_t> repeated(WireType element) const;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : rest_(message) {}

  bool next(Field& field);

 private:
  std::string_view rest_;
};

template <class Visit>
void for_each_field(std::string_view message, Visit visit) {
  FieldReader reader(message);
  for (Field field; reader.next(field);) visit(field);
}

}  // namespace nybble::onnx
