// split, fuse, skew and reorder.
#include <algorithm>
#include <ranges>
#include <set>

#include "ir/arith/simplify.h"
#include "ir/limits.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"
#include "schedule/scans.h"

namespace tenter::scheduling {
namespace {

// The place of a loop that is about to be replaced, with all that was asked of it.
size_t replaceable_position(const Edit& edit, size_t place) {
  const size_t position = edit.position(place);
  if (const auto work = work_on_loop(edit.state, edit.stage().axes[edit.axis(place)])) {
    edit.refuse("{}, and that would be lost. Reshape the loops first.", *work);
  }
  return position;
}

void require_one_kind(const Edit& edit) {
  if (edit.stage().definition.is<ir::Scatter>()) return;  // a scatter has no init among its loops
  const auto is_ordered = [&](size_t axis) {
    return edit.stage().axes[axis].axis_kind == AxisKind::Ordered;
  };
  if (std::ranges::any_of(edit.step.axes, is_ordered) &&
      !std::ranges::all_of(edit.step.axes, is_ordered))
    edit.refuse("a scan's steps keep a loop of their own. Use axes of one kind.");
  const auto is_reduce = [&](size_t axis) { return edit.stage().axes[axis].is_reduce(); };
  const auto reduce = std::ranges::find_if(edit.step.axes, is_reduce);
  const auto spatial = std::ranges::find_if_not(edit.step.axes, is_reduce);
  if (reduce != edit.step.axes.end() && spatial != edit.step.axes.end()) {
    edit.refuse("{} is a reduce axis and {} is spatial. Use axes of one kind, or rfactor first.",
                edit.name(*reduce), edit.name(*spatial));
  }
}

// A part's value is multiplied by the factors of each split above it, and that must not wrap.
void require_small_factors(const Edit& edit, const Split& added) {
  double product = 1;
  size_t axis = added.parts[0];
  const auto climb = [&](const Split& split) {
    if (std::ranges::count(split.parts, axis) == 0) return;
    for (const int64_t factor : split.factors) product *= static_cast<double>(factor);
    axis = split.parent;
  };
  climb(added);
  for (const Relation& relation : edit.stage().relations | std::views::reverse) {
    if (const auto* split = std::get_if<Split>(&relation)) climb(*split);
  }
  if (product > ir::kMaxExtent) {
    edit.refuse("the factors that {} is split by would multiply to more than {}. Use smaller ones.",
                edit.name(axis), ir::kMaxExtent);
  }
}

// Adds the axes that `relation` makes, as the loops at `position`, in place of its inputs.
void relate(const Edit& edit, const Relation& relation, size_t position,
            const std::vector<std::string>& names) {
  StageState& stage = edit.stage();
  const std::vector<size_t> inputs = inputs_of(relation), outputs = outputs_of(relation);
  if (stage.loops.size() + outputs.size() - inputs.size() > ir::kMaxLoopDepth) {
    edit.refuse("a nest may have at most {} loops.", ir::kMaxLoopDepth);
  }
  Tuple extents;
  for (const AxisState& axis : stage.axes) extents.push_back(axis.axis.extent());
  if (const auto* fuse = std::get_if<Fuse>(&relation)) {
    double count = 1;
    for (const size_t part : fuse->parts)
      count *= static_cast<double>(extents[part].as_int().value_or(1));
    if (count > ir::kMaxElements)
      edit.refuse("the loop would pass {} iterations.", ir::kMaxElements);
  }
  extents.resize(extents.size() + outputs.size(), ir::constant(i64, 1));
  derive_extents(relation, extents);

  // Only a scatter's loops may mix kinds, and then their iterations collide.
  AxisKind kind = AxisKind::Spatial;
  for (const size_t axis : edit.step.axes) kind = std::max(kind, stage.axes[axis].axis_kind);
  for (size_t o = 0; o < outputs.size(); ++o) {
    const Expr extent = arith::simplify(extents[outputs[o]], arith::Facts());
    stage.axes.push_back({ir::make_axis(names[o], ir::constant(i64, 0), extent), kind});
  }
  const auto first = stage.loops.begin() + static_cast<ptrdiff_t>(position);
  stage.loops.insert(stage.loops.erase(first, first + std::ssize(inputs)), outputs.begin(),
                     outputs.end());
  stage.relations.push_back(relation);
}

}  // namespace

void split_loop(const Edit& edit) {
  const size_t position = replaceable_position(edit, 0);
  const bool by_parts = edit.step.primitive == Primitive::SplitParts;
  const size_t count = by_parts ? 1 : std::max<size_t>(edit.step.numbers.size(), 1);
  Split split{edit.axis(0), {}, {}, by_parts};
  int64_t room = ir::kMaxExtent;
  for (size_t f = 0; f < count; ++f) {
    split.factors.push_back(edit.number(f, 1, room, "a factor"));
    room /= split.factors.back();
  }
  std::vector<std::string> names;
  for (size_t p = 0; p <= count; ++p) {
    split.parts.push_back(edit.stage().axes.size() + p);
    const std::string role = p == 0       ? "outer"
                             : p == count ? "inner"
                             : count == 2 ? "middle"
                                          : std::to_string(p);
    names.push_back(fmt::format("{}.{}", edit.name(split.parent), role));
  }
  require_small_factors(edit, split);
  relate(edit, split, position, names);
}

void fuse_loops(const Edit& edit) {
  const size_t first = replaceable_position(edit, 0);
  std::string name = edit.name(edit.axis(0));
  for (size_t place = 1; place < edit.step.axes.size(); ++place) {
    if (replaceable_position(edit, place) != first + place) {
      edit.refuse("{} is not the loop directly inside {}. Reorder them first.",
                  edit.name(edit.axis(place)), edit.name(edit.axis(place - 1)));
    }
    name += "." + edit.name(edit.axis(place));
  }
  require_one_kind(edit);
  constexpr size_t kLongName = 24;
  name = name.size() > kLongName ? "fused" : name + ".fused";
  relate(edit, Fuse{edit.step.axes, edit.stage().axes.size()}, first, {name});
}

void skew_loop(const Edit& edit) {
  const size_t position = replaceable_position(edit, 0);
  if (edit.position(1) == position) edit.refuse("a loop cannot be skewed by itself.");
  if (edit.stage().definition.is<ir::Scan>())
    edit.refuse("a scan's loops must cut it into boxes. Split and reorder them instead.");
  require_one_kind(edit);
  constexpr int64_t kMostSkew = 1024;
  const int64_t factor = edit.number(0, -kMostSkew, kMostSkew, "the factor");
  if (factor == 0) edit.refuse("a factor of 0 changes nothing. Leave the step out.");
  if (edit.stage().axes[edit.axis(1)].is_reduce() && edit.position(1) > position) {
    require_free_order(edit);
  }
  relate(edit, Skew{edit.axis(0), edit.axis(1), factor, edit.stage().axes.size()}, position,
         {edit.name(edit.axis(0)) + ".skewed"});
}

void reorder_loops(const Edit& edit) {
  std::set<size_t> positions;
  for (size_t place = 0; place < edit.step.axes.size(); ++place) {
    if (!positions.insert(edit.position(place)).second) {
      edit.refuse("{} is listed twice. List each loop once.", edit.name(edit.axis(place)));
    }
  }
  StageState reordered = edit.stage();
  size_t place = 0;
  for (const size_t position : positions) reordered.loops[position] = edit.axis(place++);
  if (reordered.term_loops() != edit.stage().term_loops()) require_free_order(edit);
  if (reordered.ordered_loops() != edit.stage().ordered_loops())
    edit.refuse("this changes the order of a scan's steps. Keep their outer part outside.");
  if (const ScanState* scan = scan_led_by(edit.state, edit.stage_index()))
    cuts_of(edit.state, *scan, reordered, edit.origin);
  edit.stage().loops = reordered.loops;
}

}  // namespace tenter::scheduling
