// A disk cache for one test.
#pragma once

#include "tenter/deploy.h"
#include "testing/files.h"

namespace tenter::testing {

/// While it lives, kernels are cached in a folder that did not exist before.
class UsingCache {
 public:
  UsingCache() { set_cache_folder(folder_ / "new"); }
  ~UsingCache() { set_cache_folder({}); }

  /// Its files.
  std::vector<std::filesystem::path> entries() const {
    return {std::filesystem::directory_iterator(folder_ / "new"), {}};
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace tenter::testing
