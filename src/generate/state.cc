#include "generate/state.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "device/tensors.h"

namespace nybble {
namespace {

int64_t slot_bytes(const Tensor& tensor) { return tensor.byte_size() / tensor.shape()[0]; }
Address slot_address(const Tensor& tensor, int64_t slot) {
  return address_of(tensor) + slot * slot_bytes(tensor);
}

Tensor slots_at(const Address& address, const Tensor& like, int64_t count) {
  Shape shape = like.shape();
  shape[0] = count;
  return tensor_at(address, like.dtype(), shape);
}

int64_t kept_from(int64_t position, int64_t window) {
  return window == 0 ? 0 : *first_kept_row(position, window).known();
}

}  // namespace

State::State(const Program& program, const DecoderGraph& decoder, int64_t batch)
    : device_(program.backend().accelerator()),
      queue_(device_ != nullptr ? device_->make_queue() : std::make_unique<Queue>()),
      batch_(batch),
      positions_(batch) {
  const Graph& graph = program.graph();
  auto number_of = [&](NodeId input) -> size_t {
    return std::ranges::find(graph.inputs(), input) - graph.inputs().begin();
  };
  auto allocate = [&](NodeId input, const Device* place) {
    Shape shape;
    for (const Dim& size : graph.dims(input)) shape.push_back(size.known().value_or(0));
    shape[0] = batch;
    return allocate_tensor(place, graph.dtype(input), shape);
  };
  for (const auto& [input, window] : decoder.caches) {
    const std::vector<NodeId>& users = graph[input].users;
    const bool is_on_host = !users.empty() && program.backend().refusal(graph, users[0]);
    caches_.push_back({number_of(input), window, allocate(input, is_on_host ? nullptr : device_)});
  }
  for (const auto& [input, name] : decoder.states)
    states_.push_back({number_of(input), allocate(input, device_), allocate(input, device_)});
}

int64_t State::bytes() const {
  int64_t total = 0;
  for (const Rows& cache : caches_) total += cache.tensor.byte_size();
  for (const Recurrent& state : states_) total += state.present.byte_size();
  return total;
}

bool State::slides() const {
  return std::ranges::any_of(caches_, [](const Rows& cache) { return cache.window > 0; });
}

bool State::can_resume(int64_t slot, int64_t position) const {
  return states_.empty() && std::ranges::all_of(caches_, [&](const Rows& cache) {
           return kept_from(positions_[slot], cache.window) <= kept_from(position, cache.window);
         });
}

void State::make_room(Slots slots, std::span<const int64_t> positions, int64_t count) {
  if (const int64_t length = std::ranges::max(positions) + count; length > capacity_) grow(length);
  for (int64_t i = 0; i < slots.count; ++i) {
    if (positions[i] == 0) {
      for (const Recurrent& state : states_) {
        std::vector<std::byte> zeros(slot_bytes(state.present));
        queue_->copy(slot_address(state.present, slots.first + i), {zeros.data()}, std::ssize(zeros));
      }
    }
    slide(slots.first + i, positions[i]);
  }
  queue_->finish();
}

// Whole multiples of kSlide rows keep every slot aligned. Each cache is replaced by itself, so a failure
// part-way leaves them all whole.
void State::grow(int64_t length) {
  const int64_t capacity = round_up(std::max(length, capacity_ + capacity_ / 2), kSlide);
  for (Rows& cache : caches_) {
    Shape shape = cache.tensor.shape();
    const int64_t old_rows = std::exchange(shape[kLengthAxis], capacity);
    if (cache.window > 0) continue;
    const Tensor grown = allocate_tensor(device_of(cache.tensor), cache.tensor.dtype(), shape);
    const int64_t row_bytes = shape[3] * size_of(grown.dtype());
    for (int64_t matrix = 0; matrix < shape[0] * shape[1] && capacity_ > 0; ++matrix) {
      queue_->copy(address_of(grown) + matrix * capacity * row_bytes,
                   address_of(cache.tensor) + matrix * old_rows * row_bytes, capacity_ * row_bytes);
    }
    queue_->finish();
    cache.tensor = grown;
  }
  capacity_ = capacity;
}

// Moving the whole slot moves each head's rows. What arrives from the next head lies past the end.
void State::slide(int64_t slot, int64_t position) {
  for (const Rows& cache : caches_) {
    const int64_t dropped = kept_from(position, cache.window) - kept_from(positions_[slot], cache.window);
    if (dropped <= 0) continue;
    const int64_t skipped = dropped * cache.tensor.shape()[3] * size_of(cache.tensor.dtype());
    const Address start = slot_address(cache.tensor, slot);
    const Tensor rest = tensor_at(start + skipped, DType::U8, {slot_bytes(cache.tensor) - skipped});
    const Tensor aside = copied_to(device_of(cache.tensor), rest, *queue_);
    queue_->copy(start, address_of(aside), aside.byte_size());
    queue_->finish();
  }
  positions_[slot] = position;
}

void State::bind(Slots slots, std::vector<Tensor>& inputs, std::vector<Tensor>& destinations) {
  for (const Rows& cache : caches_)
    inputs[cache.input] = slots_at(slot_address(cache.tensor, slots.first), cache.tensor, slots.count);
  destinations.resize(kFirstStateOutput);
  for (Recurrent& state : states_) {
    Address start = slot_address(state.present, slots.first);
    if (start.offset % Device::kAlignment != 0) {
      state.gathered = copied_to(device_, slots_at(start, state.present, slots.count), *queue_);
      start = address_of(state.gathered);
    }
    inputs[state.input] = slots_at(start, state.present, slots.count);
    destinations.push_back(slots_at(address_of(state.next), state.next, slots.count));
  }
  queue_->finish();
}

void State::commit(Slots slots, const std::vector<bool>& is_active) {
  const bool is_whole = std::ranges::count(is_active, true) == batch_;
  for (Recurrent& state : states_) {
    if (is_whole) std::swap(state.present, state.next);
    for (int64_t i = 0; i < slots.count && !is_whole; ++i) {
      if (is_active[i])
        queue_->copy(slot_address(state.present, slots.first + i), slot_address(state.next, i),
                     slot_bytes(state.next));
    }
  }
  queue_->finish();
}

}  // namespace nybble
