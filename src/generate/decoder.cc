#include "generate/decoder.h"

#include <algorithm>

#include "backends/registry.h"
#include "device/tensors.h"
#include "generate/decoder_graph.h"
#include "generate/position_values.h"
#include "runtime/program.h"

namespace nybble {
namespace {

// Long enough for the products to reach their full rate; it bounds the arena.
constexpr int64_t kLongestChunk = 256;
constexpr int64_t kLongestSequence = 1 << 24;

}  // namespace

Decoder::Decoder(const onnx::Model& model, const DecoderOptions& options)
    : Decoder(model, make_backend(options.backend, options), options) {}

Decoder::Decoder(const onnx::Model& model, std::shared_ptr<Backend> backend, const DecoderOptions& options)
    : max_length_(options.max_length), all_logits_(options.all_logits) {
  if (max_length_ < 1 || max_length_ > kLongestSequence)
    fail(ErrorKind::InvalidArgument, "max_length must be from 1 to {}, but is {}", kLongestSequence,
         max_length_);
  Graph graph = import_decoder(model, max_length_, all_logits_);
  try {
    vocabulary_size_ = *graph.dims(graph.outputs()[0].node).back().known();
    if (const NodeId node = shaped_by_position(graph); node == kAbsent) {
      position_values_ = std::make_unique<PositionValues>(graph);
    } else {
      const std::string complaint = text(
          "{} has sizes that change with each token, so every step is planned anew and may copy the cache",
          graph.describe(graph[node].origin));
      if (options.strict) fail(ErrorKind::Unsupported, "strict: {}", complaint);
      if (options.warn) options.warn(complaint);
    }
    program_ = std::make_unique<Program>(std::move(graph), std::move(backend), options);
  } catch (const Error& error) {
    throw error.within(model.label);
  }

  const Graph& placed = program_->graph();
  caches_.resize(placed.inputs().size());
  for (size_t i = 0; i < caches_.size(); ++i) {
    const Node& input = placed[placed.inputs()[i]];
    if (input.as<Input>()->name != "cache" || input.users.empty()) continue;
    const Backend& chosen = program_->backend();
    caches_[i] = allocate_tensor(chosen.refusal(placed, input.users[0]) ? nullptr : chosen.accelerator(),
                                 input.type.dtype, *known_shape(input.type.dims));
  }
  program_->prepare(inputs_for(std::vector<int64_t>(1), 0));
}

Decoder::~Decoder() = default;

int64_t Decoder::length() const {
  const std::scoped_lock lock(mutex_);
  return length_;
}

std::vector<Tensor> Decoder::inputs_for(std::span<const int64_t> tokens, int64_t position) const {
  const Graph& graph = program_->graph();
  std::vector<Tensor> inputs = caches_;
  inputs[kTokensInput] =
      Tensor::of_integers(graph.dtype(graph.inputs()[kTokensInput]), {1, std::ssize(tokens)}, tokens);
  inputs[kPositionInput] = position_tensor(position);
  if (position_values_) position_values_->fill(inputs);
  return inputs;
}

Tensor Decoder::step(std::span<const int64_t> tokens, std::vector<ProfiledLaunch>* profile) {
  const std::scoped_lock lock(mutex_);
  const int64_t count = std::ssize(tokens);
  if (count == 0) fail(ErrorKind::InvalidArgument, "a step needs at least one token");
  if (count > max_length_ - length_) {
    fail(ErrorKind::InvalidArgument,
         "{} more token{} would take the sequence from {} past its max_length of {}", count,
         count == 1 ? "" : "s", length_, max_length_);
  }
  for (const int64_t token : tokens) {
    if (token < 0 || token > INT32_MAX) fail(ErrorKind::InvalidArgument, "{} is not a token id", token);
  }

  Tensor logits(DType::F32, {all_logits_ ? count : 1, vocabulary_size_});
  for (int64_t done = 0; done < count; done += kLongestChunk) {
    const auto chunk = tokens.subspan(done, std::min(kLongestChunk, count - done));
    const Tensor part(DType::F32, {1, all_logits_ ? std::ssize(chunk) : 1, vocabulary_size_},
                      logits.data<float>() + (all_logits_ ? done * vocabulary_size_ : 0), nullptr);
    program_->run(inputs_for(chunk, length_ + done), {{&part, 1}, profile});
  }
  length_ += count;
  return logits;
}

void Decoder::rewind(int64_t length) {
  const std::scoped_lock lock(mutex_);
  if (length < 0 || length > length_)
    fail(ErrorKind::InvalidArgument, "cannot rewind to {} tokens; the sequence has {}", length, length_);
  length_ = length;
}

}  // namespace nybble
