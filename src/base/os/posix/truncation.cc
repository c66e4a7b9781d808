// Reading past the end of a mapped file raises SIGBUS. The handler maps zeros there, and the read goes on.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/os/files.h"

namespace nybble::os {

// Entries are reused but never freed, so that the handler can walk their list without a lock.
struct TruncationGuard::Entry {
  std::atomic<bool> is_taken = true;
  std::atomic<bool> has_lost_pages = false;
  std::atomic<const char*> start = nullptr;
  std::atomic<size_t> size = 0;
  Entry* next = nullptr;
};

namespace {

using Entry = TruncationGuard::Entry;

std::atomic<Entry*> guarded_mappings = nullptr;
struct sigaction earlier_action = {};
size_t page_bytes = 0;

bool replace_lost_pages(const void* address) {
  bool is_replaced = false;
  for (Entry* entry = guarded_mappings; entry != nullptr; entry = entry->next) {
    const char* start = entry->start;
    const size_t size = entry->size;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || entry->start != start) continue;
    entry->has_lost_pages = true;
    const size_t kept = offset / page_bytes * page_bytes;
    is_replaced = ::mmap(const_cast<char*>(start + kept), size - kept, PROT_READ,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }
  return is_replaced;
}

// Any other SIGBUS is the host program's affair.
void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && replace_lost_pages(info->si_addr)) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    ::sigaction(signal, &earlier_action, nullptr);
    std::raise(signal);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    earlier_action.sa_handler(signal);
  }
}

int install_bus_error_handler() {
  page_bytes = ::sysconf(_SC_PAGESIZE);
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  return ::sigaction(SIGBUS, &action, &earlier_action);
}

Entry* take_entry() {
  for (Entry* entry = guarded_mappings; entry != nullptr; entry = entry->next) {
    if (!entry->is_taken && !entry->is_taken.exchange(true)) return entry;
  }
  auto* entry = new Entry{.next = guarded_mappings};
  while (!guarded_mappings.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

}  // namespace

TruncationGuard::TruncationGuard(std::string_view mapping) : entry_(take_entry()) {
  [[maybe_unused]] static const int installed = install_bus_error_handler();
  entry_->has_lost_pages = false;
  entry_->size = mapping.size();
  entry_->start = mapping.data();
}

TruncationGuard::~TruncationGuard() {
  entry_->start = nullptr;
  entry_->is_taken = false;
}

bool TruncationGuard::has_lost_pages() const { return entry_->has_lost_pages; }

}  // namespace nybble::os
