#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace emulation {
namespace {

constexpr size_t kWarpSize = 32;
constexpr size_t kStackBytes = 32 << 10;
constexpr size_t kSharedBytes = 48 << 10;
constexpr size_t kSharedGap = 256;  // After each variable. It stays NaN.

void require(bool holds, const char* complaint) {
  if (holds) return;
  std::fprintf(stderr, "CUDA emulation: %s\n", complaint);
  std::abort();
}

struct Fiber;

struct Barrier {
  size_t arrived = 0;
  size_t completed = 0;
  std::vector<Fiber*> waiting;
};

struct Warp {
  Barrier barrier;
  float values[2][kWarpSize];  // In turn, so that one barrier a shuffle is enough.
};

struct Block {
  Barrier barrier;
  Warp warps[kWarpSize];
  size_t running = 0;
  alignas(16) char shared[2 * kSharedBytes];
};

// swapcontext makes two system calls, so ucontext only starts a fiber, and the compiler's jumps do the rest.
struct Context {
  void* registers[5];
};

struct Fiber {
  Context context;
  Place place;
  Block* block = nullptr;
  size_t cluster_arrivals = 0;
  size_t cluster_waits = 0;
};

struct Variable {
  const std::type_info* type;
  size_t offset;
};

struct Machine {
  std::mutex mutex;
  std::deque<Fiber> fibers;  // They last, and run one kernel's thread after another.
  std::deque<Block> blocks;
  Context scheduler;
  std::deque<Fiber*> ready;
  size_t pauses = 0;  // Since a thread last did anything else.
  std::mt19937 random;

  Grid grid;
  Order order = Order::Ascending;
  const std::function<void()>* kernel = nullptr;
  std::vector<Variable> variables;
  size_t shared_bytes = 0;
  Barrier cluster;
};

Machine& machine = *new Machine;
Fiber* current = nullptr;
Place current_place;

[[gnu::noinline]] void jump_to(Context& context) { __builtin_longjmp(context.registers, 1); }

[[gnu::noinline]] void switch_between(Context& from, Context& to) {
  if (__builtin_setjmp(from.registers) == 0) jump_to(to);
}

void yield() { switch_between(current->context, machine.scheduler); }

void fiber_main() {
  for (;;) {
    yield();
    (*machine.kernel)();
    require(current->cluster_waits == current->cluster_arrivals, "a thread ended inside a cluster barrier");
    --current->block->running;
  }
}

[[gnu::noinline]] void add_fiber() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(stack != MAP_FAILED, "no memory for a stack");
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start, fiber_main, 0);
  current = &machine.fibers.emplace_back();
  if (__builtin_setjmp(machine.scheduler.registers) == 0) setcontext(&start);
}

// The last will be taken first.
template <class Iterator, class Key>
void arrange(Iterator first, Iterator last, Key key) {
  if (machine.order == Order::Shuffled) return std::shuffle(first, last, machine.random);
  auto is_before = [&](const auto& a, const auto& b) { return key(a) < key(b); };
  if (std::is_sorted(std::reverse_iterator(last), std::reverse_iterator(first), is_before)) {
    std::reverse(first, last);
  } else {
    std::sort(first, last, is_before);
  }
  if (machine.order == Order::Ascending) std::reverse(first, last);
}

void release(std::vector<Fiber*>& fibers) {
  arrange(fibers.begin(), fibers.end(),
          [](const Fiber* fiber) { return std::pair(fiber->place.block.x, fiber->place.thread.x); });
  machine.ready.insert(machine.ready.end(), fibers.begin(), fibers.end());
  fibers.clear();
}

void arrive(Barrier& barrier, size_t expected) {
  machine.pauses = 0;
  if (++barrier.arrived < expected) return;
  barrier.arrived = 0;
  ++barrier.completed;
  release(barrier.waiting);
}

void arrive_and_wait(Barrier& barrier, size_t expected) {
  barrier.waiting.push_back(current);
  arrive(barrier, expected);
  yield();
}

void run_cluster(unsigned first_block) {
  const Grid& grid = machine.grid;
  machine.cluster = {};
  std::vector<Fiber*> all;
  for (unsigned rank = 0; rank < grid.cluster; ++rank) {
    Block& block = machine.blocks[rank];
    block.running = grid.threads;
    std::memset(block.shared, 0xFF, machine.shared_bytes);
    for (unsigned thread = 0; thread < grid.threads; ++thread) {
      Fiber& fiber = machine.fibers[all.size()];
      fiber = {fiber.context, {{thread}, {first_block + rank}, {grid.threads}, {grid.blocks}}, &block};
      all.push_back(&fiber);
    }
  }
  release(all);
  while (!machine.ready.empty()) {
    current = machine.ready.back();
    machine.ready.pop_back();
    current_place = current->place;
    switch_between(machine.scheduler, current->context);
  }
  for (unsigned rank = 0; rank < grid.cluster; ++rank)
    require(machine.blocks[rank].running == 0,
            "threads wait at a barrier or shuffle that others never reach");
}

template <class T>
T& in_block(T& shared, unsigned rank) {
  const size_t offset = reinterpret_cast<const char*>(&shared) - current->block->shared;
  require(offset < machine.shared_bytes && rank < machine.grid.cluster, "not shared memory of this cluster");
  require(machine.blocks[rank].running > 0, "a write to the shared memory of a block that has ended");
  return *reinterpret_cast<T*>(machine.blocks[rank].shared + offset);
}

}  // namespace

void run_grid(const Grid& grid, Order order, const std::function<void()>& kernel) {
  const std::scoped_lock lock(machine.mutex);
  machine.grid = grid;
  machine.order = order;
  machine.kernel = &kernel;
  machine.variables.clear();
  machine.shared_bytes = 0;
  while (machine.fibers.size() < grid.cluster * grid.threads) add_fiber();
  while (machine.blocks.size() < grid.cluster) machine.blocks.emplace_back();
  std::vector<unsigned> clusters(grid.blocks / grid.cluster);
  std::iota(clusters.begin(), clusters.end(), 0);
  arrange(clusters.begin(), clusters.end(), std::identity());
  for (; !clusters.empty(); clusters.pop_back()) run_cluster(clusters.back() * grid.cluster);
}

const Place& place() { return current_place; }

void block_barrier() { arrive_and_wait(current->block->barrier, machine.grid.threads); }

void grid_barrier() {
  require(machine.grid.is_cooperative, "a grid barrier in a launch that is not cooperative");
  arrive_and_wait(machine.cluster, machine.grid.blocks * machine.grid.threads);
}

void pause() {
  require(++machine.pauses < 4 * machine.fibers.size(), "threads wait for results that never come");
  machine.ready.push_front(current);
  yield();
}

void cluster_arrive() {
  require(machine.grid.cluster > 1 && !machine.grid.is_cooperative,
          "a cluster barrier in a launch without clusters");
  require(current->cluster_arrivals++ == current->cluster_waits, "a thread arrived twice without waiting");
  arrive(machine.cluster, machine.grid.cluster * machine.grid.threads);
}

void cluster_wait() {
  require(++current->cluster_waits == current->cluster_arrivals, "a thread waited without arriving");
  if (machine.cluster.completed == current->cluster_waits) return;
  machine.cluster.waiting.push_back(current);
  yield();
}

float shuffle(float value, int lane) {
  require(lane >= 0 && lane < static_cast<int>(kWarpSize), "a shuffle from outside the warp");
  const unsigned thread = current->place.thread.x;
  Warp& warp = current->block->warps[thread / kWarpSize];
  float* values = warp.values[warp.barrier.completed % 2];
  values[thread % kWarpSize] = value;
  arrive_and_wait(warp.barrier, kWarpSize);
  return values[lane];
}

void* shared_memory(const std::type_info& type, size_t bytes) {
  for (const Variable& variable : machine.variables) {
    if (variable.type == &type) return current->block->shared + variable.offset;
  }
  const size_t offset = machine.shared_bytes;
  machine.variables.push_back({&type, offset});
  require(offset + bytes <= kSharedBytes, "more than 48 KiB of shared memory");
  machine.shared_bytes += (bytes + 15) / 16 * 16 + kSharedGap;
  for (Block& block : machine.blocks) std::memset(block.shared + offset, 0xFF, machine.shared_bytes - offset);
  return current->block->shared + offset;
}

void mbarrier_init(uint64_t& mbarrier) { mbarrier = 0; }
void mbarrier_expect_bytes(uint64_t& mbarrier, uint32_t bytes) { mbarrier += bytes; }

void store_async(int rank, float& own, uint64_t& mbarrier, float word) {
  uint64_t& to_come = in_block(mbarrier, rank);
  require(to_come >= sizeof word && to_come <= kSharedBytes, "a store that its block does not expect");
  in_block(own, rank) = word;
  to_come -= sizeof word;
}

void mbarrier_wait(uint64_t& mbarrier) {
  while (mbarrier != 0) pause();
}

}  // namespace emulation
