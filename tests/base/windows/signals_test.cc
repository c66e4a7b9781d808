#include "base/signals.h"

#include <gtest/gtest.h>

#include "base/cancel.h"
#include "base/files.h"
#include "base/os/windows/handle.h"

namespace nybble {
namespace {

// The test starts again in the child, so that its folder needs a name that both know.
TEST(Signals, CtrlCLeavesTheOldFileAndNoOther) {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / "nybble-ctrl-c";
  make_folders(folder);
  write_file(folder / "kept", "old");
  const auto interrupted_write = [&] {
    ::FreeConsole();
    ::AllocConsole();
    ::SetConsoleCtrlHandler(nullptr, FALSE);
    honour_signal_holds();
    AtomicFile model(folder / "kept");
    model.write("new");
    ::GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0);
    for (int turn = 0; turn < 1000 && !is_cancelled(); ++turn) ::Sleep(10);
    if (!is_cancelled()) model.commit();
  };
  EXPECT_EXIT(interrupted_write(), testing::ExitedWithCode(static_cast<int>(STATUS_CONTROL_C_EXIT)), "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_EQ(MappedFile(folder / "kept").bytes(), "old");
  std::filesystem::remove_all(folder);
}

TEST(Paths, OfDevicesAreNotWritten) { EXPECT_THROW(write_file("NUL", "text"), std::runtime_error); }

}  // namespace
}  // namespace nybble
