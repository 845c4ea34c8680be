// Finds which tensors may take over an older one's buffer, and orders the root nests to allow it.
#include "lower/in_place.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "analysis/reads.h"
#include "ir/state.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"

namespace tenter::lowering {
namespace {

using ir::Definition;

// Whether `read` is of the element that `reader` is computing.
bool is_own_element(const Expr& read, const Definition& reader) {
  const Shape& shape = read->tensor().shape();
  if (shape.size() != reader.shape.size()) return false;
  const arith::Facts facts = analysis::facts_of_elements(reader);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (!facts.proves(read->args[d] == reader.axes[d] && shape[d] == reader.shape[d])) return false;
  }
  return true;
}

class Overwriter {
 public:
  explicit Overwriter(Plan& plan)
      : plan_(plan), definitions_(scheduling::inline_stages(*plan.schedule)) {
    for (const size_t stage : plan.order) {
      if (!plan.nests[stage]) continue;
      const size_t root = root_of(stage);
      members_[root].push_back(stage);
      for (const Tensor& input : definitions_[stage]->inputs()) {
        readers_[input].insert(root);
        if (plan.producer_of(input) == nullptr) continue;
        // A read that was simplified away may be of a stage that is attached to a later one.
        const size_t producer = root_of(stage_of(input));
        if (plan.nests[producer]->turn < plan.nests[root]->turn) run_before(producer, root);
      }
    }
  }

  // Stores `value` in the array of `input`, and with it the bases that it is an update of.
  void store(const Tensor& input, const Tensor& value) {
    std::vector<Tensor> chain{value};
    for (auto base = base_of(value);
         base && is_plain_temporary(*base) && take_over(chain.back(), *base);
         base = base_of(*base)) {
      chain.push_back(*base);
    }
    const ir::Buffer own = plan_.arguments.at(value), array = plan_.arguments.at(input);
    const ir::Buffer buffer = take_over(chain.back(), input) ? array : own;
    for (const Tensor& tensor : chain) {
      Nest& nest = *plan_.nests[stage_of(tensor)];
      nest.buffers[nest.stage->place_of(tensor)] = buffer;
    }
    plan_.arguments.at(value) = buffer;
  }

  // The root nests, as near to the schedule's order as the overwriting allows.
  std::vector<size_t> order() const {
    std::map<size_t, size_t> waits;
    for (const std::set<size_t>& later : later_ | std::views::values) {
      for (const size_t root : later) ++waits[root];
    }
    std::set<size_t> ready;  // by turn
    for (const size_t root : members_ | std::views::keys) {
      if (waits[root] == 0) ready.insert(plan_.nests[root]->turn);
    }
    std::vector<size_t> roots;
    while (!ready.empty()) {
      roots.push_back(plan_.schedule->order[ready.extract(ready.begin()).value()]);
      if (!later_.contains(roots.back())) continue;
      for (const size_t next : later_.at(roots.back())) {
        if (--waits[next] == 0) ready.insert(plan_.nests[next]->turn);
      }
    }
    return roots;
  }

 private:
  size_t stage_of(const Tensor& tensor) const { return plan_.schedule->stage_index.at(tensor); }

  size_t root_of(size_t stage) const {
    while (plan_.nests[stage]->parent) stage = plan_.nests[stage]->parent->stage;
    return stage;
  }

  void run_before(size_t first, size_t second) {
    if (first != second) later_[first].insert(second);
  }

  // The tensor that a scatter starts as.
  std::optional<Tensor> base_of(const Tensor& tensor) const {
    const Definition& definition = *definitions_[stage_of(tensor)];
    if (!definition.is<ir::Scatter>() || definition.reduction()->init.empty()) return {};
    const Expr& init = definition.reduction()->init[0];
    if (init->op != ir::Op::Read || !is_own_element(init, definition)) return {};
    return init->tensor();
  }

  bool is_plain_temporary(const Tensor& tensor) const {
    const Nest* nest = plan_.producer_of(tensor);
    return nest != nullptr && !plan_.arguments.contains(tensor) && !nest->parent &&
           !nest->definition.is<ir::Scan>() && !nest->stage->layout &&
           nest->stage->row_padding == 0 && nest->scope == Scope::Global;
  }

  // Lets `tensor` overwrite `old`, if it can.
  bool take_over(const Tensor& tensor, const Tensor& old) {
    const size_t stage = stage_of(tensor), root = root_of(stage);
    const bool is_update = base_of(tensor) == old;
    if (!reads_before_writing(stage, old, is_update) || must_precede_any(root, readers_[old]))
      return false;
    for (const size_t reader : readers_[old]) run_before(reader, root);
    plan_.nests[stage]->starts_filled = is_update;
    return true;
  }

  bool must_precede_any(size_t root, const std::set<size_t>& others) {
    std::vector<size_t> pending{root};
    std::unordered_set<size_t> seen;
    while (!pending.empty()) {
      const size_t next = pending.back();
      pending.pop_back();
      for (const size_t later : later_[next]) {
        if (others.contains(later)) return true;
        if (seen.insert(later).second) pending.push_back(later);
      }
    }
    return false;
  }

  // Whether the kernel around `writer` has used each element of `old` by the time that it stores
  // the one in its place. An attached map may compute more than its tile, from elements that are
  // new already. Nothing uses those values, so it is enough that they can fail no check.
  bool reads_before_writing(size_t writer, const Tensor& old, bool is_update) const {
    std::unordered_set<Tensor> from_old{old};  // and what has been computed from it
    const auto reads_in = [&](const Tuple& exprs) {
      Tuple reads = ir::find_all(exprs, ir::Op::Read);
      std::erase_if(reads, [&](const Expr& read) { return !from_old.contains(read->tensor()); });
      return reads;
    };
    for (const size_t stage : members_.at(root_of(writer))) {
      Definition definition = *definitions_[stage];
      if (stage == writer && is_update) definition.reduction()->init.clear();
      const Tuple reads = reads_in(definition.expressions());
      if (reads.empty()) continue;

      const Nest& nest = *plan_.nests[stage];
      Tuple values = definition.values();
      if (stage == writer && definition.epilogue() != nullptr && definition.carry() == nullptr) {
        values = std::exchange(definition.epilogue()->values, {});
        if (!reads_in(definition.expressions()).empty()) return false;
      } else if (!definition.is<ir::Map>() || nest.stage->pipeline_depth > 1) {
        return false;
      }
      const auto is_own = [&](const Expr& read) { return is_own_element(read, definition); };
      const auto is_formula = [](const Expr& value) {
        return !value->contains(ir::Op::Fail) && !value->contains(ir::Op::Reduce);
      };
      if (plan_.nests[root_of(writer)]->definition.is<ir::Scan>() ||
          !std::ranges::all_of(reads, is_own) || !std::ranges::all_of(values, is_formula))
        return false;
      from_old.insert(nest.stage->results.begin(), nest.stage->results.end());
    }
    return true;
  }

  Plan& plan_;
  std::vector<std::optional<Definition>> definitions_;
  // All of these are about root nests, with whatever is attached to them.
  std::map<size_t, std::vector<size_t>> members_;  // producers first
  std::unordered_map<Tensor, std::set<size_t>> readers_;
  std::map<size_t, std::set<size_t>> later_;  // what must wait for each
};

}  // namespace

Plan plan_in_place(const scheduling::State& schedule,
                   std::unordered_map<Tensor, ir::Buffer> arguments,
                   const std::vector<Tensor>& outputs) {
  // A value that has another array to fill is only copied from there.
  std::vector<Tensor> owners;
  std::unordered_set<ir::Buffer> scratch;
  for (const Tensor& output : outputs) {
    const Tensor value = ir::value_of(output);
    const ir::Buffer buffer = ir::make_buffer({value.name(), value.shape(), value.dtype()});
    if (!arguments.emplace(value, buffer).second) continue;
    owners.push_back(output);
    scratch.insert(buffer);
  }
  Plan plan = plan_nests(schedule, std::move(arguments));
  if (outputs.empty()) return plan;

  Overwriter overwriter(plan);
  for (const Tensor& output : owners) overwriter.store(*output->overwrites, ir::value_of(output));
  plan.order = overwriter.order();
  plan.scratch = std::move(scratch);
  std::ranges::copy_if(outputs, std::back_inserter(plan.copied), [&](const Tensor& output) {
    return plan.arguments.at(ir::value_of(output)) != plan.arguments.at(*output->overwrites);
  });
  return plan;
}

}  // namespace tenter::lowering
