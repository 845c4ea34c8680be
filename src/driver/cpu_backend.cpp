// Compiles for a CPU: a small function whole, and a large one kernel by kernel, on all cores.
#include <fmt/ranges.h>
#include <malloc.h>

#include <algorithm>
#include <numeric>

#include "driver/compile.h"
#include "lower/passes.h"
#include "runtime/cpu_services.h"
#include "support/parallel.h"

namespace tenter::driver {
namespace {

// The kernels of each file, the largest first, so that no core is left with a long one at the end.
std::vector<std::vector<size_t>> kernels_by_file(const lowering::Graph& graph,
                                                 double least_code_size) {
  std::vector<size_t> order(graph.kernels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t k) { return std::pair(-graph.kernels[k].code_size, k); });
  std::vector<std::vector<size_t>> files;
  double code_size = least_code_size;
  for (const size_t kernel : order) {
    if (code_size >= least_code_size) {
      files.emplace_back();
      code_size = 0;
    }
    files.back().push_back(kernel);
    code_size += graph.kernels[kernel].code_size;
  }
  return files;
}

codegen::ObjectFile compile_file(const lowering::Graph& graph, const std::vector<size_t>& kernels,
                                 const target::Machine& machine) {
  std::vector<Function> finished;
  for (const size_t kernel : kernels)
    finished.push_back(lowering::finish(graph.kernels[kernel].function, machine));
  return codegen::compile_kernels(graph, kernels, finished, machine);
}

}  // namespace

codegen::CpuObject compile_to_object(const Function& function, const target::Machine& machine,
                                     double least_code_size) {
  const lowering::Graph graph = lowering::graph_of(function);
  double code_size = 0;
  for (const auto& [nest, call] : graph.calls) code_size += graph.kernels[call.kernel].code_size;
  if (graph.calls.size() < 2 || code_size < 2 * least_code_size)
    return codegen::compile_object(lowering::finish(function, machine), machine);

  const std::vector<std::vector<size_t>> kernels = kernels_by_file(graph, least_code_size);
  std::vector<codegen::ObjectFile> files(kernels.size());
  codegen::CpuObject object;
  support::run_in_parallel(files.size() + 1, runtime::usable_cores(), [&](size_t file) {
    if (file == files.size()) {
      object = codegen::compile_caller(graph, machine);
    } else {
      files[file] = compile_file(graph, kernels[file], machine);
    }
  });
  std::ranges::move(files, std::back_inserter(object.files));
  malloc_trim(0);  // or each thread's heap would keep what LLVM took
  return object;
}

codegen::CpuObject compile_to_clocked_object(const Function& function,
                                             const target::Machine& machine, KernelFiles& files) {
  const lowering::Graph graph = lowering::graph_of(function);
  const std::string messages = fmt::to_string(fmt::join(graph.messages, "\n"));
  std::vector<codegen::ObjectFile*> own;
  for (const lowering::Graph::Kernel& kernel : graph.kernels)
    own.push_back(&files[kernel.digest + kernel.stage + '\n' + messages]);
  support::run_in_parallel(own.size(), runtime::usable_cores(), [&](size_t kernel) {
    if (own[kernel]->bytes.empty()) *own[kernel] = compile_file(graph, {kernel}, machine);
  });
  codegen::CpuObject object = codegen::compile_caller(graph, machine, codegen::Profiling::On);
  for (const codegen::ObjectFile* file : own) object.files.push_back(*file);
  return object;
}

std::shared_ptr<runtime::Executable> compile_cpu(const Function& function,
                                                 const target::Machine& machine) {
  const codegen::CpuObject object =
      cached_object(function, machine, [&] { return compile_to_object(function, machine); });
  return codegen::load_for_cpu(object, machine,
                               [function, machine] { return lowering::finish(function, machine); });
}

}  // namespace tenter::driver
