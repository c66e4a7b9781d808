#include "base/signals.h"

#include <gtest/gtest.h>

#include <csignal>

#include "base/cancel.h"
#include "base/files.h"
#include "support/system.h"

namespace nybble {
namespace {

TEST(Signals, EndTheProcessOnlyOnceItsTemporaryFilesAreGone) {
  const TemporaryFolder folder;
  write_file(folder / "kept", "old");
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    const auto interrupted_write = [&] {
      std::signal(signal, SIG_DFL);
      honour_signal_holds();
      try {
        AtomicFile model(folder / "kept");
        const AtomicFile data(folder / "other");
        model.write("new");
        std::raise(signal);
        throw_if_cancelled();
        model.commit();
      } catch (const Cancelled&) {
        std::abort();
      }
    };
    EXPECT_EXIT(interrupted_write(), testing::KilledBySignal(signal), "");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
    EXPECT_EQ(MappedFile(folder / "kept").bytes(), "old");
  }
}

TEST(Signals, StayIgnoredUnderNohup) {
  const auto hang_up = [] {
    std::signal(SIGHUP, SIG_IGN);
    honour_signal_holds();
    std::raise(SIGHUP);
    std::_Exit(7);
  };
  EXPECT_EXIT(hang_up(), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace nybble
