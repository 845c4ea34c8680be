// Weighs each store of a lowered function by how often it runs.
#include "inspect/work.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/print.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "schedule/scans.h"

namespace tenter::inspect {
namespace {

using ir::Op;

double operations_in(const Tuple& values) {
  double count = 0;
  ir::visit(values, [&](const Expr& e) {
    if (e->op == Op::Read || e->op == Op::Load || e->op == Op::MaskedLoad) return false;
    if (!e->args.empty() && (e->reads_memory() || e.dtype().is_float())) ++count;
    if (e->op == Op::Fma) ++count;
    return true;
  });
  return count;
}

double traffic_of(const ir::Buffer& buffer) {
  return buffer->scope == Scope::Local ? 0 : buffer->dtype.bytes();
}

// The points that a definition asks for: its elements, times the terms of each.
double points_of(const scheduling::StageState& stage, Sizes values) {
  const ir::Definition& definition = stage.definition;
  Space space;
  const auto add = [&](const Var& axis, const Expr& begin, const Expr& extent) {
    space.extents.push_back(ir::substitute(extent, values));
    space.variables.push_back(ir::make_variable(axis.name()));
    values.emplace(axis, ir::substitute(begin, values) + space.variables.back());
  };
  for (const Axis& step : scheduling::steps_around(stage))
    add(step, ir::constant(i64, 0), step.extent());
  for (size_t d = 0; d < definition.axes.size() && !definition.is<ir::Scatter>(); ++d) {
    add(definition.axes[d], ir::constant(i64, 0), definition.shape[d]);
  }
  if (definition.reduction()) {
    for (const ir::Domain& part : definition.reduction()->domain)
      add(part.axis, part.begin, part.extent);
  }
  return count_points(space);
}

class WorkCounter {
 public:
  WorkCounter(const scheduling::State& schedule, const Function& function, const Sizes& sizes)
      : sizes_(sizes) {
    for (const size_t place : schedule.order) {
      const scheduling::StageState& stage = schedule.stages[place];
      if (place_of_.emplace(stage.name, work.stages.size()).second) {
        work.stages.push_back({stage.name, stage.is_inlined});
      }
      work.stages[place_of_[stage.name]].is_inlined &= stage.is_inlined;
      tallies_[stage.name].needed += points_of(stage, sizes);
    }
    for (const auto& [buffer, is_output] : function->parameters) {
      add_buffer(buffer, is_output ? "output" : "input");
    }
    walk(function->body, {.stage = work.stages.empty() ? "" : work.stages[0].name});
    count_repeats(schedule);
  }

  Work work;

 private:
  struct Place {
    std::string stage, loop = {};
    Space space = {};
    bool is_vector = false;
  };
  struct Tally {
    double needed = 0, computed = 0;  // points of the definition
    double busiest_scalar = 0;
  };

  void walk(const ir::Stmt& stmt, Place place) {
    if (const auto* store = ir::as<ir::Store>(stmt)) return add_store(*store, place);
    if (const auto* branch = ir::as<ir::If>(stmt)) {
      place.space.conditions.push_back(ir::substitute(branch->condition, sizes_));
      walk(branch->then, place);
      place.space.conditions.back() = !place.space.conditions.back();
      return walk(branch->otherwise, place);
    }
    if (const auto* produce = ir::as<ir::Produce>(stmt)) place.stage = produce->stage;
    if (const auto* loop = ir::as<ir::For>(stmt)) {
      place.space.variables.push_back(loop->variable);
      place.space.extents.push_back(ir::substitute(loop->extent, sizes_));
      place.loop = loop->variable.name();
      place.is_vector = loop->kind == ir::LoopKind::Vector || place.is_vector;
    }
    if (const auto* allocation = ir::as<ir::Allocate>(stmt)) {
      for (const ir::Buffer& buffer : allocation->buffers) {
        add_buffer(buffer, place.loop.empty() ? "whole call" : "each " + ir::printable(place.loop));
      }
    }
    for (const ir::Stmt& child : ir::children(stmt)) walk(child, place);
  }

  void add_buffer(const ir::Buffer& buffer, std::string place) {
    double bytes = buffer->dtype.bytes();
    for (const Expr& extent : ir::substitute(buffer->shape, sizes_)) {
      bytes *= static_cast<double>(std::max<int64_t>(extent.as_int().value_or(0), 0));
    }
    work.buffers.push_back({buffer, std::move(place), bytes});
  }

  void add_store(const ir::Store& store, const Place& place) {
    StageWork& stage = work.stages[place_of_.at(place.stage)];
    Tally& tally = tallies_[place.stage];
    const double runs = count_points(place.space);
    Tuple values;
    for (const ir::Write& write : store.writes) {
      values.push_back(write.value);
      stage.stored += runs * traffic_of(write.buffer);
    }
    for (const Op op : {Op::Load, Op::MaskedLoad}) {
      for (const Expr& load : ir::find_all(values, op))
        stage.loaded += runs * traffic_of(load->buffer());
    }
    const double operations = runs * operations_in(values), steps = operations + runs;
    stage.operations += operations;
    stage.steps += steps;
    tally.computed = std::max(tally.computed, runs);
    if (place.is_vector) return;
    stage.scalar_steps += steps;
    if (steps > tally.busiest_scalar) stage.scalar_loop = place.loop;
    tally.busiest_scalar = std::max(tally.busiest_scalar, steps);
  }

  // An inlined stage is computed once for each read of it, so readers go first.
  void count_repeats(const scheduling::State& schedule) {
    for (const size_t place : std::views::reverse(schedule.order)) {
      const scheduling::StageState& stage = schedule.stages[place];
      const Tally tally = tallies_[stage.name];
      StageWork& counts = work.stages[place_of_[stage.name]];
      counts.repeats = tally.needed > 0 ? tally.computed / tally.needed : 0;
      if (counts.is_inlined) {
        counts.steps = counts.operations =
            tally.computed * operations_in(stage.definition.values());
      }
      for (const Expr& read : ir::find_all(stage.definition.expressions(), Op::Read)) {
        const scheduling::StageState* producer = schedule.stage_of(read->tensor());
        if (producer && producer->is_inlined) tallies_[producer->name].computed += tally.computed;
      }
    }
  }

  const Sizes& sizes_;
  std::map<std::string, size_t> place_of_;  // loop IR knows a stage by its name alone
  std::map<std::string, Tally> tallies_;
};

}  // namespace

double Work::total(double StageWork::* count) const {
  double sum = 0;
  for (const StageWork& stage : stages) sum += stage.is_inlined ? 0 : stage.*count;
  return sum;
}

Work count_work(const scheduling::State& schedule, const Function& function, const Sizes& sizes) {
  return WorkCounter(schedule, function, sizes).work;
}

}  // namespace tenter::inspect
