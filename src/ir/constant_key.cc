#include "ir/constant_key.h"

namespace nybble {
namespace {

constexpr int64_t kQuickToHash = 4096;  // Elements.

// Every field is bound by name, so that a new one cannot be forgotten here.
struct Describer {
  std::optional<Key> operator()(const Constant& op) const {
    return op.key ? std::optional(op.key()) : std::nullopt;
  }
  std::optional<Key> operator()(const HostFunction& op) const { return op.key; }
  std::optional<Key> operator()(const Reshape&) const { return Key(); }
  std::optional<Key> operator()(const Iota&) const { return Key(); }

  std::optional<Key> operator()(const Concat& op) const {
    const auto& [axis] = op;
    return Key(axis);
  }

  std::optional<Key> operator()(const Gather& op) const {
    const auto& [axis, complaint] = op;
    return Key(axis);
  }

  std::optional<Key> operator()(const Copy& op) const {
    Key key;
    for (const auto& [source, size, start, step] : op.axes)
      key.add(Key(source, *size.known(), *start.known(), *step.known()));
    return key;
  }

  std::optional<Key> operator()(const Elementwise& op) const {
    Key key;
    for (const auto& [opcode, dtype, arguments, integer, real] : op.expression)
      key.add(Key(opcode, dtype, arguments, integer, real));
    return key;
  }

  std::optional<Key> operator()(const DequantizeLinear& op) const {
    const auto& [axis, block_size] = op;
    return Key(axis, block_size);
  }

  std::optional<Key> operator()(const QuantizeLinear& op) const {
    const auto& [axis, block_size] = op;
    return Key(axis, block_size);
  }

  template <class Other>
  std::optional<Key> operator()(const Other&) const {
    return {};
  }
};

}  // namespace

Key key_of(const Graph& graph, NodeId constant) {
  std::unordered_map<NodeId, std::optional<Key>> recipes;
  auto is_hashed = [&](NodeId id) {
    if (!recipes.contains(id) && product(graph.dims(id)).known() > kQuickToHash)
      recipes[id] = std::visit(Describer(), graph[id].op);
    return !recipes[id];
  };
  std::unordered_map<NodeId, Key> keys;
  for (const NodeId id : graph.ancestors({&constant, 1}, is_hashed)) {
    Key key(graph.dtype(id), *known_shape(graph.dims(id)));
    if (is_hashed(id)) {
      const Tensor value = graph.constant(id);
      key.add(digest_of({value.data(), static_cast<size_t>(value.byte_size())}));
    } else {
      key.add(Key(name_of(graph[id].op), *recipes[id]));
      for (const NodeId operand : graph[id].operands) key.add(keys[operand]);
    }
    keys[id] = key;
  }
  return Key(keys[constant], graph.salt());
}

}  // namespace nybble
