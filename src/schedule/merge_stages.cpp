// inline_reduction and compute_with: two stages' work in one nest.
#include <algorithm>
#include <ranges>

#include "analysis/reads.h"
#include "ir/bounds_check.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"

namespace tenter::scheduling {
namespace {

// Refuses a stage whose loops have been scheduled, since merging replaces them.
void require_untouched(const Edit& edit, const StageState& stage) {
  require_free_of_scan(edit, edit.state.stage_index.at(stage.results[0]));
  if (stage.is_inlined) edit.refuse("{} is inlined. Call compute_root on it first.", stage.name);
  if (const auto work = work_on_loops(edit.state, stage))
    edit.refuse("in {}, {}, and that would be lost. Merge the stages first.", stage.name, *work);
}

void require_map(const Edit& edit, const StageState& stage) {
  require_untouched(edit, stage);
  if (!stage.definition.is<ir::Map>())
    edit.refuse("{} is not a map. Leave it a stage of its own.", stage.name);
}

void require_plain_storage(const Edit& edit, const StageState& stage) {
  if (stage.attachment || stage.layout || stage.row_padding != 0 || stage.scope != Scope::Global ||
      stage.is_streamed || stage.pipeline_depth > 1) {
    edit.refuse("{} has been given a place or a way to be stored. Merge the stages first.",
                stage.name);
  }
}

// The reads in `exprs` of a stage's results.
Tuple reads_of_stage(const Tuple& exprs, const StageState& stage) {
  Tuple reads = ir::find_all(exprs, ir::Op::Read);
  std::erase_if(reads, [&](const Expr& read) {
    return std::ranges::count(stage.results, read->tensor()) == 0;
  });
  return reads;
}

ir::ExprMap<Expr> at_indices(const std::vector<Axis>& axes, const Tuple& indices) {
  ir::ExprMap<Expr> values;
  for (size_t d = 0; d < axes.size(); ++d) values.emplace(axes[d], indices[d]);
  return values;
}

// `exprs`, with `values` in place of their `reads` of a stage.
Tuple with_values(const Tuple& exprs, const Tuple& reads, const StageState& stage,
                  const Tuple& values) {
  ir::ExprMap<Expr> replaced;
  for (const Expr& read : reads) replaced.emplace(read, values[stage.place_of(read->tensor())]);
  return ir::rewrite(exprs,
                     [&](const Expr& e) { return replaced.contains(e) ? replaced.at(e) : e; });
}

// The one element of `sum` that each element of `map` reads.
Tuple element_read(const Edit& edit, const Definition& map, const StageState& sum,
                   const Tuple& reads) {
  if (reads.empty()) {
    edit.refuse(
        "it does not read {}, itself or through inlined stages. Inline the stages between them.",
        sum.name);
  }
  const Tuple& indices = reads[0]->args;
  const auto is_same = [&](const Expr& read) {
    return std::ranges::equal(read->args, indices, ir::ByIdentity());
  };
  if (!std::ranges::all_of(reads, is_same))
    edit.refuse("it reads several elements of {}. Use compute_at instead.", sum.name);
  const arith::Facts facts = analysis::facts_of_elements(map);
  const auto is_pure = [](const Expr& index) { return index->is_pure(); };
  if (!std::ranges::all_of(indices, is_pure) ||
      !ir::is_true(ir::in_range(indices, sum.definition.shape, facts))) {
    edit.refuse("its read of {} needs a guard or comes from data. Use compute_at instead.",
                sum.name);
  }
  return indices;
}

// The stages after `first` and before `last` in the order that need `first`.
std::unordered_set<size_t> dependents(const State& state, auto first, auto last) {
  std::unordered_set<size_t> found{*first};
  const auto is_found = [&](size_t producer) { return found.contains(producer); };
  for (auto stage = first + 1; stage != last; ++stage) {
    if (std::ranges::any_of(producers_of(state, *stage), is_found)) found.insert(*stage);
  }
  found.erase(*first);
  return found;
}

// Whether one of `stages` computes `tensor`. A scan's lead stands for all its members.
bool is_made_by(const std::unordered_set<size_t>& stages, const Tensor& tensor,
                const State& state) {
  const auto found = state.stage_index.find(tensor);
  if (found == state.stage_index.end()) return false;
  const ScanState* scan = scan_of(state, found->second);
  return stages.contains(scan != nullptr ? scan->lead() : found->second);
}

// The values of `later` in its own axes, with those of `earlier` in place of its reads of that.
Tuple values_after(const Edit& edit, const StageState& earlier, const StageState& later,
                   const std::unordered_set<size_t>& between) {
  const Definition map = with_inlined(edit.state, later.definition);
  for (const Tensor& input : map.inputs()) {
    if (!is_made_by(between, input, edit.state)) continue;
    edit.refuse("{} must run after {} and before {}. Inline it, or leave the two apart.",
                input.name(), earlier.name, later.name);
  }
  const Tuple axes(map.axes.begin(), map.axes.end());
  const Tuple reads = reads_of_stage(map.values(), earlier);
  for (const Expr& read : reads) {
    if (std::ranges::equal(read->args, axes, ir::ByIdentity())) continue;
    edit.refuse("{} reads other elements of {} than its own. Leave the two apart.", later.name,
                earlier.name);
  }
  return with_values(
      map.values(), reads, earlier,
      ir::substitute(earlier.definition.values(), at_indices(earlier.definition.axes, axes)));
}

// The one axis of `reader` at which it reads the steps of `scan`'s states.
size_t step_dimension(const Edit& edit, const Definition& reader, const Tuple& reads,
                      size_t position) {
  const auto is_step = [&](const Axis& axis) {
    return std::ranges::all_of(reads, [&](const Expr& read) {
      const Expr& steps = read->tensor().shape()[position];
      return read->args[position].same_as(axis) && arith::Facts().proves(axis.extent() == steps);
    });
  };
  const auto found = std::ranges::find_if(reader.axes, is_step);
  if (reads.empty() || found == reader.axes.end() || reader.is<ir::Scatter>()) {
    edit.refuse(
        "it must have a dimension for all the scan's steps, and read only that step's states, "
        "itself or through inlined stages. Inline the stages between them, or leave the two "
        "apart.");
  }
  return static_cast<size_t>(found - reader.axes.begin());
}

// The stage becomes a member of `scan`: each step computes a slice of it, from the next states.
void compute_with_scan(const Edit& edit, ScanState& scan) {
  State& state = edit.state;
  StageState& stage = edit.stage();
  const size_t own = edit.stage_index();
  const Tensor& result = state.stages[scan.lead()].results[0];
  require_untouched(edit, stage);
  require_plain_storage(edit, stage);
  if (!stage.results[0]->steps.empty() || !result->steps.empty())
    edit.refuse("one of the two lies in a scan's step. Leave the two apart.");
  if (stage.definition.carry())
    edit.refuse("it carries its totals from one element to the next. Leave the two apart.");
  const Definition reader = with_inlined(state, stage.definition);
  const auto reads_state = [&](const Expr& e) {
    return e->op == ir::Op::Read && ir::sibling(e->tensor(), 0) == result;
  };
  Tuple reads = ir::find_all(reader.expressions(), ir::Op::Read);
  std::erase_if(reads, std::not_fn(reads_state));
  const size_t position = result->scan->position;
  const size_t dimension = step_dimension(edit, reader, reads, position);

  const auto first = std::ranges::find(state.order, scan.lead());
  const auto last = std::find(first, state.order.end(), own);
  const std::unordered_set<size_t> between = dependents(state, first, last);
  for (const Tensor& input : reader.inputs()) {
    if (ir::sibling(input, 0) == result) continue;
    if (is_made_by({scan.lead()}, input, state) || is_made_by(between, input, state))
      edit.refuse("{} must run after the scan and before {}. Inline it, or leave the two apart.",
                  input.name(), stage.name);
  }

  const auto in_step = [&](const Expr& e) {
    if (!reads_state(e)) return e;
    const Definition& next = state.stage_of(e->tensor())->definition;
    return ir::substitute(next.values()[0], at_indices(next.axes, e->args));
  };
  stage.definition = reader.map([&](const Tuple& all) { return ir::rewrite(all, in_step); });
  scan.members.push_back({own, dimension});
  // The members run last, and the states last of those, so that they can be replaced in place.
  std::vector<size_t> order, after;
  for (auto s = state.order.begin(); s != state.order.end(); ++s) {
    if (scan_of(state, *s) != &scan)
      (s > last || between.contains(*s) ? after : order).push_back(*s);
  }
  for (const ScanState::Member& member : scan.members | std::views::reverse)
    order.push_back(member.stage);
  order.insert(order.end(), after.begin(), after.end());
  state.order = std::move(order);
}

}  // namespace

void inline_reduction(const Edit& edit) {
  StageState& stage = edit.stage();
  const StageState& sum = edit.state.stages[edit.stage_of(edit.other(0))];
  require_map(edit, stage);
  if (!sum.definition.is<ir::Reduce>() || sum.definition.epilogue() != nullptr) {
    edit.refuse("{} is not just a reduction. To inline a map, use compute_inline.", sum.name);
  }
  require_untouched(edit, sum);
  if (sum.attachment)
    edit.refuse("{} is computed at a loop. Call compute_root on it first.", sum.name);
  const Definition map = with_inlined(edit.state, stage.definition);
  if (analysis::has_inner_reduction(map))
    edit.refuse("its body has a reduction of its own. Use compute_at instead.");

  const Tuple reads = reads_of_stage(map.values(), sum);
  const ir::ExprMap<Expr> element =
      at_indices(sum.definition.axes, element_read(edit, map, sum, reads));
  Definition merged =
      sum.definition.map([&](const Tuple& all) { return ir::substitute(all, element); });
  merged.axes = map.axes;
  merged.shape = map.shape;
  ir::Epilogue& epilogue = std::get<ir::Reduce>(merged.kind).epilogue.emplace();
  for (const Tensor& result : sum.results)
    epilogue.totals.push_back(ir::make_variable(result.name(), result.dtype()));
  epilogue.values =
      with_values(map.values(), reads, sum, {epilogue.totals.begin(), epilogue.totals.end()});
  stage.definition = std::move(merged);
  reset_loops(stage);
}

void compute_with(const Edit& edit) {
  State& state = edit.state;
  const size_t own = edit.stage_index(), other = edit.stage_of(edit.other(0));
  StageState &stage = state.stages[own], &sibling = state.stages[other];
  if (own == other) edit.refuse("the two are one stage already.");
  if (sibling.definition.is<ir::Scan>())
    return compute_with_scan(
        edit, state.scans[static_cast<size_t>(scan_of(state, other) - state.scans.data())]);
  for (const StageState* each : {&stage, &sibling}) {
    require_map(edit, *each);
    require_plain_storage(edit, *each);
  }
  if (!std::ranges::equal(stage.results[0]->steps, sibling.results[0]->steps, ir::ByIdentity()))
    edit.refuse("only one of the two lies in a scan's step. Leave the two apart.");
  if (!std::ranges::equal(stage.definition.shape, sibling.definition.shape, ir::ByIdentity()))
    edit.refuse("{} has another shape. Leave the two apart.", sibling.name);

  const std::array both{own, other};
  const auto first = std::ranges::find_first_of(state.order, both);
  const auto last = std::find_first_of(first + 1, state.order.end(), both.begin(), both.end());
  const std::unordered_set<size_t> between = dependents(state, first, last);
  state.stages[*last].definition.kind =
      ir::Map{values_after(edit, state.stages[*first], state.stages[*last], between)};

  const Tuple axes(stage.definition.axes.begin(), stage.definition.axes.end());
  for (const Expr& value :
       ir::substitute(sibling.definition.values(), at_indices(sibling.definition.axes, axes)))
    std::get<ir::Map>(stage.definition.kind).values.push_back(value);
  for (const Tensor& result : sibling.results) {
    stage.results.push_back(result);
    state.stage_index[result] = own;
  }
  stage.is_output = stage.is_output || sibling.is_output;
  for (StageState& each : state.stages) {
    if (each.lifted_from == other) each.lifted_from = own;
  }
  // The merged stage runs after what either needs, and before what needs either.
  *last = own;
  const std::vector<size_t> old(first + 1, last + 1);
  const auto waits = [&](size_t s) { return between.contains(s); };
  std::ranges::copy_if(old, std::ranges::remove_copy_if(old, first + 1, waits).out, waits);
  state.order.erase(first);
}

}  // namespace tenter::scheduling
