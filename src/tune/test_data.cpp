#include "tune/test_data.h"

#include <random>
#include <ranges>
#include <set>

#include "ir/operation.h"
#include "ir/walk.h"

namespace tenter::tuning {
namespace {

// The operations, by their first results, whose values decide where something is read or written.
std::unordered_set<Tensor> sources_of_indices(const std::vector<Tensor>& arguments) {
  std::unordered_set<Tensor> found;
  const auto add_reads = [&](const Tuple& exprs) {
    for (const Tensor& tensor : ir::tensors_read(exprs)) found.insert(ir::sibling(tensor, 0));
  };
  const std::vector<Tensor> order = ir::dataflow(arguments);
  for (const Tensor& tensor : order | std::views::reverse) {
    Tuple all = tensor->values;
    if (tensor->scatter) all.push_back(ir::make_reduce(*tensor->scatter)[0]);
    if (found.contains(tensor)) add_reads(all);
    add_reads(tensor->destination);
    for (const Expr& e : ir::post_order(all)) {
      if (e->op == ir::Op::Read) add_reads(e->args);
      if (e->op != ir::Op::Reduce) continue;
      for (const ir::Domain& domain : ir::reduction_of(e).domain)
        add_reads({domain.begin, domain.extent});
    }
  }
  return found;
}

// Floats are quarters, whose sums and products are exact in any order until they grow large. Half
// of the other integers are as small as flags and labels, and the rest have any bits.
Array random_input(const std::vector<int64_t>& shape, DType dtype,
                   std::optional<int64_t> index_bound, std::mt19937_64& engine) {
  constexpr double kQuarters[] = {-1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1};
  Array array(shape, dtype);
  with_elements(array, [&]<class T>(T* elements) {
    std::generate_n(elements, array.size(), [&] {
      const uint64_t draw = engine();
      if constexpr (std::is_same_v<T, bool>) {
        return draw % 2 == 0;
      } else if constexpr (std::is_integral_v<T>) {
        constexpr auto kLargest = static_cast<uint64_t>(std::numeric_limits<T>::max());
        if (index_bound)
          return static_cast<T>(draw % (std::min<uint64_t>(*index_bound - 1, kLargest) + 1));
        return static_cast<T>(engine() % 2 == 0 ? draw % 3 : draw);
      } else {
        return static_cast<T>(kQuarters[draw % std::size(kQuarters)]);
      }
    });
  });
  return array;
}

}  // namespace

std::vector<int64_t> index_bounds(const Problem& problem) {
  constexpr size_t kMostBounds = 8;
  const std::unordered_set<Tensor> sources = sources_of_indices(problem.arguments);
  bool has_random_index = false;
  std::set<int64_t, std::greater<>> extents;
  for (size_t at = 0; at < problem.arguments.size(); ++at) {
    const Tensor& argument = problem.arguments[at];
    has_random_index |= is_input(argument) && argument.dtype().is_integer() &&
                        sources.contains(argument) && !problem.inputs.contains(at);
    extents.insert(problem.shapes[at].begin(), problem.shapes[at].end());
  }
  for (const Tensor& tensor : ir::dataflow(problem.arguments)) {
    for (const Expr& extent : tensor.shape()) extents.insert(extent.as_int().value_or(0));
  }
  std::vector<int64_t> bounds;
  for (const int64_t extent : extents) {
    if (has_random_index && extent > 2 && bounds.size() < kMostBounds) bounds.push_back(extent);
  }
  bounds.push_back(2);
  return bounds;
}

std::vector<Array> test_inputs(const Problem& problem, int64_t index_bound) {
  const std::unordered_set<Tensor> sources = sources_of_indices(problem.arguments);
  std::mt19937_64 engine(problem.seed);
  std::vector<Array> arrays;
  for (size_t at = 0; at < problem.arguments.size(); ++at) {
    const Tensor& argument = problem.arguments[at];
    const std::vector<int64_t> none = {0};
    const auto bound = sources.contains(argument) ? std::optional(index_bound) : std::nullopt;
    arrays.push_back(problem.inputs.contains(at)
                         ? problem.inputs.at(at)
                         : random_input(is_input(argument) ? problem.shapes[at] : none,
                                        argument.dtype(), bound, engine));
  }
  return arrays;
}

}  // namespace tenter::tuning
