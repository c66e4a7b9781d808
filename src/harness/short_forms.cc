#include "harness/short_forms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/arithmetic.h"
#include "harness/scanner.h"

namespace nybble::harness {
namespace {

constexpr int64_t kLargestArgument = 1 << 24;

struct Key {
  std::string name;
  int64_t* value;
  int64_t least = 1;
  std::vector<std::string> words;  // If there are any, the value is a position among them.
};

void read_arguments(Scanner& scanner, std::string_view form, const std::vector<Key>& keys) {
  scanner.list_until(")", [&] {
    const std::string name = scanner.word();
    const auto key = std::ranges::find(keys, name, &Key::name);
    if (key == keys.end()) {
      std::vector<std::string> names;
      for (const Key& known : keys) names.push_back(known.name);
      fail(ErrorKind::InvalidArgument, "{} takes {}, but not '{}'", form, join(names, ", "), name);
    }
    scanner.expect("=");
    if (key->words.empty()) {
      *key->value = scanner.integer();
      return;
    }
    const std::string word = scanner.word();
    *key->value = std::ranges::find(key->words, word) - key->words.begin();
    if (*key->value == std::ssize(key->words))
      fail(ErrorKind::InvalidArgument, "'{}' is one of {}, but not '{}'", name, join(key->words, ", "), word);
  });
  if (!scanner.at_end()) scanner.expected(text("nothing after {}(...)", form));
  for (const Key& key : keys) {
    if (*key.value < key.least || *key.value > kLargestArgument)
      fail(ErrorKind::InvalidArgument, "{} needs '{}', from {} to {}", form, key.name, key.least,
           kLargestArgument);
  }
}

ConvForm read_conv(Scanner& scanner) {
  ConvForm c;
  read_arguments(scanner, "conv",
                 {{"batch", &c.batch},
                  {"in", &c.in},
                  {"out", &c.out},
                  {"size", &c.size},
                  {"kernel", &c.kernel},
                  {"stride", &c.stride},
                  {"pad", &c.pad, 0},
                  {"groups", &c.groups}});
  if (c.in % c.groups != 0 || c.out % c.groups != 0)
    fail(ErrorKind::InvalidArgument, "{} groups do not divide both {} and {} channels", c.groups, c.in,
         c.out);
  if (c.kernel > c.size + 2 * c.pad)
    fail(ErrorKind::InvalidArgument, "a kernel of {} is larger than the padded image", c.kernel);
  return c;
}

Int4Form read_int4(Scanner& scanner) {
  Int4Form f;
  read_arguments(scanner, "int4",
                 {{"m", &f.m}, {"k", &f.k}, {"n", &f.n}, {"group", &f.group, 16}, {"level", &f.level, 0}});
  return f;
}

NormForm read_norm(Scanner& scanner, NormKind kind) {
  NormProblem problem{.kind = kind, .batch = 1, .groups = 32};
  int64_t size = 1, dtype = 0, layout = 0, activation = 0, backward = 0;
  std::vector<Key> keys = {{"batch", &problem.batch},
                           {"channels", &problem.channels},
                           {"size", &size},
                           {"dtype", &dtype, 0, {"f32", "f16", "bf16"}},
                           {"layout", &layout, 0, {"nchw", "nhwc"}},
                           {"activation", &activation, 0, {"none", "relu", "silu"}},
                           {"pass", &backward, 0, {"forward", "both"}}};
  if (kind == NormKind::Group) keys.push_back({"groups", &problem.groups});
  read_arguments(scanner, kind == NormKind::Group ? "group_norm" : "batch_norm", keys);
  problem.positions = size * size;
  problem.dtype = std::array{DType::F32, DType::F16, DType::BF16}[dtype];
  problem.layout = static_cast<NormLayout>(layout);
  problem.activation = static_cast<NormActivation>(activation);
  validate(problem);
  return {problem, backward != 0};
}

std::string spell(const NormForm& form) {
  const NormProblem& p = form.problem;
  const bool last = p.layout == NormLayout::ChannelsLast;
  const std::string x = text("{}[{},{},{}]~-1.5..2.5", name_of(p.dtype), p.batch,
                             last ? p.positions : p.channels, last ? p.channels : p.positions);
  const std::string vector = text("const {}[{}]~0.5..1.5", name_of(p.dtype), p.channels);
  const std::string first = last ? "Transpose(x, perm=[0,2,1])" : "x";
  const std::string norm =
      p.kind == NormKind::Group
          ? text("n = GroupNormalization({0}, {1}, {1}, num_groups={2})", first, vector, p.groups)
          : text("n, _, _ = BatchNormalization({0}, {1}, {1}, {1}, {1}, training_mode=1)", first, vector);
  const char* y = std::array{"n", "Relu(n)", "Mul(n, Sigmoid(n))"}[static_cast<int>(p.activation)];
  return text("x = {}; {}; {}", x, norm, last ? text("Transpose({}, perm=[0,2,1])", y) : y);
}

std::string spell(const ConvForm& c) {
  // Full-range operands have a deviation of 74 each. This scale gives the output one of 32 steps,
  // so that it uses its range and seldom saturates, which would hide errors.
  const int64_t group_inputs = c.in / c.groups;
  const double sum_deviation = 74.0 * 74.0 * std::sqrt(static_cast<double>(group_inputs)) * c.kernel;
  const double y_scale = 0.02 * 0.002 * sum_deviation / 32;
  return text(
      "x = u8[{0},{1},{1},{2}]; x_scale = 0.02; x_zero_point = u8{{121}};"
      "w = const i8[{3},{4},{5},{5}]~-127..127; w_scale = const f32[{3}]~0.001..0.003;"
      "y_scale = f32{{{9}}}; y_zero_point = u8{{131}}; bias = const i32[{3}]~-4000..4000;"
      "y = Transpose(QLinearConv(Transpose(x, perm=[0,3,1,2]), x_scale, x_zero_point, w, w_scale,"
      "i8[{3}]{{0}}, y_scale, y_zero_point, bias, strides=[{6},{6}], pads=[{7},{7},{7},{7}], group={8}),"
      "perm=[0,2,3,1])",
      c.batch, c.size, c.in, c.out, group_inputs, c.kernel, c.stride, c.pad, c.groups, y_scale);
}

std::string spell(const Int4Form& f) {
  return text(
      "x = f32[{0},{1}]; w = const u8[{2},{3},{4}]; scales = const f32[{2},{3}]~0.002..0.01;"
      "y = com.microsoft.MatMulNBits(x, w, scales, K={1}, N={2}, bits=4, block_size={5}, accuracy_level={6})",
      f.m, f.k, f.n, ceil_div(f.k, f.group), f.group / 2, f.group, f.level);
}

}  // namespace

std::optional<ShortForm> parse_short_form(std::string_view body) {
  if (Scanner scanner(body); scanner.accept_word("conv") && scanner.accept("(")) return read_conv(scanner);
  if (Scanner scanner(body); scanner.accept_word("int4") && scanner.accept("(")) return read_int4(scanner);
  for (const auto& [name, kind] :
       {std::pair{"group_norm", NormKind::Group}, {"batch_norm", NormKind::Batch}}) {
    if (Scanner scanner(body); scanner.accept_word(name) && scanner.accept("("))
      return read_norm(scanner, kind);
  }
  return std::nullopt;
}

std::string spell_out(const ShortForm& form) {
  return std::visit([](const auto& alternative) { return spell(alternative); }, form);
}

}  // namespace nybble::harness
