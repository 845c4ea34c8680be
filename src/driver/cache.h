// The disk cache of texts, such as automatic schedules. That of machine code is in compile.h.
#pragma once

#include <functional>
#include <string>

#include "target/machine.h"

namespace tenter::driver {

/// Whether the cache is on.
bool has_cache();
/// The text that it has for `key`, `machine` and this build of Tenter, or else what `make` gives.
std::string cached_text(const std::string& key, const target::Machine& machine,
                        const std::function<std::string()>& make);

}  // namespace tenter::driver
