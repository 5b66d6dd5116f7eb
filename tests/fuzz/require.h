// The assertion of the fuzzers: aborts if a property is violated.

#ifndef GEMMD_TESTS_FUZZ_REQUIRE_H_
#define GEMMD_TESTS_FUZZ_REQUIRE_H_

#include <cstdio>
#include <cstdlib>

namespace gemmd {

inline void Require(bool condition, const char* property) {
  if (condition) return;
  std::fprintf(stderr, "property violated: %s\n", property);
  std::abort();
}

}  // namespace gemmd

#endif  // GEMMD_TESTS_FUZZ_REQUIRE_H_
