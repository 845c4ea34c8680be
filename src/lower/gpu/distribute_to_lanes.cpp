// Gives each lane the iterations whose elements it holds, and shrinks the buffers to match.
#include "lower/gpu/distribute_to_lanes.h"

#include <algorithm>
#include <utility>

#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;
using namespace target;

// The elements that `root` reads and writes, as Loads.
Tuple elements_touched(const Stmt& root) {
  Tuple elements;
  visit(root, [&](const Stmt& stmt) {
    std::ranges::copy(find_all(expressions(stmt), Op::Load), std::back_inserter(elements));
    if (const auto* store = as<Store>(stmt)) {
      for (const Write& write : store->writes)
        elements.push_back(load(write.buffer, write.indices));
    }
    return true;
  });
  return elements;
}

class Distributor {
 public:
  Distributor(std::string name, const MatrixUnit& unit, std::vector<Distributed> sums)
      : name_(std::move(name)),
        unit_(unit),
        digits_{unit.c.rows, unit.c.columns},
        distributed_(std::move(sums)) {}

  Stmt run(const Stmt& kernel, const arith::Facts& facts) {
    size_t known = 0;
    const Stmt whole = with_loops_of_one(kernel);
    Stmt result = whole;
    while (std::exchange(known, distributed_.size()) != distributed_.size())
      result = distribute(whole, facts, {});
    for (const Distributed& spread : distributed_) result = shrink(result, spread);
    return result;
  }

 private:
  // The enclosing loops over rows and over columns.
  struct Inside {
    std::array<const For*, 2> loops = {};
    bool binds_lanes = false;
  };

  [[noreturn]] void reject(const Buffer& buffer) const {
    refuse<ScheduleError>(
        "tensorize in stage {}: each lane of a warp holds a part of {}, so it can only be used "
        "element by element, in a loop over its rows and one over its columns that are neither "
        "split nor bound. For any other use, give the product Scope::Shared.",
        name_, buffer->name);
  }

  const Distributed* find(const Buffer& buffer) const {
    const auto found = std::ranges::find(distributed_, buffer, &Distributed::buffer);
    return found == distributed_.end() ? nullptr : &*found;
  }

  std::optional<size_t> along(const Tuple& indices, const For* loop, size_t side) const {
    if (loop == nullptr) return {};
    return dimension_along(indices, loop->variable, extent_of(digits_[side]));
  }

  // Where a product has one row or one column, that index has become 0. It needs a loop again, so
  // that only the lanes that hold it take part.
  Stmt with_loops_of_one(const Stmt& stmt) const {
    Stmt result = map_children(stmt, [&](const Stmt& child) { return with_loops_of_one(child); });
    if (const auto* changed = as<For>(result);
        changed != nullptr && changed->kind == LoopKind::Matrix && !result.same_as(stmt)) {
      return loop(changed->variable, changed->extent, changed->body);
    }
    if (as<Store>(stmt) == nullptr) return result;
    for (const Distributed& spread : distributed_) {
      for (const size_t d : spread.dimensions) {
        const Var only("only");
        bool is_used = false;
        const Stmt indexed = relayout(result, spread.buffer, spread.buffer, [&](Tuple at) {
          if (at[d].as_int() != 0) return at;
          is_used = true;
          at[d] = only;
          return at;
        });
        if (is_used) result = loop(only, 1, indexed);
      }
    }
    return result;
  }

  Stmt distribute(const Stmt& stmt, const arith::Facts& facts, Inside inside) {
    if (as<WarpOp>(stmt) != nullptr) return stmt;
    check(stmt, inside);
    const auto* loop = as<For>(stmt);
    std::optional<size_t> side;
    bool indexes_registers = false;
    for (const Expr& element : loop ? elements_touched(stmt) : Tuple{}) {
      const Distributed* spread = find(element->buffer());
      if (spread == nullptr || !uses(element, loop->variable)) continue;
      indexes_registers = true;
      for (size_t s = 0; s < 2; ++s) {
        if (along(element->args, loop, s) != spread->dimensions[s]) continue;
        if (inside.loops[s] || loop->kind == LoopKind::Bound || cooperates(stmt))
          reject(spread->buffer);
        side = s;
      }
    }
    const bool is_outermost = !inside.loops[0] && !inside.loops[1];
    if (side) inside.loops[*side] = loop;
    if (loop != nullptr && loop->kind == LoopKind::Bound && loop->binding == Gpu::ThreadX) {
      inside.binds_lanes = true;
    }
    Stmt result = arith::map_children(stmt, facts, [&](const Stmt& child, const arith::Facts& f) {
      return distribute(child, f, inside);
    });
    if (!indexes_registers) return result;
    For changed = *as<For>(result);
    if (!side) {  // registers have no addresses
      if (changed.kind == LoopKind::Serial && changed.extent.as_int())
        changed.kind = LoopKind::UnrollHint;
      return make(std::move(changed));
    }
    result = own_part(changed, digits_[*side], facts);
    return is_outermost ? make(For{lane_, unit_.lanes, result, LoopKind::Bound, Gpu::ThreadX})
                        : result;
  }

  // Each lane runs only some iterations of the loops, so each iteration must keep to its elements.
  void check(const Stmt& stmt, const Inside& inside) {
    if (const auto* reduce = as<AllReduce>(stmt); reduce && find(reduce->buffers[0]))
      reject(reduce->buffers[0]);
    const Tuple elements =
        as<Store>(stmt) ? elements_touched(stmt) : find_all(expressions(stmt), Op::Load);
    for (const Expr& element : elements) {
      const Distributed* spread = find(element->buffer());
      if (spread != nullptr && inside.binds_lanes) {
        refuse<ScheduleError>(
            "tensorize in stage {}: the threads along ThreadX are the lanes of the matrix unit, "
            "so no loop around {} may be bound to it. Bind warps to ThreadY and ThreadZ.",
            name_, spread->buffer->name);
      }
      for (size_t s = 0; spread != nullptr && s < 2; ++s) {
        if (along(element->args, inside.loops[s], s) != spread->dimensions[s])
          reject(spread->buffer);
      }
    }
    if (const auto* store = as<Store>(stmt)) {
      for (const Write& write : store->writes) check_write(write, store->atomic, inside);
    }
  }

  void check_write(const Write& write, bool is_atomic, const Inside& inside) {
    const auto outlives = [&](const For* loop) {
      return loop != nullptr && std::ranges::count(allocated_in(loop->body), write.buffer) == 0;
    };
    const auto count = std::ranges::count_if(inside.loops, outlives);
    if (count == 0 || find(write.buffer) != nullptr) return;
    if (count == 1) reject(distributed_[0].buffer);
    if (write.buffer->scope == Scope::Local) {
      const auto rows = along(write.indices, inside.loops[0], 0),
                 columns = along(write.indices, inside.loops[1], 1);
      if (!rows || !columns || rows == columns) reject(distributed_[0].buffer);
      distributed_.push_back({write.buffer, {*rows, *columns}});
    } else if (!is_atomic && uses_own_element(write)) {
      reject(distributed_[0].buffer);
    }
  }

  static bool uses_own_element(const Write& write) {
    return std::ranges::any_of(find_all({write.value}, Op::Load),
                               [&](const Expr& e) { return e->buffer() == write.buffer; });
  }

  // The iterations of `loop` whose rows or columns this lane holds.
  Stmt own_part(const For& loop, const Digits& digits, const arith::Facts& facts) const {
    const Var tile(loop.variable.name() + ".tile");
    Expr value = tile;
    std::vector<std::pair<Var, int>> parts;
    for (const auto& [of_lane, stride, extent] : digits) {
      if (!of_lane) parts.emplace_back(Var(loop.variable.name()), extent);
      value = value * extent + (of_lane ? lane_ / stride % extent : Expr(parts.back().first));
    }
    Stmt body = substitute(when(loop.variable < loop.extent, loop.body), {{loop.variable, value}});
    const bool is_flat =
        !contains<For>(body) && !contains<Allocate>(body) && !contains<Produce>(body);
    LoopKind kind = is_flat && !digits.back().of_lane ? LoopKind::Vector : LoopKind::UnrollHint;
    for (; !parts.empty(); parts.pop_back()) {
      body = make(For{parts.back().first, parts.back().second, body,
                      std::exchange(kind, LoopKind::UnrollHint)});
    }
    const Expr tiles = ceil_div(facts.highest(loop.extent).value(), extent_of(digits));
    return make(For{tile, tiles, body, LoopKind::UnrollHint});
  }

  // A lane keeps its own elements of each tile, in the order that the instruction takes them.
  Stmt shrink(const Stmt& kernel, const Distributed& spread) const {
    Shape shape = spread.buffer->shape;
    for (size_t s = 0; s < 2; ++s) {
      const int64_t piece = extent_of(digits_[s]), whole = std::max(kMatrixTile, piece);
      shape[spread.dimensions[s]] = ceil_div(shape[spread.dimensions[s]], whole) * (whole / piece);
    }
    // A warpgroup's instruction takes a row of pieces as one run of registers.
    const auto in_order = [&](Tuple all, const Expr& last) {
      const auto columns = all.begin() + static_cast<ptrdiff_t>(spread.dimensions[1]);
      if (unit_.is_wgmma()) std::rotate(columns, columns + 1, all.end());
      all.push_back(last);
      return all;
    };
    shape = in_order(shape, elements_of(unit_.c));
    return relayout(kernel, spread.buffer, reshaped(spread.buffer, shape), [&](Tuple at) {
      Expr element = 0;
      for (size_t s = 0; s < 2; ++s) {
        Expr& index = at[spread.dimensions[s]];
        for (auto digit = digits_[s].rbegin(); digit != digits_[s].rend(); ++digit) {
          if (!digit->of_lane) element += index % digit->extent * digit->stride;
          index /= digit->extent;
        }
      }
      return in_order(at, element);
    });
  }

  std::string name_;
  const MatrixUnit& unit_;
  std::array<Digits, 2> digits_;
  std::vector<Distributed> distributed_;
  Var lane_{"lane"};
};

}  // namespace

Stmt distribute_to_lanes(const Stmt& kernel, const std::string& name, const arith::Facts& facts,
                         const MatrixUnit& unit, std::vector<Distributed> sums) {
  return Distributor(name, unit, std::move(sums)).run(kernel, facts);
}

}  // namespace tenter::lowering
