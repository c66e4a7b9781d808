#pragma once

#include <new>
#include <utility>

namespace nybble {

// Differs between a process and a child that it forks after the first call. Threads and a GPU
// driver's objects belong to the generation that made them.
int fork_generation();

// Never destroys it, as a child must not with what its parent made on a device.
template <class T>
void abandon(T inherited) {
  new (std::nothrow) T(std::move(inherited));
}

}  // namespace nybble
