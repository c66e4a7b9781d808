// Turns a case's body into an ONNX model and its inputs.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "harness/case.h"
#include "harness/scanner.h"
#include "harness/seeded.h"
#include "harness/short_forms.h"
#include "onnx/writer.h"

namespace nybble::harness {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kDefaultOpset = 21;
constexpr int kDeepestNesting = 200;

// As numpy spells it, or f32, bf16, i8, u4 and so on.
std::optional<DType> dtype_spelled(std::string_view word) {
  for (const auto& [brief, full] : {std::pair{"f", "float"}, {"bf", "bfloat"}, {"i", "int"}, {"u", "uint"}}) {
    if (!word.starts_with(brief)) continue;
    if (const auto dtype = dtype_named(text("{}{}", full, word.substr(std::strlen(brief))))) return dtype;
  }
  return dtype_named(word);
}

// One value stands for them all.
Tensor tensor_of(DType dtype, Shape shape, const std::vector<Number>& values) {
  Tensor tensor(dtype, std::move(shape));
  if (values.size() != 1 && std::ssize(values) != tensor.size()) {
    fail(ErrorKind::InvalidArgument, "shape {} takes {} values, not {}", to_string(tensor.shape()),
         tensor.size(), values.size());
  }
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Number& value = values[i % values.size()];
    if (is_float(dtype)) {
      tensor.set_real(i, value.real);
    } else if (value.is_integer && value.integer >= lowest_of(dtype) && value.integer <= highest_of(dtype)) {
      tensor.set_integer(i, value.integer);
    } else {
      fail(ErrorKind::InvalidArgument, "{} does not hold {}", name_of(dtype), value.real);
    }
  }
  return tensor;
}

bool all_integers(const std::vector<Number>& values) {
  return std::ranges::all_of(values, &Number::is_integer);
}

int64_t read_opset(Scanner& scanner) {
  if (!scanner.accept_word("opset")) return kDefaultOpset;
  const int64_t opset = scanner.integer();
  scanner.expect(";");
  return opset;
}

class BodyParser {
 public:
  BodyParser(std::string_view body, uint64_t seed)
      : scanner_(body), seed_(seed), writer_(read_opset(scanner_)) {}

  Case parse() {
    statements();
    if (!scanner_.at_end()) scanner_.expected("';'");
    return {writer_.bytes(), std::move(inputs_)};
  }

 private:
  struct Literal {
    Tensor tensor;
    std::vector<onnx::Dimension> declared;
    bool is_seeded = false;
  };

  void statements() {
    Names outputs = statement();
    while (scanner_.accept(";")) outputs = statement();
    std::erase(outputs, "");
    for (const std::string& output : outputs) writer_.add_output({.name = output});
  }

  // The rest of `{a, b: STATEMENTS}`.
  onnx::EncodedGraph subgraph() {
    const size_t outer_names = defined_.size();
    const bool was_nested = std::exchange(is_nested_, true);
    writer_.open_subgraph();
    scanner_.list_until(":", [&] { writer_.add_input({.name = defined_.emplace_back(scanner_.word())}); });
    statements();
    scanner_.expect("}");
    defined_.resize(outer_names);
    is_nested_ = was_nested;
    return writer_.close_subgraph();
  }

  // `a, b = Op(...)`, or a list of values.
  Names statement() {
    Names names;
    Scanner ahead = scanner_;
    while (ahead.at_word()) {
      names.push_back(ahead.word());
      if (ahead.accept("=")) {
        scanner_ = ahead;
        return assignment(std::move(names));
      }
      if (!ahead.accept(",")) break;
    }
    names = {value()};
    while (scanner_.accept(",")) names.push_back(value());
    return names;
  }

  Names assignment(Names names) {
    std::ranges::replace(names, "_", "");
    if (at_call()) {
      call(names);
    } else if (names.size() == 1 && !names[0].empty()) {
      operand(names[0]);
    } else {
      scanner_.expected("an operator");
    }
    for (const std::string& name : names) {
      if (!name.empty() && is_defined(name)) fail(ErrorKind::InvalidArgument, "'{}' is defined twice", name);
      defined_.push_back(name);
    }
    return names;
  }

  bool is_defined(const std::string& name) const {
    return std::ranges::find(defined_, name) != defined_.end();
  }

  // A word, and then `symbols`.
  bool at_word_before(std::string_view symbols) const {
    Scanner ahead = scanner_;
    if (!ahead.at_word()) return false;
    ahead.word();
    return ahead.at(symbols);
  }
  bool at_call() const { return at_word_before("("); }
  bool at_typed_literal() const { return at_word_before("[") || at_word_before("{"); }

  // Returns the tensor's name, which is empty for an absent operand.
  std::string value() {
    if (scanner_.accept_word("_")) return "";
    if (at_call()) return call({});
    if (!scanner_.at_word() || at_typed_literal()) return operand("");
    const std::string word = Scanner(scanner_).word();
    if (word == "const" || word == "input" || word == "inf" || word == "nan") return operand("");
    if (!is_defined(word)) fail(ErrorKind::InvalidArgument, "'{}' is not defined", word);
    return scanner_.word();
  }

  std::string call(Names outputs) {
    if (++depth_ > kDeepestNesting) fail(ErrorKind::InvalidArgument, "operators are nested too deeply");
    onnx::NodeSpec node{.op_type = scanner_.word()};
    if (const size_t dot = node.op_type.rfind('.'); dot != std::string::npos) {
      node.domain = node.op_type.substr(0, dot);
      node.op_type.erase(0, dot + 1);
    }
    scanner_.expect("(");
    scanner_.list_until(")", [&] {
      if (!at_word_before("=")) return node.inputs.push_back(value());
      const std::string key = scanner_.word();
      scanner_.expect("=");
      node.attributes[key] = attribute();
    });
    node.name = text("{}_{}", node.op_type, node_count_++);
    node.outputs = outputs.empty() ? Names{node.name + "_out"} : std::move(outputs);
    writer_.add_node(node);
    --depth_;
    return node.outputs[0];
  }

  onnx::AttributeValue attribute() {
    if (scanner_.accept("{")) return subgraph();
    if (at_typed_literal()) return literal().tensor;
    if (scanner_.at("\"")) return scanner_.quoted();
    if (scanner_.at_word() && !scanner_.at("inf")) {
      std::string word = scanner_.word();
      if (const auto dtype = dtype_spelled(word)) return static_cast<int64_t>(*dtype);
      return word;
    }
    if (Scanner ahead = scanner_; ahead.accept("[") && ahead.at("\"")) {
      Names strings;
      (scanner_ = ahead).list_until("]", [&] { strings.push_back(scanner_.quoted()); });
      return strings;
    }
    const Tensor tensor = literal().tensor;
    const bool is_list = !tensor.shape().empty();
    if (tensor.dtype() == DType::I64)
      return is_list ? onnx::AttributeValue(tensor.integers()) : tensor.integer(0);
    const float* reals = tensor.data<float>();
    return is_list ? onnx::AttributeValue(std::vector(reals, reals + tensor.size())) : reals[0];
  }

  std::string operand(std::string name) {
    const bool said_constant = scanner_.accept_word("const");
    const bool said_input = !said_constant && scanner_.accept_word("input");
    Literal found = literal();
    const bool is_input = said_input || (found.is_seeded && !said_constant);
    if (is_input && is_nested_) fail(ErrorKind::InvalidArgument, "an input must be named outside the braces");
    if (name.empty())
      name = is_input ? text("input_{}", inputs_.size()) : text("const_{}", constant_count_++);
    if (is_input) {
      writer_.add_input({name, static_cast<int64_t>(found.tensor.dtype()), std::move(found.declared)});
      inputs_[name] = found.tensor;
    } else {
      writer_.add_initializer(name, found.tensor);
    }
    return name;
  }

  std::vector<Number> numbers_until(std::string_view closer) {
    std::vector<Number> values;
    scanner_.list_until(closer, [&] { values.push_back(scanner_.number()); });
    return values;
  }

  Literal literal() {
    Literal found = at_typed_literal() ? typed_literal() : Literal{untyped_literal()};
    if (found.declared.empty()) {
      for (const int64_t size : found.tensor.shape()) found.declared.push_back({size});
    }
    return found;
  }

  Tensor untyped_literal() {
    const bool is_list = scanner_.accept("[");
    const std::vector<Number> values = is_list ? numbers_until("]") : std::vector{scanner_.number()};
    return tensor_of(all_integers(values) ? DType::I64 : DType::F32,
                     is_list ? Shape{std::ssize(values)} : Shape{}, values);
  }

  Literal typed_literal() {
    const std::string word = scanner_.word();
    const std::optional<DType> dtype = dtype_spelled(word);
    if (!dtype) fail(ErrorKind::InvalidArgument, "'{}' is not a type such as f32, u8 or int64", word);
    Literal found;
    Shape shape;
    const bool has_shape = scanner_.accept("[");
    if (has_shape) {
      scanner_.list_until("]", [&] {
        const std::string symbol = scanner_.at_word() ? scanner_.word() : "";
        if (!symbol.empty()) scanner_.expect("=");
        if (shape.size() == kMaxRank) fail(ErrorKind::InvalidArgument, "the rank is over {}", kMaxRank);
        shape.push_back(scanner_.integer());
        found.declared.push_back({symbol.empty() ? shape.back() : -1, symbol});
      });
    }
    if (scanner_.accept("{")) {
      const std::vector<Number> values = numbers_until("}");
      if (!has_shape && values.size() != 1) shape = {std::ssize(values)};
      found.tensor = tensor_of(*dtype, shape, values);
      return found;
    }
    Range range = default_range(*dtype);
    if (scanner_.accept("~")) {
      range.low = scanner_.number().real;
      scanner_.expect("..");
      range.high = scanner_.number().real;
    }
    found.tensor = seeded_tensor(*dtype, shape, range, derive_seed(seed_, seeded_count_++));
    found.is_seeded = true;
    return found;
  }

  Scanner scanner_;
  uint64_t seed_;
  onnx::ModelWriter writer_;
  std::map<std::string, Tensor> inputs_;
  Names defined_;
  bool is_nested_ = false;
  int depth_ = 0;
  int node_count_ = 0;
  int constant_count_ = 0;
  int seeded_count_ = 0;
};

}  // namespace

Case build_case(std::string_view body, uint64_t seed) {
  const std::optional<ShortForm> form = parse_short_form(body);
  return BodyParser(form ? spell_out(*form) : body, seed).parse();
}

}  // namespace nybble::harness
