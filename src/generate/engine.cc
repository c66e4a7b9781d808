#include "generate/engine.h"

#include <algorithm>
#include <ranges>

#include "device/tensors.h"
#include "passes/storage.h"

namespace nybble {
namespace {

// Long enough for the products to reach their full rate; it bounds the arena. A GPU needs more.
constexpr int64_t kHostChunk = kSlide, kDeviceChunk = 4 * kSlide;
constexpr int64_t kLongestSequence = 1 << 24;
constexpr size_t kMostWrongGuesses = 8;

bool reads_a_tensor(const Dim& size) {
  return std::ranges::count(size.symbols(), Symbol::Kind::ElementOfNode, &Symbol::kind) > 0;
}

void check_options(const DecoderOptions& options) {
  if (options.max_length && (*options.max_length < 1 || *options.max_length > kLongestSequence))
    fail(ErrorKind::InvalidArgument, "max_length must be from 1 to {}, but is {}", kLongestSequence,
         *options.max_length);
  if (options.batch < 1 || options.batch > 1024)
    fail(ErrorKind::InvalidArgument, "batch must be from 1 to 1024, but is {}", options.batch);
  const DType cache = options.cache_type.value_or(DType::F32);
  if (cache != DType::F32 && cache != DType::F16 && cache != DType::I8)
    fail(ErrorKind::InvalidArgument, "cache_type must be float32, float16 or int8, not {}", name_of(cache));
}

}  // namespace

Engine::Engine(const onnx::Model& model, std::shared_ptr<Backend> backend, const DecoderOptions& options,
               GuessNumbers wrong_guesses)
    : backend_(std::move(backend)),
      wrong_guesses_(std::move(wrong_guesses)),
      all_logits_(options.all_logits) {
  check_options(options);
  for (;;) {
    try {
      read_files(model.files, [&] { compile(model, options); });
      break;
    } catch (const BrokenAssumption& broken) {
      wrong_guesses_ = wrong_guesses_with(broken);
    }
  }
}

GuessNumbers Engine::wrong_guesses_with(const BrokenAssumption& broken) const {
  GuessNumbers wrong = wrong_guesses_;
  if (!wrong.insert(broken.guess).second || wrong.size() > kMostWrongGuesses) throw BrokenAssumption(broken);
  return wrong;
}

void Engine::compile(const onnx::Model& model, const DecoderOptions& options) {
  DecoderGraph decoder = import_decoder(model, options, backend_->target(), wrong_guesses_);
  Graph& graph = decoder.graph;
  auto number_of = [&](NodeId input) -> size_t {
    return std::ranges::find(graph.inputs(), input) - graph.inputs().begin();
  };
  places_input_ = number_of(decoder.places);
  settings_input_ = number_of(decoder.settings);
  penalised_input_ = number_of(decoder.penalised);
  if (decoder.places != kAbsent) kinds_of_place_ = *graph.dims(decoder.places)[0].known();
  std::vector<std::string> context_names;
  context_inputs_.clear();
  for (const NodeId id : decoder.context) {
    context_inputs_.push_back(number_of(id));
    context_names.push_back(graph[id].as<Input>()->name);
  }
  try {
    values_ = nullptr;
    if (const NodeId node = shaped_by_position(graph); node == kAbsent) {
      if (!is_shaped_by_data(graph)) values_ = std::make_unique<PositionValues>(decoder);
    } else {
      const std::string complaint = text(
          "{} has sizes that change with each token, so every step is planned anew and may copy the cache",
          graph.describe(graph[node].origin));
      if (options.strict) fail(ErrorKind::Unsupported, "strict: {}", complaint);
      if (options.warn && wrong_guesses_.empty()) options.warn(complaint);
    }
    shares_runs_ = values_ && !decoder.mixes_tokens;
    choose_storage(graph, backend_->target());
    program_ = std::make_unique<Program>(std::move(graph), backend_, options);
    if (!context_names.empty()) context_.emplace(model, context_names, backend_, options);
  } catch (const Error& error) {
    throw error.within(model.label);
  }
  state_ = std::make_unique<State>(*program_, decoder, options.batch);
  find_max_length(options.max_length);
  if (context_) return;

  // A few steps' sizes show which of the graph's guesses are wrong.
  const Graph& placed = program_->graph();
  for (const auto [count, length] : {std::pair{1, 3}, {2, 2}, {2, 5}}) {
    if (length > max_length_) continue;
    std::vector<Condition> early;
    std::ranges::copy_if(placed.conditions(), std::back_inserter(early), [](const Condition& condition) {
      return !reads_a_tensor(condition.a) && !reads_a_tensor(condition.b);
    });
    const HostValues checked(placed, {}, shapes_for(count, length), {}, early);
  }
}

// Inputs that have only their sizes, for a step of `count` tokens that ends at `length`.
std::vector<Tensor> Engine::shapes_for(int64_t count, int64_t length) const {
  const Graph& graph = program_->graph();
  DimEvaluator sizes([&](const Symbol& symbol) -> int64_t {
    if (symbol.kind == Symbol::Kind::CountOfInput) return length - count;
    if (symbol.node == graph.inputs()[kTokensInput]) return symbol.index == 1 ? count : 1;
    const auto* input = graph[symbol.node].as<Input>();
    return input != nullptr && input->name == "cache" ? length : 1;
  });
  std::vector<Tensor> inputs;
  for (const NodeId id : graph.inputs())
    inputs.emplace_back(graph.dtype(id), sizes(graph.dims(id)), static_cast<const void*>(nullptr), nullptr);
  inputs[kPositionInput] = Tensor::of_integers(DType::I64, {1}, std::array{length - count});
  for (size_t i = 0; i < context_tensors_.size(); ++i) inputs[context_inputs_[i]] = context_tensors_[i];
  return inputs;
}

// A model's positions end where looking one up fails.
void Engine::find_max_length(std::optional<int64_t> wanted) {
  max_length_ = wanted.value_or(kUsualLength);
  auto fits = [&](int64_t length) {
    try {
      values_->whole(shapes_for(1, length), 1, length - 1);
      return true;
    } catch (const BrokenAssumption&) {
      throw;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidArgument) throw;
      return false;
    }
  };
  if (!values_ || fits(max_length_) || !fits(1)) return;
  const int64_t positions =
      *std::ranges::partition_point(std::views::iota(int64_t{1}, max_length_ + 1), fits) - 1;
  if (wanted)
    fail(ErrorKind::InvalidArgument, "max_length is {}, but the model has only {} positions", *wanted,
         positions);
  max_length_ = positions;
}

void Engine::set_context(const Feeds& given) {
  if (!context_) fail(ErrorKind::InvalidArgument, "the model has no encoder, and so takes no context");
  context_tensors_ = context_->complete(given);
}

bool Engine::is_causal() {
  const int64_t count = std::min(kHostChunk, max_length_);
  if (!is_causal_) is_causal_ = values_ && values_->is_causal(shapes_for(count, count), count);
  return *is_causal_;
}

bool Engine::is_prefix_stable(int64_t part, int64_t count, int64_t position) {
  return is_causal() && values_->is_prefix_stable(shapes_for(count, position + count), part, count, position);
}

int64_t Engine::chunk_for(int64_t count) {
  const int64_t chunk = backend_->accelerator() != nullptr && !state_->slides() ? kDeviceChunk : kHostChunk;
  // An encoder-decoder's branch with a past may have been exported for one token, without a mask.
  if (context_ && count > 1 && !is_causal()) return 1;
  return count <= chunk || !is_causal() ? count : chunk;
}

void Engine::set_tokens(std::span<const Turn> turns, int64_t first, int64_t count,
                        std::vector<Tensor>& inputs) const {
  const auto sequences = std::ssize(turns);
  const Feed& sample =
      *std::ranges::find_if(turns, [](const Turn& turn) { return turn.feed != nullptr; })->feed;
  Shape shape = {sequences, count};
  if (sample.tokens.empty()) shape.push_back(sample.embeddings.shape()[1]);
  Tensor& tokens = inputs[kTokensInput] = Tensor(token_type().dtype, shape);
  std::fill_n(tokens.mutable_data(), tokens.byte_size(), std::byte{});
  Shape places(kinds_of_place_ * sequences * count);
  for (int64_t i = 0; i < sequences * count; ++i) {
    const Feed* feed = turns[i / count].feed;
    if (feed == nullptr) continue;
    const int64_t token = first + i % count, bytes = tokens.byte_size() / (sequences * count);
    if (feed->tokens.empty()) {
      std::copy_n(feed->embeddings.data() + token * bytes, bytes, tokens.mutable_data() + i * bytes);
    } else {
      tokens.set_integer(i, feed->tokens[token]);
    }
    for (int64_t kind = 0; kind < kinds_of_place_; ++kind)
      places[kind * sequences * count + i] = feed->places.integer(token * kinds_of_place_ + kind);
  }
  const Graph& graph = program_->graph();
  if (kinds_of_place_ > 0)
    inputs[places_input_] = Tensor::of_integers(graph.dtype(graph.inputs()[places_input_]),
                                                {kinds_of_place_, sequences, count}, places);
}

void Engine::set_draws(std::span<const Turn> turns, std::vector<Tensor>& inputs) const {
  int64_t rows = 0, words = 0;
  for (const Turn& turn : turns) {
    if (turn.draw == nullptr) continue;
    rows = std::ssize(turns);
    words = std::max<int64_t>(words, std::ssize(turn.draw->penalised));
  }
  Tensor settings(DType::F32, {rows, kSampleFields}), penalised(DType::U32, {rows, words});
  std::fill_n(penalised.mutable_data<uint32_t>(), penalised.size(), 0);
  for (int64_t row = 0; row < rows; ++row) {
    const Draw draw = turns[row].draw != nullptr ? *turns[row].draw : Draw();
    std::ranges::copy(draw.settings, settings.mutable_data<float>() + row * kSampleFields);
    std::ranges::copy(draw.penalised, penalised.mutable_data<uint32_t>() + row * words);
  }
  inputs[settings_input_] = settings;
  inputs[penalised_input_] = penalised;
}

Tensor Engine::run(int64_t first_slot, std::span<const Turn> turns, std::vector<ProfiledLaunch>* profile) {
  if (context_ && context_tensors_.empty())
    fail(ErrorKind::InvalidArgument,
         "an encoder-decoder needs the encoder's outputs first; give them to set_context");
  const Slots slots{first_slot, std::ssize(turns)};
  std::vector<int64_t> positions;
  std::vector<bool> is_active;
  for (const Turn& turn : turns) {
    positions.push_back(turn.position);
    is_active.push_back(turn.feed != nullptr);
  }
  const int64_t total = turns[0].feed->size(), chunk = chunk_for(total), vocabulary = vocabulary_size();
  const bool draws = turns[0].draw != nullptr;
  Tensor result = draws ? Tensor(DType::I32, {slots.count})
                        : Tensor(DType::F32, {slots.count, all_logits_ ? total : 1, vocabulary});
  const PositionValues::Whole whole =
      chunk < total && is_causal()
          ? values_->whole(shapes_for(total, positions[0] + total), total, positions[0])
          : PositionValues::Whole();

  std::vector<Tensor> inputs(program_->graph().inputs().size()), destinations;
  for (size_t i = 0; i < context_tensors_.size(); ++i) inputs[context_inputs_[i]] = context_tensors_[i];
  for (int64_t done = 0; done < total; done += chunk) {
    const int64_t count = std::min(chunk, total - done);
    const bool is_last = done + count == total;
    state_->make_room(slots, positions, done == 0 ? total : count);
    state_->bind(slots, inputs, destinations);
    set_tokens(turns, done, count, inputs);
    set_draws(is_last ? turns : turns.first(0), inputs);
    // The recorded commands do not depend on the position, so all steps pass for the first.
    inputs[kPositionInput] = Tensor::of_integers(DType::I64, {1}, std::array{values_ ? 0 : positions[0]});
    if (values_) values_->fill(inputs, positions, whole, done);
    const Shape logits = {slots.count, all_logits_ ? count : 1, vocabulary};
    destinations[kLogitsOutput] =
        draws || !(is_last || all_logits_)
            ? allocate_tensor(backend_->accelerator(), DType::F32, logits)
            : Tensor(DType::F32, logits, result.data<float>() + (all_logits_ ? done * vocabulary : 0),
                     nullptr);
    destinations[kChoiceOutput] = draws && is_last ? result : Tensor();
    program_->run(inputs, {destinations, profile});
    state_->commit(slots, is_active);
    positions[0] += count;
  }
  return result;
}

}  // namespace nybble
