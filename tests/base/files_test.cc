#include "base/files.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/unicode.h"
#include "support/system.h"

namespace nybble {
namespace {

namespace fs = std::filesystem;

class Files : public testing::TestWithParam<size_t> {
 protected:
  Files() {
    write_file(path_, std::string(GetParam(), 'a'));
    opened_.push_back(std::make_shared<MappedFile>(path_));
  }

  static void overwrite_one_byte(const fs::path& path) {
    const fs::file_time_type before = fs::last_write_time(path);
    std::fstream(path, std::ios::in | std::ios::out).seekp(GetParam() / 2).put('b');
    fs::last_write_time(path, before);
  }
  void read() const {
    read_files(opened_, [&] { EXPECT_EQ(std::ranges::count(opened_[0]->bytes(), 'a'), GetParam()); });
  }

  const TemporaryFolder folder_;
  const fs::path path_ = folder_ / "file";
  std::vector<std::shared_ptr<const MappedFile>> opened_;
};

// The larger is hashed on another thread.
INSTANTIATE_TEST_SUITE_P(Sizes, Files, testing::Values(50'001, 4'200'001));

TEST_P(Files, StayReadableWhenTouchedReplacedOrDeleted) {
  read();
  fs::last_write_time(path_, fs::last_write_time(path_) + std::chrono::hours(1));
  EXPECT_EQ(MappedFile(path_).digest(), opened_[0]->digest());
  read();
#ifdef _WIN32  // It may refuse to replace a mapped file, and then nothing is lost.
  try {
    write_file(path_, "new");
  } catch (const Error& error) {
    EXPECT_TRUE(std::string_view(error.what()).ends_with("another program has it open")) << error.what();
    EXPECT_EQ(MappedFile(path_).digest(), opened_[0]->digest());
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
  }
#else
  write_file(path_, "new");
  read();
  fs::remove(path_);
#endif
  read();
}

TEST_P(Files, AreRefusedWhenRewrittenWithTheSameSizeAndTime) {
  read();
  overwrite_one_byte(path_);
  EXPECT_THROW(read(), Error);
}

TEST_P(Files, AreRefusedWhenRewrittenUnderAnotherName) {
  read();
  fs::rename(path_, folder_ / "moved");
  overwrite_one_byte(folder_ / "moved");
  EXPECT_THROW(read(), Error);
}

#ifndef _WIN32  // It lets nobody cut a mapped file short.
TEST_P(Files, AreRefusedWhenCutShortUnderAnotherName) {
  read();
  fs::rename(path_, folder_ / "moved");
  fs::resize_file(folder_ / "moved", 10);
  EXPECT_THROW(read(), Error);
}

TEST_P(Files, GiveAnErrorWhenCutShortDuringARead) {
  const auto cut_and_read = [&] {
    fs::resize_file(path_, 10);
    EXPECT_EQ(std::ranges::count(opened_[0]->bytes(), 'a'), 10);
  };
  EXPECT_THROW(read_files(opened_, cut_and_read), Error);
  EXPECT_THROW(read(), Error);
}
#endif

TEST(AtomicFiles, LeaveNothingBesideAReadOnlyFile) {
  const TemporaryFolder folder;
  write_file(folder / "kept", "old");
  fs::permissions(folder / "kept", fs::perms::owner_read);
  AtomicFile(folder / "kept").write("new");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
  fs::permissions(folder / "kept", fs::perms::owner_all);
}

TEST(Paths, MayBeLongAndHaveAccents) {
  const TemporaryFolder top;
  const fs::path folder = top / std::string(150, 'a') / "modèles 日本" / std::string(150, 'b');
  make_folders(folder);
  write_file(folder / "é", "old");
  write_file(folder / "é", "new");
  EXPECT_EQ(MappedFile(folder / ".." / folder.filename() / "é").bytes(), "new");
  EXPECT_TRUE(are_same_file(folder / "é", folder / "." / "é"));
  EXPECT_FALSE(are_same_file(folder / "é", folder / "e"));
  EXPECT_TRUE(fs::is_directory(status_of(folder)));
  remove_file(folder / "é");
  EXPECT_FALSE(fs::exists(status_of(folder / "é")));
}

TEST(Unicode, KeepsLettersAndDropsWhatSteersATerminal) {
  EXPECT_EQ(printable("é日本\U0001F600 \x1b[2J\u009b\x9b\xE2\x80\xAE\xE2\x81\xA6\xE2\x80\x8F\n"),
            "é日本\U0001F600 ?[2J??????");
  EXPECT_EQ(from_utf16({"\x3D\xD8\x00\xDE", 4}, false), "\U0001F600");
  EXPECT_THROW(from_utf16("\x3D\xD8", false), Error);
}

}  // namespace
}  // namespace nybble
