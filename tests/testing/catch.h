// Catch2, version 2 or 3.
#pragma once

#include <string>

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

namespace tenter::testing {

/// A matcher for text that has `part` in it, which the two versions name differently.
inline auto containing(const std::string& part) {
#if __has_include(<catch2/catch_all.hpp>)
  return Catch::Matchers::ContainsSubstring(part);
#else
  return Catch::Matchers::Contains(part);
#endif
}

/// How many times `skip` was called.
inline int skips = 0;

/// Says that a test, or a part of it, cannot run here; the caller then leaves it out. Unless
/// another test fails, ctest reports the run as skipped. Tag the test `[needs_THING]` for a run of
/// its own.
inline void skip(const std::string& reason) {
  ++skips;
  WARN("Skipped: " << reason);
}

}  // namespace tenter::testing
