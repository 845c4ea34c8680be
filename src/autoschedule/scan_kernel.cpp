// Finds the stages of a scan, and the dimensions along which it may be cut.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "autoschedule/numbers.h"
#include "autoschedule/scans.h"
#include "ir/limits.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "schedule/scans.h"

namespace tenter::autoschedule {
namespace {

// A cut may repeat, in each tile, this many times the work of one of its indices.
constexpr double kMostRepeated = 4;

// The state's own element counts as a read of the previous one, whose place it takes.
Tuple reads_and_replaced(const Definition& definition) {
  Tuple reads = ir::find_all(definition.expressions(), ir::Op::Read);
  if (const auto* scan = std::get_if<ir::Scan>(&definition.kind)) {
    const Tuple axes(definition.axes.begin(), definition.axes.end());
    reads.push_back(scan->previous(ir::without(axes, scan->position)));
  }
  return reads;
}

// For each stage, the dimension that all its readers index by their own part of one cut.
std::vector<std::optional<size_t>> followers_of(const scheduling::State& schedule,
                                                const std::vector<StepStage>& stages,
                                                const scheduling::Dimensions& members) {
  std::unordered_map<size_t, std::optional<size_t>> read_at;
  std::vector<std::optional<size_t>> found;
  for (const StepStage& stage : stages) {
    const ir::Carry* carry = stage.definition.carry();
    const bool is_whole = stage.definition.is<ir::Scatter>() || stage.definition.is<ir::Scan>() ||
                          (carry != nullptr && read_at[stage.stage] == carry->dimension);
    const std::optional<size_t> own = stage.position ? members.at(stage.stage)
                                      : is_whole     ? std::nullopt
                                                     : read_at[stage.stage];
    found.push_back(own);
    for (const Expr& read : reads_and_replaced(stage.definition)) {
      const auto producer = schedule.stage_index.find(read->tensor());
      if (producer == schedule.stage_index.end()) continue;
      const auto at = own ? plain_dimension(read, stage.definition.axes[*own]) : std::nullopt;
      const auto [known, is_new] = read_at.try_emplace(producer->second, at);
      if (known->second != at) known->second.reset();
    }
  }
  return found;
}

}  // namespace

std::vector<double> StepStage::region(const std::vector<double>& tile) const {
  std::vector<double> extents = estimated_counts(definition.shape);
  if (position) extents[*position] = 1;
  for (size_t d = 0; d < tile.size(); ++d) {
    if (follows[d]) extents[*follows[d]] = std::min(extents[*follows[d]], tile[d]);
  }
  return extents;
}

double StepStage::elements(const std::vector<double>& tile) const {
  return product_of(region(tile));
}

double StepStage::bytes(const std::vector<double>& tile) const {
  return element_bytes * elements(tile);
}

double StepStage::iterations(const std::vector<double>& tile) const {
  const auto terms = static_cast<double>(points(domain_axes(definition)));
  return runs * terms * (definition.is<ir::Scatter>() ? 1 : elements(tile));
}

bool reads_every_step(const Definition& reader, const Tensor& result, size_t position) {
  return std::ranges::any_of(
      ir::find_all(reader.expressions(), ir::Op::Read), [&](const Expr& read) {
        return read->tensor() == result &&
               (read->args[position]->reads_memory() ||
                std::ranges::any_of(ir::free_variables({read->args[position]}), ir::is_axis));
      });
}

ScanKernel::ScanKernel(const scheduling::State& schedule, const Dataflow& flow,
                       const scheduling::ScanState& scan)
    : step(scan.step) {
  const size_t rank = schedule.stages[scan.lead()].definition.shape.size();
  for (const size_t s : schedule.order | std::views::reverse) {
    const scheduling::StageState& state = schedule.stages[s];
    const Tensor& tensor = state.results[0];
    const auto member = std::ranges::find(scan.members, s, &scheduling::ScanState::Member::stage);
    if (!flow.definitions[s] || (member == scan.members.end() && !ir::is_in_step(tensor, step)))
      continue;
    StepStage& stage = stages.emplace_back(StepStage{s, tensor, *flow.definitions[s]});
    stage.follows.resize(rank);
    for (const Tensor& result : state.results) stage.element_bytes += result.dtype().bytes();
    for (const Axis& inner : scheduling::steps_around(state)) {
      if (inner->variable().serial > step->variable().serial)
        stage.runs *= static_cast<double>(points({inner}));
    }
    if (member == scan.members.end()) continue;
    stage.position = member->position;
    stage.is_recorded =
        state.is_output || !state.definition.is<ir::Scan>() ||
        std::ranges::any_of(flow.readers[s], [&](size_t reader) {
          return reads_every_step(*flow.definitions[reader], tensor, *stage.position);
        });
  }
  whole = lead().region({});

  for (size_t d = 0; d < rank; ++d) {
    if (d == lead().position || lead().definition.shape[d].as_int().value_or(2) < 2) continue;
    const auto members = scheduling::independent_dimensions(schedule, scan, d);
    if (!members) continue;
    const std::vector<std::optional<size_t>> follows = followers_of(schedule, stages, *members);
    double shared_out = 0, repeated = 0;
    bool is_taken = false;
    for (size_t s = 0; s < stages.size(); ++s) {
      (follows[s] ? shared_out : repeated) += stages[s].iterations(whole);
      is_taken = is_taken || (follows[s] && std::ranges::count(stages[s].follows, follows[s]) > 0);
    }
    if (is_taken || repeated > kMostRepeated * shared_out / whole[d]) continue;
    independent.push_back(d);
    for (size_t s = 0; s < stages.size(); ++s) stages[s].follows[d] = follows[s];
  }
}

std::vector<double> ScanKernel::smallest_tile() const {
  std::vector<double> tile = whole;
  for (const size_t d : independent) tile[d] = 1;
  return tile;
}

double ScanKernel::tiles(const std::vector<double>& tile) const {
  double count = 1;
  for (const size_t d : independent) count *= std::ceil(whole[d] / tile[d]);
  return count;
}

double ScanKernel::bytes(const std::vector<double>& tile) const {
  double total = 0;
  for (const StepStage& stage : stages) total += stage.position ? 0 : stage.bytes(tile);
  return total;
}

bool ScanKernel::is_stream(const StepStage& reader, const Expr& read) const {
  return read->tensor()->steps.empty() &&
         (ir::uses(read, step) ||
          (reader.position && ir::uses(read, reader.definition.axes[*reader.position])));
}

std::optional<size_t> ScanKernel::dimension_to_transpose(const StepStage& reader, const Expr& read,
                                                         const Axis& axis) const {
  if (reader.is_previous() || !read->tensor()->steps.empty() || is_stream(reader, read) ||
      read->args.size() == ir::kMaxRank || stride_of(read, axis).value_or(0) <= 1) {
    return std::nullopt;
  }
  return plain_dimension(read, axis);
}

Stage copy_for(Schedule& schedule, const ScanKernel& kernel, const Tensor& tensor) {
  std::vector<Tensor> pending, readers;
  for (const StepStage& stage : kernel.stages) pending.push_back(stage.tensor);
  std::unordered_set<Tensor> seen;
  for (size_t next = 0; next < pending.size(); ++next) {
    for (const Tensor& input : schedule->stage_of(pending[next])->definition.inputs()) {
      const scheduling::StageState* producer = schedule->stage_of(input);
      if (input == tensor) readers.push_back(pending[next]);
      if (producer != nullptr && producer->is_inlined && seen.insert(input).second)
        pending.push_back(input);
    }
  }
  return schedule[schedule.cache_read(tensor, Scope::Global, readers)];
}

}  // namespace tenter::autoschedule
