// Starts with every product and its maps as transients, and drops those with other readers.
#include "autoschedule/transients.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/contraction.h"
#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "autoschedule/dataflow.h"
#include "ir/limits.h"
#include "ir/walk.h"

namespace tenter::autoschedule {
namespace {

// Whether each of the last two axes picks a row of one operand.
bool is_table_of_pairs(const ir::Definition& definition) {
  const auto product = analysis::find_contraction(definition);
  if (!product || !product->is_rectangular || definition.axes.size() < 2 ||
      definition.epilogue() != nullptr || definition.reduction()->domain.size() != 1 ||
      !analysis::has_plain_bounds(definition))
    return false;
  const Axis &a = definition.axes.end()[-2], &b = definition.axes.back();
  return (product->rows.contains(a) && product->columns.contains(b)) ||
         (product->rows.contains(b) && product->columns.contains(a));
}

bool has_same_shape(const ir::Definition& a, const ir::Definition& b) {
  return std::ranges::equal(a.shape, b.shape, ir::ByIdentity());
}

// Whether a map reads a stage of its own shape, and only at its own element.
bool follows(const ir::Definition& map, const scheduling::StageState& producer) {
  const auto is_own = [](const Expr& index, const Axis& axis) {
    return index.same_as(axis) || (index.as_int() == 0 && axis.extent().as_int() == 1);
  };
  const auto is_elsewhere = [&](const Expr& read) {
    return std::ranges::count(producer.results, read->tensor()) > 0 &&
           !std::ranges::equal(read->args, map.axes, is_own);
  };
  return map.is<ir::Map>() && has_same_shape(map, producer.definition) &&
         !analysis::has_inner_reduction(map) &&
         std::ranges::none_of(analysis::reads_in(map), is_elsewhere);
}

}  // namespace

Transients::Transients(const scheduling::State& schedule,
                       const std::function<bool(size_t stage)>& is_free)
    : schedule_(schedule), is_transient_(schedule.stages.size()), readers_(schedule.stages.size()) {
  const auto takes_part = [&](size_t s) {
    return !is_in_scan(schedule, s) && (!is_free || is_free(s));
  };
  for (const size_t s : schedule.order) {
    const scheduling::StageState& stage = schedule.stages[s];
    bool is_pairwise = is_table_of_pairs(stage.definition);
    for (const Tensor& input : stage.definition.inputs()) {
      const auto found = schedule.stage_index.find(input);
      if (found == schedule.stage_index.end()) continue;
      const size_t producer = found->second;
      if (readers_[producer].empty() || readers_[producer].back() != s)
        readers_[producer].push_back(s);
      if (is_transient_[producer] && follows(stage.definition, schedule.stages[producer]))
        is_pairwise = true;
    }
    // A product that reads a transient is its sink.
    is_transient_[s] = is_pairwise && !stage.is_output && takes_part(s) &&
                       (stage.definition.is<ir::Map>() || transient_reads(s).empty());
  }
  for (const size_t s : schedule.order | std::views::reverse) {
    const auto keeps_it_transient = [&](size_t reader) {
      return is_transient_[reader] ? follows(schedule.stages[reader].definition, schedule.stages[s])
                                   : takes_part(reader) && as_sink(reader).has_value();
    };
    is_transient_[s] = is_transient_[s] && std::ranges::all_of(readers_[s], keeps_it_transient);
  }
  for (const size_t s : schedule.order) {
    if (const auto sink = is_transient_[s] ? std::nullopt : as_sink(s)) sinks_.push_back(*sink);
  }
  is_partly_unread_.resize(schedule.stages.size());
  for (const Sink& sink : sinks_) {
    if (analysis::has_terms_by_blocks(schedule.stages[sink.stage].definition, ir::kMaxExtent))
      continue;
    for (const size_t s : needed_by(sink)) is_partly_unread_[s] = true;
  }
}

std::optional<size_t> Transients::stage_of(const Expr& read) const {
  const auto found = schedule_.stage_index.find(read->tensor());
  return found == schedule_.stage_index.end() ? std::nullopt : std::optional(found->second);
}

Tuple Transients::transient_reads(size_t stage) const {
  Tuple reads = ir::find_all(schedule_.stages[stage].definition.expressions(), ir::Op::Read);
  std::erase_if(reads, [&](const Expr& read) {
    const std::optional<size_t> producer = stage_of(read);
    return !producer || !is_transient_[*producer];
  });
  return reads;
}

std::optional<Sink> Transients::as_sink(size_t stage) const {
  const ir::Definition& definition = schedule_.stages[stage].definition;
  if (!definition.is<ir::Reduce>()) return {};
  const Tuple reads = transient_reads(stage);
  const ir::Reduction& reduction = *definition.reduction();
  if (reads.size() != 1 || reduction.domain.empty() || definition.epilogue() != nullptr ||
      !definition.laws().is_trusted || analysis::has_inner_reduction(definition) ||
      !reduction.where->is_pure() || analysis::has_bounds_from_data(reduction))
    return {};

  const Expr& read = reads[0];
  const size_t last = read->args.size() - 1;
  const auto along = analysis::plain_dimension(read, reduction.domain.back().axis);
  const auto is_pure = [](const Expr& index) { return index->is_pure(); };
  if (!along || *along + 1 < last || !std::ranges::all_of(read->args, is_pure)) return {};
  const auto row = std::ranges::find_if(definition.axes, [&](const Axis& axis) {
    return analysis::plain_dimension(read, axis) == 2 * last - 1 - *along;
  });
  if (row == definition.axes.end()) return {};

  Sink sink{stage, read, static_cast<size_t>(row - definition.axes.begin()), {}};
  const auto unused = std::ranges::count_if(
      definition.axes, [&](const Axis& axis) { return !ir::uses(read, axis); });
  if (unused == 0) return sink;
  const auto product = analysis::find_contraction(definition);
  if (!product || unused != 1 || ir::uses(read, definition.axes.back())) return {};
  sink.other = product->operands[product->operands[0].same_as(read) ? 1 : 0];
  const bool is_plain = analysis::plain_dimension(*sink.other, definition.axes.back()) &&
                        analysis::plain_dimension(*sink.other, reduction.domain.back().axis);
  return is_plain && !ir::uses(*sink.other, *row) ? std::optional(sink) : std::nullopt;
}

std::vector<size_t> Transients::needed_by(const Sink& sink) const {
  std::vector<size_t> needed{stage_of(sink.read).value()};
  for (size_t next = 0; next < needed.size(); ++next) {
    for (const Expr& read : transient_reads(needed[next])) {
      const size_t producer = stage_of(read).value();
      if (std::ranges::count(needed, producer) == 0) needed.push_back(producer);
    }
  }
  return needed;
}

bool Transients::is_sink(size_t stage) const {
  return std::ranges::count(sinks_, stage, &Sink::stage) > 0;
}

bool Transients::is_large(size_t product) const {
  const ir::Definition& definition = schedule_.stages[product].definition;
  const int64_t depth = analysis::points(analysis::domain_axes(definition));
  // Unread elements are skipped only if it is computed by tiles, so tiling then pays sooner.
  const int64_t most = is_partly_unread_[product] ? depth : 4 * depth;
  const auto is_long = [&](const Expr& side) { return side.as_int().value_or(INT64_MAX) > most; };
  return depth <= kMostTransientDepth && is_long(definition.shape.end()[-2]) &&
         is_long(definition.shape.back());
}

std::vector<size_t> Transients::kernel_of(size_t product) const {
  constexpr size_t kMostStages = 16;
  std::vector<size_t> stages;
  std::set<size_t> reached{product};
  int sinks = 0;
  for (auto s = std::ranges::find(schedule_.order, product); !reached.empty(); ++s) {
    if (reached.erase(*s) == 0) continue;
    const scheduling::StageState& stage = schedule_.stages[*s];
    stages.push_back(*s);
    sinks += is_sink(*s) ? 1 : 0;
    const bool is_map = stage.definition.is<ir::Map>();
    if ((!is_map && *s != product && !is_sink(*s)) || stages.size() > kMostStages ||
        is_in_scan(schedule_, *s))
      return {};
    if (reached.empty() && !is_transient_[*s]) {
      // Where sinks meet in a map, that must not be inlined into several readers.
      if (!is_large(product) && !(is_map && sinks > 1)) return {};
      // Its only reader takes its place, if it can be inlined there or be an epilogue.
      for (size_t last = *s; !schedule_.stages[last].is_output && readers_[last].size() == 1;) {
        const size_t next = readers_[last][0];
        if (is_in_scan(schedule_, next) ||
            !follows(schedule_.stages[next].definition, schedule_.stages[last]))
          break;
        stages.push_back(last = next);
      }
      return stages;
    }
    if (stage.is_output) return {};
    reached.insert(readers_[*s].begin(), readers_[*s].end());
  }
  return {};
}

std::vector<std::vector<size_t>> Transients::kernels() const {
  std::vector<std::vector<size_t>> all;
  for (const size_t s : schedule_.order) {
    if (!is_transient_[s] || !schedule_.stages[s].definition.reduction()) continue;
    if (std::vector<size_t> stages = kernel_of(s); !stages.empty())
      all.push_back(std::move(stages));
  }
  return all;
}

}  // namespace tenter::autoschedule
