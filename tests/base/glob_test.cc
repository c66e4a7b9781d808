#include "base/glob.h"

#include <gtest/gtest.h>

namespace nybble {
namespace {

TEST(Globs, MatchWholeNames) {
  EXPECT_TRUE(matches_glob("*3x?_*", "conv3x3_64"));
  EXPECT_TRUE(matches_glob("a*ab", "aaab"));
  EXPECT_TRUE(matches_glob("f32[2,3]", "f32[2,3]"));
  EXPECT_FALSE(matches_glob("conv", "conv3"));
  EXPECT_FALSE(matches_glob("*3x", "conv3x3"));
}

TEST(Globs, OfAShellHaveSets) {
  for (const char* pattern :
       {"/layer.[0-3]/*", "*[!a-z]/fc", "*.[[:digit:]]/fc", "*[]2]/fc", "/layer\\.2/f?"})
    EXPECT_TRUE(matches_shell_pattern(pattern, "/layer.2/fc")) << pattern;
  for (const char* pattern : {"/layer.[3-9]/*", "*[^0-9]/fc", "*[[:alpha:]]/fc", "/layer.2/f\\?", "*[1-]/fc"})
    EXPECT_FALSE(matches_shell_pattern(pattern, "/layer.2/fc")) << pattern;
  EXPECT_TRUE(matches_shell_pattern("x[0", "x[0"));
  EXPECT_TRUE(matches_shell_pattern("x\\[0]", "x[0]"));
}

}  // namespace
}  // namespace nybble
