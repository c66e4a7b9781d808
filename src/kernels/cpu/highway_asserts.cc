// Highway is used without its library. Only debug and sanitizer builds have its assertions, and link this.
#include <hwy/base.h>

#include <cstdio>
#include <cstdlib>

namespace hwy {

void Abort(const char* file, int line, const char* format, ...) {
  std::fprintf(stderr, "%s:%d: Highway: %s\n", file, line, format);
  std::abort();
}

}  // namespace hwy
