// Runs a CUDA grid on the calling thread, with a fiber for each thread of one cluster at a time.
//
// A fiber runs until it must wait, and those that were released last go first. So one warp or block gets
// as far ahead of the others as the barriers allow, and reads NaN where a barrier is missing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <typeinfo>

namespace emulation {

enum class Order { Ascending, Descending, Shuffled };

struct Grid {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned cluster = 1;  // The blocks that run at once: all of them, in a cooperative launch.
  bool is_cooperative = false;
};

// Ends the process with a message if the kernel breaks one of CUDA's rules.
void run_grid(const Grid& grid, Order order, const std::function<void()>& kernel);

struct Position {
  unsigned x = 0;
};
struct Place {
  Position thread, block, threads, blocks;
};

// The rest are for kernels.
const Place& place();  // One object, which follows the running thread.
void block_barrier();
void grid_barrier();
void pause();  // Lets every other thread go first.
void cluster_arrive();
void cluster_wait();
float shuffle(float value, int lane);
void* shared_memory(const std::type_info& type, size_t bytes);  // Starts as NaN.
// `mbarrier` is in shared memory, and holds the bytes that are still to come.
void mbarrier_init(uint64_t& mbarrier);
void mbarrier_expect_bytes(uint64_t& mbarrier, uint32_t bytes);
void store_async(int rank, float& own, uint64_t& mbarrier, float word);
void mbarrier_wait(uint64_t& mbarrier);

}  // namespace emulation
