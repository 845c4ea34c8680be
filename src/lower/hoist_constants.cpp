// Sorts the root stages into those that vary between calls and those that run once, in the setup.
#include "lower/hoist_constants.h"

#include <algorithm>
#include <utility>

#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"

namespace tenter::lowering {
namespace {

using ir::Buffer;
using ir::Stmt;

std::unordered_set<Buffer> buffers_read_in(const Stmt& stmt) {
  const std::vector<Buffer> read = ir::accesses(stmt).read;
  return {read.begin(), read.end()};
}

bool has_sizes(const Buffer& buffer) {
  return !std::ranges::all_of(buffer->shape, [](const Expr& e) { return e.as_int().has_value(); });
}

// Whether each of `stages` can differ between calls. What such a stage writes joins `varying`. A
// scatter has two writers, so the second may overturn the verdict on the first.
std::vector<bool> find_varying(const std::vector<Stmt>& stages,
                               std::unordered_set<Buffer>& varying) {
  const auto varies = [&](const Buffer& b) { return varying.contains(b) || has_sizes(b); };
  std::vector<ir::Accesses> touched;
  for (const Stmt& stage : stages) touched.push_back(ir::accesses(stage));
  std::vector<bool> is_varying(stages.size());
  for (bool changed = true; std::exchange(changed, false);) {
    for (size_t s = 0; s < stages.size(); ++s) {
      const auto& [read, written] = touched[s];
      if (is_varying[s]) continue;
      if (std::ranges::any_of(read, varies) || std::ranges::any_of(written, varies) ||
          !ir::free_variables(stages[s]).empty()) {
        is_varying[s] = changed = true;
        varying.insert(written.begin(), written.end());
      }
    }
  }
  return is_varying;
}

}  // namespace

ConstantHoister::ConstantHoister(const scheduling::State& schedule,
                                 std::unordered_map<Tensor, Buffer>& buffers) {
  for (const auto& [argument, buffer] : buffers) arguments_.insert(buffer);
  for (const Tensor& tensor : schedule.tensors) {
    if (!ir::is_constant_tensor(tensor)) continue;
    given_.push_back(ir::make_buffer({tensor.name(), tensor.shape(), tensor.dtype()}));
    values_.push_back(*tensor->elements);
    buffers.emplace(tensor, given_.back());
  }
}

Stmt ConstantHoister::hoist(const Stmt& nests) {
  const auto* temporaries = ir::as<ir::Allocate>(nests);
  if (given_.empty() || temporaries == nullptr) return nests;
  const std::vector<Stmt> stages = ir::statements_of(temporaries->body);
  std::unordered_set<Buffer> varying = arguments_;
  const std::vector<bool> is_varying = find_varying(stages, varying);

  std::vector<Stmt> in_call;
  for (size_t s = 0; s < stages.size(); ++s)
    (is_varying[s] ? in_call : setup_).push_back(stages[s]);
  std::vector<Buffer> left;
  for (const Buffer& buffer : temporaries->buffers)
    (varying.contains(buffer) || has_sizes(buffer) ? left : computed_).push_back(buffer);
  return ir::make(ir::Allocate{left, ir::sequence(in_call)});
}

ir::Constants ConstantHoister::constants_for(const Stmt& body) const {
  ir::Constants constants;
  if (given_.empty()) return constants;
  const std::unordered_set<Buffer> read_in_call = buffers_read_in(body);
  std::vector<Buffer> temporaries;
  for (const Buffer& buffer : computed_)
    (read_in_call.contains(buffer) ? constants.computed : temporaries).push_back(buffer);
  constants.setup =
      arith::simplify(ir::make(ir::Allocate{temporaries, ir::sequence(setup_)}), arith::Facts());

  const std::unordered_set<Buffer> read_in_setup = buffers_read_in(constants.setup);
  for (size_t g = 0; g < given_.size(); ++g) {
    const bool is_held = read_in_call.contains(given_[g]);
    if (is_held || read_in_setup.contains(given_[g]))
      constants.given.push_back({given_[g], values_[g], is_held});
  }
  return constants;
}

}  // namespace tenter::lowering
