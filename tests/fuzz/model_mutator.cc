// Changes an ONNX file field by field, so that most results get past the reader to the lowerings.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "fuzz/targets.h"
#include "onnx/wire.h"
#include "onnx/writer.h"

namespace nybble::fuzz {
namespace {

using harness::Random;
using onnx::WireType;

enum class Kind {
  Leaf,
  Model,
  Opset,
  Function,
  Graph,
  Node,
  Attribute,
  Tensor,
  Value,
  Type,
  Array,
  Shape,
  Size
};
using Place = std::pair<Kind, int>;  // A message, and the number of a field in it.

constexpr int kDeepestNesting = 40;
constexpr int kTensorSizes = 1;
constexpr int kTensorType = 2;
constexpr int kTensorData = 9;

Kind kind_at(Place place) {
  using enum Kind;
  static const std::map<Place, Kind> kSchema = {
      {{Model, 7}, Graph},         {{Model, 8}, Opset},    {{Model, 25}, Function}, {{Function, 7}, Node},
      {{Function, 9}, Opset},      {{Graph, 1}, Node},     {{Graph, 5}, Tensor},    {{Graph, 11}, Value},
      {{Graph, 12}, Value},        {{Node, 5}, Attribute}, {{Attribute, 6}, Graph}, {{Attribute, 5}, Tensor},
      {{Function, 11}, Attribute}, {{Value, 2}, Type},     {{Type, 1}, Array},      {{Array, 2}, Shape},
      {{Shape, 1}, Size}};
  const auto found = kSchema.find(place);
  return found == kSchema.end() ? Leaf : found->second;
}

struct Part {
  Place place;
  WireType type = WireType::Bytes;
  int64_t integer = 0;
  float real = 0;
  std::string bytes;
  std::vector<Part> parts;  // Of a message, in place of its bytes.
};

std::vector<Part> parse(std::string_view message, Kind kind, int depth = 0) {
  if (depth > kDeepestNesting) fail(ErrorKind::Unsupported, "nested too deeply");
  std::vector<Part> parts;
  onnx::for_each_field(message, [&](const onnx::Field& field) {
    Part& part = parts.emplace_back(Part{{kind, field.number % 64}, field.type});
    if (field.type == WireType::Fixed32) {
      part.real = field.real();
    } else if (field.type != WireType::Bytes) {
      part.integer = static_cast<int64_t>(field.bits);
    } else if (kind_at(part.place) == Kind::Leaf) {
      part.bytes = field.payload;
    } else {
      part.parts = parse(field.payload, kind_at(part.place), depth + 1);
    }
  });
  return parts;
}

std::string encode(const std::vector<Part>& parts) {
  onnx::Message message;
  for (const Part& part : parts) {
    const int number = part.place.second;
    part.type == WireType::Bytes     ? message.bytes(number, part.bytes + encode(part.parts))
    : part.type == WireType::Fixed32 ? message.real(number, part.real)
                                     : message.integer(number, part.integer);
  }
  return message.str();
}

struct Position {
  std::vector<Part>* siblings;
  size_t index;

  Part& part() const { return (*siblings)[index]; }
};

void list_positions(std::vector<Part>& parts, std::vector<Position>& positions) {
  for (size_t i = 0; i < parts.size(); ++i) {
    positions.push_back({&parts, i});
    list_positions(parts[i].parts, positions);
  }
}

// Every field of the seeds: their operators, attributes and tensors.
const std::map<Place, std::vector<Part>>& spare_parts() {
  static const auto kParts = [] {
    std::map<Place, std::vector<Part>> by_place;
    for (const std::string& seed : model_seeds()) {
      std::vector<Part> model = parse(seed, Kind::Model);
      std::vector<Position> positions;
      list_positions(model, positions);
      for (const Position& position : positions) by_place[position.part().place].push_back(position.part());
    }
    return by_place;
  }();
  return kParts;
}

template <class List>
auto& any_of(List& list, Random& random) {
  return list[random.below(list.size())];
}

int64_t changed_integer(int64_t value, Random& random) {
  const uint64_t nudge = random.below(3) - 1;
  switch (random.below(6)) {
    case 0: return static_cast<int64_t>(value + nudge);
    case 1: return static_cast<int64_t>(random.below(28));  // Types and opsets.
    case 2: return static_cast<int64_t>((uint64_t{1} << random.below(64)) + nudge);
    case 3: return static_cast<int64_t>(nudge - (uint64_t{1} << random.below(64)));
    default: return static_cast<int64_t>(random.below(7)) - 2;
  }
}

float odd_real(Random& random) {
  static constexpr std::array kValues = {0.0F, -0.0F,  1.0F,  -1.0F,  0.5F,     2.0F,      1e-3F,
                                         1e6F, 1e-40F, 3e38F, -3e38F, INFINITY, -INFINITY, NAN};
  return any_of(kValues, random);
}

// Gives the tensor as much data as its shape asks for, and may change one element.
void refit_tensor(std::vector<Part>& fields, bool changes_element, Random& random) {
  std::optional<DType> dtype;
  std::string* data = nullptr;
  double count = 1;
  for (Part& field : fields) {
    if (field.place.second == kTensorSizes) count *= static_cast<double>(field.integer);
    if (field.place.second == kTensorType) dtype = dtype_numbered(field.integer);
    if (field.place.second == kTensorData) data = &field.bytes;
  }
  if (!dtype || data == nullptr || !(count >= 0 && count <= 1000)) return;
  data->resize(ceil_div(static_cast<int64_t>(count) * (dtype == DType::Bool ? 8 : bits_of(*dtype)), 8));
  const size_t width = size_of(*dtype);
  if (!changes_element || data->empty()) return;
  Tensor element(*dtype, {});
  const size_t offset = random.below(data->size() / width) * width;
  data->copy(element.mutable_data<char>(), width, offset);
  is_float(*dtype) ? element.set_real(0, odd_real(random))
                   : element.set_integer(0, changed_integer(element.integer(0), random));
  data->replace(offset, width, element.data<char>(), width);
}

void change(std::vector<Part>& model, Random& random) {
  std::vector<Position> positions;
  list_positions(model, positions);
  if (positions.empty()) return;
  const Position position = any_of(positions, random);
  std::vector<Part>& siblings = *position.siblings;
  Part& part = position.part();
  const Place place = part.place;
  const auto spares = spare_parts().find(place);
  const uint64_t choice = random.below(10);
  if (choice == 0) {
    siblings.erase(siblings.begin() + position.index);
  } else if (choice == 1) {
    siblings.insert(siblings.begin() + position.index, Part(part));
  } else if (choice == 2 && place.first == Kind::Node) {
    siblings.push_back(any_of(spare_parts().at({Kind::Node, 5}), random));
  } else if (part.type == WireType::Fixed32) {
    part.real = odd_real(random);
  } else if (part.type != WireType::Bytes) {
    part.integer = changed_integer(part.integer, random);
  } else if (place == Place{Kind::Node, 1}) {  // An input becomes absent, or another of the graph's tensors.
    std::erase_if(positions, [](const Position& other) {
      const Place at = other.part().place;
      return at != Place{Kind::Node, 1} && at != Place{Kind::Node, 2};
    });
    part.bytes = choice == 3 ? "" : any_of(positions, random).part().bytes;
  } else if (place != Place{Kind::Tensor, kTensorData} && spares != spare_parts().end()) {
    part = any_of(spares->second, random);
  }
  if (place.first == Kind::Tensor) refit_tensor(siblings, place.second == kTensorData, random);
}

}  // namespace

std::string mutate_model(std::string_view bytes, Random& random) try {
  std::vector<Part> model = parse(bytes, Kind::Model);
  do {
    change(model, random);
  } while (random.below(3) == 0);
  return encode(model);
} catch (const Error&) {
  return std::string(bytes);
}

}  // namespace nybble::fuzz
