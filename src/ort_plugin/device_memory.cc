#include "ort_plugin/device_memory.h"

#include <algorithm>

#include "base/error.h"

namespace nybble::ort_plugin {
namespace {

Tensor view_of(const Tensor& tensor, int64_t offset, DType dtype, const Shape& shape) {
  if (tensor.buffer()) return {dtype, shape, tensor.buffer(), tensor.offset() + offset};
  return {dtype, shape, tensor.data() + offset, std::make_shared<const Tensor>(tensor)};
}

Tensor bytes_of(const Tensor& tensor, uintptr_t from, uintptr_t to) {
  return view_of(tensor, static_cast<int64_t>(from), DType::U8, {static_cast<int64_t>(to - from)});
}

bool is_aligned(const Tensor& tensor) {
  return tensor.offset() % Device::kAlignment == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data()) % sizeof(int64_t) == 0;
}

}  // namespace

void* DeviceMemory::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes == 0 || bytes > (UINTPTR_MAX - next_address_) / 1024) return nullptr;
  const uintptr_t start = next_address_;
  next_address_ += (bytes / Device::kAlignment + 1) * Device::kAlignment;
  allocations_[start] = start + bytes;
  return reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
}

void DeviceMemory::free(void* address) {
  const std::scoped_lock lock(mutex_);
  if (const auto allocation = allocations_.extract(reinterpret_cast<uintptr_t>(address)))
    pieces_.erase(pieces_.lower_bound(allocation.key()), pieces_.lower_bound(allocation.mapped()));
}

void DeviceMemory::require_allocated(uintptr_t start, int64_t bytes) const {
  const auto after = allocations_.upper_bound(start);
  if (after == allocations_.begin() || start + bytes > std::prev(after)->second)
    fail(ErrorKind::InvalidArgument, "a tensor of {} bytes is not within GPU memory that nybble allocated",
         bytes);
}

// The first piece that can reach `start` or lie beyond it.
DeviceMemory::Pieces::iterator DeviceMemory::first_near(uintptr_t start) {
  const auto after = pieces_.upper_bound(start);
  return after == pieces_.begin() ? after : std::prev(after);
}

// Keeps what sticks out on either side.
void DeviceMemory::erase(uintptr_t start, uintptr_t end) {
  auto piece = first_near(start);
  while (piece != pieces_.end() && piece->first < end) {
    const uintptr_t first = piece->first;
    const Tensor old = piece->second.bytes;
    const uintptr_t size = old.size();
    piece = first + size > start ? pieces_.erase(piece) : std::next(piece);
    if (first < start && first + size > start) pieces_[first] = {bytes_of(old, 0, start - first)};
    if (first + size > end) pieces_[end] = {bytes_of(old, end - first, size)};
  }
}

void DeviceMemory::write(void* address, const Tensor& tensor, Flag fetched) {
  if (tensor.size() == 0) return;
  const auto start = reinterpret_cast<uintptr_t>(address);
  const std::scoped_lock lock(mutex_);
  require_allocated(start, tensor.byte_size());
  erase(start, start + tensor.byte_size());
  pieces_[start] = {bytes_of(tensor, 0, tensor.byte_size()), std::move(fetched)};
}

std::optional<DeviceMemory::Piece> DeviceMemory::find_whole(uintptr_t start, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  require_allocated(start, bytes);
  const auto found = pieces_.find(start);
  if (found == pieces_.end() || found->second.bytes.size() < bytes || !is_aligned(found->second.bytes))
    return {};
  ++found->second.reads;
  return found->second;
}

// A copy on the host. A range that was not written as one is rare enough to go that way.
Tensor DeviceMemory::assemble(uintptr_t start, int64_t bytes) {
  Tensor whole(DType::U8, {bytes});
  std::fill_n(whole.mutable_data(), bytes, std::byte{0});
  const std::scoped_lock lock(mutex_);
  for (auto next = first_near(start); next != pieces_.end() && next->first < start + bytes; ++next) {
    const auto& [first, piece] = *next;
    const uintptr_t from = std::max(first, start);
    const uintptr_t to = std::min<uintptr_t>(first + piece.bytes.size(), start + bytes);
    if (from >= to) continue;
    const Tensor part = on_host(bytes_of(piece.bytes, from - first, to - first));
    std::copy_n(part.data(), part.size(), whole.mutable_data() + (from - start));
  }
  return whole;
}

Tensor DeviceMemory::read(const void* address, DType dtype, const Shape& shape, const Device* device) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const int64_t bytes = element_count(shape) * size_of(dtype);
  if (bytes == 0) return {dtype, shape};
  const std::optional<Piece> piece = find_whole(start, bytes);
  if (!piece) return view_of(assemble(start, bytes), 0, dtype, shape);
  if (device == nullptr && piece->fetched) *piece->fetched = true;
  Tensor tensor = view_of(piece->bytes, 0, dtype, shape);
  if (device == nullptr) return on_host(tensor);
  if (device_of(tensor) == device || (!tensor.buffer() && piece->reads == 1)) return tensor;
  // Nothing may write to what a run is reading, so the piece cannot change meanwhile.
  Tensor moved = moved_to(device, tensor);
  write(const_cast<void*>(address), moved, piece->fetched);
  return moved;
}

void DeviceMemory::copy(void* to, const void* from, int64_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(from);
  const std::optional<Piece> piece = find_whole(start, bytes);
  write(to, piece && piece->bytes.buffer() ? bytes_of(piece->bytes, 0, bytes) : assemble(start, bytes));
}

void DeviceMemory::detach(void* address, const void* source) {
  const std::scoped_lock lock(mutex_);
  const auto piece = pieces_.find(reinterpret_cast<uintptr_t>(address));
  if (piece != pieces_.end() && piece->second.bytes.data() == source)
    piece->second.bytes = piece->second.bytes.clone();
}

DeviceMemory& device_memory() {
  static DeviceMemory& memory = *new DeviceMemory;  // At exit the driver may already be gone.
  return memory;
}

}  // namespace nybble::ort_plugin
