// Loading object files into this process.
#pragma once

#include <memory>
#include <string>

namespace tenter::codegen {

/// Loads an object file, and returns the address of its `symbol`. The code is unloaded when the
/// last copy of the pointer is gone. May be called from many threads at once.
std::shared_ptr<void> load_object(const std::string& object, const std::string& symbol);

}  // namespace tenter::codegen
