#include "generate/decoder.h"

#include <algorithm>
#include <utility>

#include "backends/registry.h"
#include "base/fork.h"
#include "device/tensors.h"
#include "generate/engine.h"
#include "runtime/automatic.h"

namespace nybble {
namespace {

Tensor converted(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype) return values.clone();
  Tensor result(dtype, values.shape());
  for (int64_t i = 0; i < values.size(); ++i) result.set_real(i, values.real(i));
  return result;
}

Tensor row_of(const Tensor& rows, int64_t row) {
  const Shape shape(rows.shape().begin() + 1, rows.shape().end());
  return {rows.dtype(), shape, rows.data() + row * element_count(shape) * size_of(rows.dtype()),
          std::make_shared<Tensor>(rows)};
}

}  // namespace

Decoder::Decoder(const onnx::Model& model, const DecoderOptions& options) : model_(model), options_(options) {
  load_on_backend(model_, options, [&](std::shared_ptr<Backend> backend) { load(std::move(backend)); });
}

Decoder::Decoder(onnx::Model model, std::shared_ptr<Backend> backend, DecoderOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  load(std::move(backend));
}

void Decoder::load(std::shared_ptr<Backend> backend) {
  engine_ = std::make_unique<Engine>(model_, std::move(backend), options_);
  max_length_ = engine_->max_length();
  vocabulary_size_ = engine_->vocabulary_size();
  sequences_.resize(options_.batch);
  options_.warn = {};  // All has been said.
}

// What the parent made on the device can be neither used nor freed, so it is left where it is.
Decoder::~Decoder() {
  if (is_inherited(engine_->program().backend())) abandon(std::move(engine_));
}

void Decoder::reopen_inherited_device() {
  const Backend& backend = engine_->program().backend();
  if (!is_inherited(backend)) return;
  abandon(replace_engine(reopen_backend(backend, options_), {}));
}

std::unique_ptr<Engine> Decoder::replace_engine(std::shared_ptr<Backend> backend,
                                                GuessNumbers wrong_guesses) {
  auto engine = std::make_unique<Engine>(model_, std::move(backend), options_, std::move(wrong_guesses));
  if (!context_.empty()) engine->set_context(context_);
  std::swap(engine, engine_);
  for (int64_t sequence = 0; sequence < batch(); ++sequence) undo_steps(sequence, 0);
  return engine;
}

const Program& Decoder::program() const {
  const std::scoped_lock lock(mutex_);
  return engine_->program();
}

int64_t Decoder::state_bytes() const {
  const std::scoped_lock lock(mutex_);
  return engine_->state().bytes();
}

void Decoder::check_sequence(int64_t sequence) const {
  if (sequence < 0 || sequence >= batch())
    fail(ErrorKind::InvalidArgument, "there is no sequence {} in a batch of {}", sequence, batch());
}

int64_t Decoder::length(int64_t sequence) const {
  check_sequence(sequence);
  const std::scoped_lock lock(mutex_);
  return sequences_[sequence].length;
}

std::vector<int64_t> Decoder::tokens(int64_t sequence) const {
  check_sequence(sequence);
  const std::scoped_lock lock(mutex_);
  std::vector<int64_t> all;
  for (const Feed& feed : sequences_[sequence].steps)
    all.insert(all.end(), feed.tokens.begin(), feed.tokens.end());
  return all;
}

void Decoder::set_context(const Feeds& given) {
  const std::scoped_lock lock(mutex_);
  reopen_inherited_device();
  Feeds own;
  for (const auto& [name, tensor] : given) own[name] = on_host(tensor).clone();
  engine_->set_context(own);
  context_ = std::move(own);
  sequences_[0] = {};
}

Feed Decoder::checked(int64_t sequence, Feed feed) const {
  check_sequence(sequence);
  const Sequence& before = sequences_[sequence];
  const TensorType& type = engine_->token_type();
  const int64_t count = feed.size(), kinds = engine_->kinds_of_place();
  if (count == 0) fail(ErrorKind::InvalidArgument, "a step needs at least one token");
  if (count > max_length_ - before.length) {
    fail(ErrorKind::InvalidArgument,
         "{} more token{} would take the sequence from {} past its max_length of {}", count,
         count == 1 ? "" : "s", before.length, max_length_);
  }
  for (const int64_t token : feed.tokens) {
    if (token < 0 || token > INT32_MAX) fail(ErrorKind::InvalidArgument, "{} is not a token id", token);
  }
  if (type.rank() == 2 && !feed.embeddings.shape().empty())
    fail(ErrorKind::InvalidArgument, "the model takes token ids, not embeddings");
  if (type.rank() == 3) {
    const Shape& shape = feed.embeddings.shape();
    if (!feed.tokens.empty() || shape.size() != 2 || shape[1] != type.dims[2].known().value_or(shape[1]) ||
        !is_float(feed.embeddings.dtype()))
      fail(ErrorKind::InvalidArgument, "the model takes embeddings, as floats [tokens,{}]",
           type.dims[2].to_string());
    feed.embeddings = converted(feed.embeddings, type.dtype);
  }
  if (!feed.places.shape().empty()) {
    if (kinds == 0) fail(ErrorKind::InvalidArgument, "the model takes no position_ids of several kinds");
    if (feed.places.shape() != Shape{count, kinds})
      fail(ErrorKind::InvalidArgument, "the model needs {} kinds of position for each of the {} tokens",
           kinds, count);
    feed.places = converted(feed.places, DType::I64);
  } else if (kinds > 0) {
    const int64_t first =
        before.steps.empty() ? 0 : std::ranges::max(before.steps.back().places.integers()) + 1;
    feed.places = Tensor(DType::I64, {count, kinds});
    for (int64_t i = 0; i < count * kinds; ++i) feed.places.set_integer(i, first + i / kinds);
  }
  return feed;
}

void Decoder::append(int64_t sequence, Feed feed) {
  const std::scoped_lock lock(mutex_);
  feed = checked(sequence, std::move(feed));
  // Nobody would be there to take back a token that a later run refuses.
  for (const int64_t token : feed.tokens) {
    if (token >= vocabulary_size_)
      fail(ErrorKind::InvalidArgument, "{} is not a token id of a vocabulary of {}", token, vocabulary_size_);
  }
  sequences_[sequence].length += feed.size();
  sequences_[sequence].steps.push_back(std::move(feed));
}

// Makes the state hold at most the first `kept` steps.
void Decoder::undo_steps(int64_t sequence, size_t kept) {
  Sequence& own = sequences_[sequence];
  if (own.steps_done <= kept) return;
  for (; own.steps_done > kept; --own.steps_done) own.tokens_done -= own.steps[own.steps_done - 1].size();
  if (!engine_->state().can_resume(sequence, own.tokens_done)) own.steps_done = own.tokens_done = 0;
}

// Runs all but the last step, and those in one where that gives the same.
void Decoder::catch_up(int64_t sequence, std::vector<ProfiledLaunch>* profile) {
  Sequence& own = sequences_[sequence];
  undo_steps(sequence, own.steps.size() - 1);
  const int64_t backlog = own.length - own.steps.back().size() - own.tokens_done;
  const bool joins = own.steps_done + 2 < own.steps.size() && engine_->token_type().rank() == 2 &&
                     engine_->kinds_of_place() == 0 &&
                     engine_->is_prefix_stable(own.steps[own.steps_done].size(), backlog, own.tokens_done);
  while (own.steps_done + 1 < own.steps.size()) {
    Feed feed = own.steps[own.steps_done];
    size_t end = own.steps_done + 1;
    for (; joins && end + 1 < own.steps.size(); ++end)
      feed.tokens.insert(feed.tokens.end(), own.steps[end].tokens.begin(), own.steps[end].tokens.end());
    const Draw any;  // Spares the logits their way to the host.
    engine_->run(sequence, std::array{Turn{own.tokens_done, &feed, &any}}, profile);
    own.steps_done = end;
    own.tokens_done += feed.size();
  }
}

std::map<int64_t, Tensor> Decoder::finish(const std::map<int64_t, const Draw*>& wanted,
                                          std::vector<ProfiledLaunch>* profile) {
  for (;;) {
    try {
      return run_last_steps(wanted, profile);
    } catch (const BrokenAssumption& broken) {
      replace_engine(engine_->backend(), engine_->wrong_guesses_with(broken));
    }
  }
}

std::map<int64_t, Tensor> Decoder::run_last_steps(const std::map<int64_t, const Draw*>& wanted,
                                                  std::vector<ProfiledLaunch>* profile) try {
  reopen_inherited_device();
  for (const auto& [sequence, draw] : wanted) catch_up(sequence, profile);
  std::map<int64_t, Tensor> results;
  for (const auto& [first, draw] : wanted) {
    if (results.contains(first)) continue;
    const int64_t count = sequences_[first].steps.back().size();
    const int64_t end = engine_->shares_runs() && engine_->takes_one_run(count) ? batch() : first + 1;
    // A slot between two others rides along, which costs little while the weights are the cost.
    std::vector<Turn> turns;
    for (int64_t slot = first; slot < end; ++slot) {
      const Sequence& own = sequences_[slot];
      const bool takes_part =
          wanted.contains(slot) && !results.contains(slot) && own.steps.back().size() == count;
      if (!takes_part && (count > 1 || own.tokens_done == max_length_)) break;
      turns.push_back({own.tokens_done, takes_part ? &own.steps.back() : nullptr,
                       takes_part ? wanted.at(slot) : nullptr});
    }
    while (turns.back().feed == nullptr) turns.pop_back();
    const Tensor rows = engine_->run(first, turns, profile);
    for (int64_t i = 0; i < std::ssize(turns); ++i) {
      if (turns[i].feed == nullptr) continue;
      results[first + i] = row_of(rows, i);
      ++sequences_[first + i].steps_done;
      sequences_[first + i].tokens_done += count;
    }
  }
  return results;
} catch (...) {
  // A step of several runs may have got part of the way.
  for (const auto& [sequence, draw] : wanted) {
    Sequence& own = sequences_[sequence];
    if (!engine_->state().can_resume(sequence, own.tokens_done)) own.steps_done = own.tokens_done = 0;
  }
  throw;
}

std::map<int64_t, Tensor> Decoder::step(const std::map<int64_t, Feed>& feeds,
                                        std::vector<ProfiledLaunch>* profile) {
  const std::scoped_lock lock(mutex_);
  std::map<int64_t, Feed> ready;
  for (const auto& [sequence, feed] : feeds) ready[sequence] = checked(sequence, feed);
  std::map<int64_t, const Draw*> wanted;
  for (auto& [sequence, feed] : ready) {
    wanted[sequence] = nullptr;
    sequences_[sequence].length += feed.size();
    sequences_[sequence].steps.push_back(std::move(feed));
  }
  try {
    return finish(wanted, profile);
  } catch (...) {
    for (const auto& [sequence, draw] : wanted) {
      Sequence& own = sequences_[sequence];
      undo_steps(sequence, own.steps.size() - 1);
      own.length -= own.steps.back().size();
      own.steps.pop_back();
    }
    throw;
  }
}

std::map<int64_t, int64_t> Decoder::choose(const std::map<int64_t, Draw>& draws) {
  const std::scoped_lock lock(mutex_);
  std::map<int64_t, const Draw*> wanted;
  for (const auto& [sequence, draw] : draws) {
    check_sequence(sequence);
    if (sequences_[sequence].steps.empty())
      fail(ErrorKind::InvalidArgument, "generating needs at least one token to start from");
    wanted[sequence] = &draw;
  }
  std::map<int64_t, int64_t> chosen;
  for (const auto& [sequence, token] : finish(wanted, nullptr)) {
    chosen[sequence] = token.integer(0);
    if (chosen[sequence] < 0)
      fail(ErrorKind::InvalidArgument,
           "no token can be chosen, since the model's logits are NaN or infinite");
  }
  return chosen;
}

void Decoder::rewind(int64_t length, int64_t sequence) {
  check_sequence(sequence);
  const std::scoped_lock lock(mutex_);
  Sequence& own = sequences_[sequence];
  if (length < 0 || length > own.length)
    fail(ErrorKind::InvalidArgument, "cannot rewind to {} tokens; the sequence has {}", length, own.length);
  while (own.length > length) {
    const int64_t start = own.length - own.steps.back().size(), kept = std::max<int64_t>(length - start, 0);
    // The first tokens of a step stand by themselves only if they never saw the later ones.
    const bool stays_done = kept > 0 && own.steps_done == own.steps.size() && engine_->is_causal() &&
                            engine_->state().can_resume(sequence, length);
    if (stays_done) {
      own.tokens_done = length;
    } else {
      undo_steps(sequence, own.steps.size() - 1);
    }
    own.length = start + kept;
    own.steps.back() = own.steps.back().part(0, kept);
    if (kept == 0) own.steps.pop_back();
  }
}

}  // namespace nybble
