// A function as a graph of kernels, each of which can be compiled apart.
//
// A kernel is one nest at the root of a function. The layers of a model repeat a few kernels, on
// other buffers and under other names, so each of those is made a function once and called for all.
#pragma once

#include "ir/stmt.h"

namespace tenter::lowering {

/// The distinct kernels of a function, and the code that calls them.
struct Graph {
  /// The first of the nests that differ only in their names, as a function of the outer buffers
  /// that it touches. It takes all the sizes of the whole.
  struct Kernel {
    Function function;  ///< before the passes. Any temporary of the caller counts as an output
    std::vector<bool> is_temporary;  ///< for each parameter
    std::string stage;               ///< what to call it
    std::string digest;              ///< of what it does
    double code_size;                ///< about how many instructions it will have
  };
  /// What stands for one nest.
  struct Call {
    size_t kernel;
    std::vector<ir::Buffer> buffers;
    std::string stage;  ///< the outermost in the nest
  };

  /// The whole, with its temporaries in an arena. It needs no pass, as each nest in it has a call.
  Function caller;
  std::vector<Kernel> kernels = {};
  std::unordered_map<const ir::StmtNode*, Call> calls = {};
  std::vector<std::string> messages = {};  ///< of every check that the passes can leave
};

/// The graph of a function for a CPU, which has had no pass and has no constants.
Graph graph_of(const Function& function);

}  // namespace tenter::lowering
