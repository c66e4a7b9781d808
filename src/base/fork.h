#pragma once

namespace nybble {

// Differs between a process and a child that it forks after the first call. Threads and a GPU
// driver's objects belong to the generation that made them.
int fork_generation();

}  // namespace nybble
