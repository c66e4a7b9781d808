// What base/worker_process.h needs of the system. Handles are descriptors where there are such.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace nybble::os {

struct Connection {
  intptr_t in, out;
};

struct Worker {
  intptr_t process;
  Connection connection;
};

// Starts this program again with the same arguments. Throws if it cannot.
Worker start_worker();
// Kills it if it still runs, and says how it ended.
std::string stop_worker(intptr_t process);
std::optional<Connection> connection_to_parent();  // In a worker.

size_t read_some(const Connection& connection, std::span<char> buffer);  // 0 once the other end has gone.
void write_all(const Connection& connection, std::string_view bytes);    // They are lost if it has.
void close_connection(const Connection& connection);

}  // namespace nybble::os
