// cache_read, widen, cache_write and recompute.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/dtypes.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"
#include "tenter/format.h"

namespace tenter::scheduling {
namespace {

std::string cache_name(const std::string& source, Scope scope) {
  return source + (scope == Scope::Global   ? ".global"
                   : scope == Scope::Shared ? ".shared"
                                            : ".local");
}

// Axes for a copy of `tensor`, named as `reader` indexes it: B[k, j] is copied over k and j.
std::vector<Axis> copy_axes(const Tensor& tensor, const Definition& reader) {
  const Tuple reads = ir::find_all(reader.expressions(), ir::Op::Read);
  const Expr& read =
      *std::ranges::find_if(reads, [&](const Expr& e) { return e->tensor() == tensor; });
  std::vector<Axis> axes;
  for (size_t d = 0; d < read->args.size(); ++d) {
    const std::vector<Var> used = ir::free_variables({read->args[d]});
    std::string name = used.empty() || used[0]->variable().is_size ? "" : used[0].name();
    const auto is_taken = [&](const Axis& axis) { return axis.name() == name; };
    if (name.empty() || std::ranges::any_of(axes, is_taken)) name = fmt::format("i{}", d);
    axes.push_back(ir::make_axis(name, ir::constant(i64, 0), tensor.shape()[d]));
  }
  return axes;
}

// `reader`, with the formulas of the inlined stages through which it reads `source`.
Definition with_reads_of(const Tensor& source, const Definition& reader, const State& state) {
  const auto expand = [&](const Expr& e) {
    if (e->op != ir::Op::Read) return e;
    const Tuple formula = with_inlined(state, Tuple{e});
    const auto is_source = [&](const Expr& read) { return read->tensor() == source; };
    return std::ranges::any_of(ir::find_all(formula, ir::Op::Read), is_source) ? formula[0] : e;
  };
  return reader.map([&](const Tuple& all) { return ir::rewrite(all, expand); });
}

}  // namespace

void cache_read(const Edit& edit) {
  const Tensor source = edit.state.tensors[edit.step.tensor];
  const bool widens = edit.step.primitive == Primitive::Widen;
  const Scope scope = widens ? Scope::Global : edit.scope();
  const DType own = source.dtype();
  const DType dtype =
      widens ? ir::kDTypes[edit.number(0, 0, std::ssize(ir::kDTypes) - 1, "the type")] : own;
  if (widens && !ir::holds_every(dtype, own)) {
    edit.refuse("{} is no wider type that holds every {}. Choose one that is, or use cache_read.",
                dtype, own);
  }
  if (edit.step.others.empty()) edit.refuse("list at least one reader.");
  std::vector<size_t> readers;
  std::vector<Definition> expanded;
  for (const size_t tensor : edit.step.others) {
    readers.push_back(edit.stage_of(tensor));
    const StageState& reader = edit.state.stages[readers.back()];
    const bool is_indirect =
        std::ranges::count(reader.definition.inputs(), source) == 0 && !holds_state(reader);
    expanded.push_back(is_indirect ? with_reads_of(source, reader.definition, edit.state)
                                   : reader.definition);
    const std::vector<Tensor> inputs = expanded.back().inputs();
    if (std::ranges::find(inputs, source) != inputs.end()) continue;
    std::vector<std::string> names;
    for (const Tensor& input : inputs) names.push_back(input.name());
    edit.refuse(
        "{} does not read {}; it reads: {}. After cache_write or rfactor, name the new stage "
        "as the reader.",
        reader.name, source.name(), fmt::format("{}", fmt::join(names, ", ")));
  }

  const std::vector<Axis> axes = copy_axes(source, expanded[0]);
  const Definition copy{axes, source.shape(), ir::Map{{cast(dtype, reads_of({source}, axes)[0])}}};
  const std::string name =
      widens ? fmt::format("{}.{}", source.name(), dtype) : cache_name(source.name(), scope);
  const Tensor cache = insert_stage(edit, name, copy, scope, readers)[0];
  const auto is_read = [](const Expr& e, const Tensor& tensor) {
    return e->op == ir::Op::Read && e->tensor() == tensor;
  };
  const auto redirect = [&](const Expr& e) {
    if (is_read(e, source)) return cast(own, cache(e->args));
    // A cast to a type that holds the value needs no cast back before it.
    const bool casts_twice = e->op == ir::Op::Cast && e->args[0]->op == ir::Op::Cast &&
                             e->args[0].dtype() == own && is_read(e->args[0]->args[0], cache);
    return casts_twice && ir::holds_every(e.dtype(), own) ? cast(e.dtype(), e->args[0]->args[0])
                                                          : e;
  };
  for (size_t r = 0; r < readers.size(); ++r) {
    edit.state.stages[readers[r]].definition =
        expanded[r].map([&](const Tuple& all) { return ir::rewrite(all, redirect); });
  }
}

void cache_write(const Edit& edit) {
  const Scope scope = edit.scope();
  if (edit.stage().is_inlined) edit.refuse("the stage is inlined. Call compute_root on it first.");
  if (holds_state(edit.stage())) require_free_of_scan(edit, edit.stage_index());
  if (const auto work = work_on_loops(edit.state, edit.stage())) {
    edit.refuse("{}, and that would be lost. Call cache_write first.", *work);
  }
  const std::vector<Tensor> cache =
      insert_stage(edit, cache_name(edit.stage().name, scope), edit.stage().definition, scope,
                   {edit.stage_index()});
  StageState& stage = edit.stage();
  stage.definition.kind = ir::Map{reads_of(cache, stage.definition.axes)};
  reset_loops(stage);
}

void recompute(const Edit& edit) {
  require_free_of_scan(edit, edit.stage_index());
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding a stage moves the others
  const StageState original = edit.stage();
  if (original.is_inlined) edit.refuse("the stage is inlined, so each reader computes it already.");
  if (original.definition.carry())
    edit.refuse("it carries its totals, and that would be lost. Call recompute first.");
  if (edit.step.others.empty()) edit.refuse("list at least one reader.");
  const auto is_result = [&](const Tensor& t) {
    return std::ranges::count(original.results, t) > 0;
  };
  std::vector<size_t> readers;
  std::vector<Definition> expanded;
  for (const size_t tensor : edit.step.others) {
    readers.push_back(edit.stage_of(tensor));
    const StageState& reader = edit.state.stages[readers.back()];
    if (holds_state(reader)) require_free_of_scan(edit, readers.back());
    expanded.push_back(with_inlined(edit.state, reader.definition));
    if (std::ranges::none_of(expanded.back().inputs(), is_result)) {
      edit.refuse("{} does not read it, itself or through inlined stages. Inline those between.",
                  reader.name);
    }
  }

  const std::vector<Tensor> copies =
      insert_stage(edit, original.name + ".again", original.definition, Scope::Global, readers);
  const auto redirect = [&](const Expr& e) {
    const bool reads_it = e->op == ir::Op::Read && is_result(e->tensor());
    return reads_it ? copies[original.place_of(e->tensor())](e->args) : e;
  };
  for (size_t r = 0; r < readers.size(); ++r) {
    edit.state.stages[readers[r]].definition =
        expanded[r].map([&](const Tuple& all) { return ir::rewrite(all, redirect); });
  }
}

}  // namespace tenter::scheduling
