// Leaves no Matrix loop: each nest of three becomes loads of fragments and matrix instructions. The
// result runs right only once `form_launches` has given each thread Local buffers of its own.
#include <algorithm>
#include <utility>

#include "analysis/contraction.h"
#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/distribute_to_lanes.h"
#include "lower/gpu/operand_layouts.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "lower/tile_nest.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;
using namespace target;

constexpr int64_t kSquares = 4, kSquareRows = 8;  // what a WarpOp loads; a row is 16 bytes

Stmt unrolled(const Var& variable, int64_t extent, const Stmt& body) {
  return make(For{variable, extent, body, LoopKind::UnrollHint});
}

// The fragments of both operands for one step of a tile, and what multiplies them.
struct Registers {
  Buffer a, b;
  Stmt multiply;
};

Stmt cleared(const Buffer& buffer) {
  const Var element("element");
  return unrolled(element, buffer->shape[0].as_int().value(), store(buffer, {element}, 0));
}

// Whether every iteration of `loop` updates the same sums, and nothing else in it looks at them.
bool only_adds_to(const For& loop, const Write& sum) {
  int users = 0;
  visit(loop.body, [&](const Stmt& stmt) {
    if (!children(stmt).empty()) return true;
    const auto [read, written] = accesses(stmt);
    if (std::ranges::count(read, sum.buffer) + std::ranges::count(written, sum.buffer) > 0) ++users;
    return false;
  });
  return users == 1 && loop.kind == LoopKind::Serial &&
         !uses(load(sum.buffer, sum.indices), loop.variable);
}

class Tensorizer {
 public:
  Tensorizer(std::string name, const Machine& machine, const Stmt& kernel)
      : name_(std::move(name)), machine_(machine), operands_(kernel) {}

  Stmt run(const Stmt& kernel, const arith::Facts& facts) {
    Stmt result = convert(kernel, facts, {}, nullptr);
    if (unit_ != nullptr) result = distribute_to_lanes(result, name_, facts, *unit_, sums_);
    if (has_loop(result, LoopKind::Matrix)) {
      reject(fmt::format(
          "a warp's tile must be at least 2 long each way, and hold at most 4096 sums; a "
          "warpgroup's, {}. Use other factors, or plain arithmetic.",
          kMostWarpgroupSums));
    }
    return operands_.apply(result);
  }

 private:
  [[noreturn]] void reject(std::string_view why) const {
    refuse<ScheduleError>("tensorize in stage {}: {}", name_, why);
  }

  // `around` is the innermost loop around `stmt`.
  Stmt convert(const Stmt& stmt, const arith::Facts& facts, ExprSet threads, const For* around) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->kind == LoopKind::Matrix) {
      const TileNest nest(stmt);
      if (nest.store != nullptr && nest.matrix.size() == 3)
        return tile(nest, facts, threads, around);
    }
    if (loop != nullptr && loop->kind == LoopKind::Bound && is_thread(loop->binding))
      threads.insert(loop->variable);
    const auto* produce = as<Produce>(stmt);
    const bool outer =
        std::exchange(on_warpgroup_, produce ? produce->on_warpgroup : on_warpgroup_);
    Stmt result =
        arith::map_children(stmt, facts, [&](const Stmt& child, const arith::Facts& inside) {
          return convert(child, inside, threads, loop != nullptr ? loop : around);
        });
    on_warpgroup_ = outer;
    const auto carried = carried_.extract(loop);
    if (carried.empty()) return result;
    const auto& [a, b, multiply] = carried.mapped();
    return make(Allocate{{a, b}, sequence({cleared(a), cleared(b), result, in_lanes(multiply)})});
  }

  Stmt in_lanes(const Stmt& body) const {
    return make(For{lane_, unit_->lanes, body, LoopKind::Bound, Gpu::ThreadX});
  }

  // The unit computes whole tiles. Spare rows and columns are never written out, so they need no
  // guard; spare terms of the sum are made zero.
  Stmt tile(TileNest nest, arith::Facts facts, ExprSet spatial, const For* around) {
    for (const For& loop : nest.others) facts = facts.with_loop(loop.variable, loop.extent);
    const Write& sum = nest.store->writes[0];
    const Tuple factors = factors_of(sum, nest);
    const int64_t instruction[] = {extent_of(unit_->c.rows), extent_of(unit_->c.columns),
                                   unit_->terms};
    for (size_t l = 0; l < 3; ++l) {
      For& loop = nest.matrix[l];
      const std::optional<int64_t> most = facts.highest(loop.extent);
      if (!most || *most > kMaxLocalBytes) reject("a loop of its tile is too long. Split it.");
      const int64_t whole = round_up(*most, std::max(kMatrixTile, instruction[l]));
      if (loop.extent.as_int() != whole) nest.guards.push_back(loop.variable < loop.extent);
      loop.extent = whole;
      facts = facts.with_loop(loop.variable, loop.extent);
    }
    const For &rows = nest.matrix[0], &columns = nest.matrix[1], &depth = nest.matrix[2];
    spatial.insert({rows.variable, columns.variable});
    std::vector<Expr> outer, terms;
    for (const Expr& guard : nest.guards) {
      if (!uses_any(guard, spatial)) (uses(guard, depth.variable) ? terms : outer).push_back(guard);
    }

    note_sum(sum, rows.variable, columns.variable);
    for (size_t o = 0; o < 2; ++o) {
      if (const auto flaw = operands_.note(*unit_, factors[o], nest.matrix[o], depth, facts))
        reject(*flaw);
    }

    if (unit_->is_wgmma() && !terms.empty()) internal_error("a guard on a warpgroup's terms");
    Stmt body = unit_->is_wgmma() ? from_shared_memory(nest, factors)
                                  : through_registers(nest, factors, terms, around);
    body = when(all_of(outer), body);
    for (auto loop = nest.others.rbegin(); loop != nest.others.rend(); ++loop) {
      body = make(For{loop->variable, loop->extent, body, loop->kind});
    }
    return in_lanes(body);
  }

  // A condition under which `guards` hold in every iteration of `loop`.
  static Expr throughout(const std::vector<Expr>& guards, const For& loop) {
    std::vector<Expr> ends;
    for (const Expr& guard : guards) {
      const std::optional<Expr> slack = arith::slack(guard);
      const auto affine = slack ? arith::affine_in(*slack, loop.variable) : std::nullopt;
      if (!affine || affine->stride.as_int().value_or(1) > 0) return false;
      ends.push_back(substitute(guard, {{loop.variable, loop.extent - 1}}));
    }
    return all_of(ends);
  }

  // The loads of the left and the right operand.
  Tuple factors_of(const Write& sum, const TileNest& nest) {
    const Var &row = nest.matrix[0].variable, &column = nest.matrix[1].variable;
    std::optional<analysis::Contraction> product;
    for (const Expr& term : sum.value->args) {
      if (!product)
        product = analysis::find_contraction(term, {row, column}, {nest.matrix[2].variable});
    }
    const auto is_shared = [](const Expr& load) { return load->buffer()->scope == Scope::Shared; };
    if (!product || !std::ranges::all_of(product->operands, is_shared)) {
      reject("both operands must lie in shared memory. Use cache_read with Scope::Shared.");
    }
    Tuple factors(product->operands.begin(), product->operands.end());
    if (product->rows.contains(column)) std::swap(factors[0], factors[1]);
    if (ir::uses(factors[0], column) || ir::uses(factors[1], row))
      reject("an operand varies along both sides of the tile. Start its box at a whole group.");
    const MatrixUnit* unit = product->matrix_unit(on_warpgroup_ ? kWarpgroup : kWarp);
    if (unit == nullptr)
      reject("on a GPU, both operands must be f16, or bf16, or i8, or u8. Cast them in stages.");
    if (unit_ != nullptr && unit_->lanes != unit->lanes)
      reject("one kernel cannot have tiles of warps and of warpgroups. Use one kind for all.");
    unit_ = unit;
    const int first = unit_->compute_capability, present = machine_.compute_capability;
    if (present < first || (unit_->is_wgmma() && present != first)) {
      reject(fmt::format("{} lacks the instruction. Compile for sm_{}{}.", machine_.name, first,
                         unit_->is_wgmma() ? ", or use tensorize" : " or later"));
    }
    return factors;
  }

  void note_sum(const Write& sum, const Var& row, const Var& column) {
    const auto rows = dimension_along(sum.indices, row, extent_of(unit_->c.rows));
    const auto columns = dimension_along(sum.indices, column, extent_of(unit_->c.columns));
    if (sum.buffer->scope != Scope::Local || !rows || !columns || rows == columns) {
      reject(fmt::format(
          "the sums must lie in registers, in whole tiles. Use cache_write with Scope::Local, and "
          "split each of two spatial axes by a multiple of 16{}.",
          unit_->is_wgmma() ? ": the rows by one of 64" : ""));
    }
    sums_.push_back({sum.buffer, {*rows, *columns}});
  }

  // One instruction for each 64 rows and 16 terms, over all the columns.
  Stmt from_shared_memory(const TileNest& nest, const Tuple& factors) const {
    const For &rows = nest.matrix[0], &columns = nest.matrix[1], &depth = nest.matrix[2];
    const int64_t height = extent_of(unit_->c.rows), width = *columns.extent.as_int();
    if (width > unit_->most_columns) {
      reject(fmt::format("a warpgroup's tile has at most {} columns, not {}. Split them.",
                         unit_->most_columns, width));
    }
    const Var step("step"), i("row");
    const Write& sum = nest.store->writes[0];
    const Tuple corners = substitute({load(sum.buffer, sum.indices), factors[0], factors[1]},
                                     {{rows.variable, i * height},
                                      {columns.variable, constant(i64, 0)},
                                      {depth.variable, step * unit_->terms}});
    const auto is_transposed = [&](size_t o) {
      return !uses(factors[o]->args.back(), depth.variable);
    };
    const Stmt multiply = make(WarpOp{
        WarpOp::Kind::MultiplyAdd, corners, unit_, width, {is_transposed(0), is_transposed(1)}});
    return unrolled(step, *depth.extent.as_int() / unit_->terms,
                    unrolled(i, *rows.extent.as_int() / height, multiply));
  }

  // A warp's tile, for the terms where `guards` hold.
  Stmt through_registers(const TileNest& nest, const Tuple& factors, const Tuple& guards,
                         const For* around) {
    Stmt whole = steps(nest, factors, true);
    if (nest.others.empty() && around != nullptr && only_adds_to(*around, nest.store->writes[0])) {
      // Each step multiplies what the last one fetched, so the unit has work right after a barrier.
      const Registers& held = carried_.emplace(around, registers(nest)).first->second;
      whole = steps(nest, factors, true, &held);
    }
    return make(
        If{throughout(guards, nest.matrix[2]), whole, steps(nest, factors, all_of(guards))});
  }

  // Fills `registers` with the fragments of `factor`, whose rows run along `side`.
  Stmt fetch(const Buffer& registers, const Fragment& layout, const Expr& factor, const Var& side,
             const Var& depth, const Expr& first, const Expr& counts) const {
    const int64_t count = registers->shape[0].as_int().value(), each = elements_of(layout);
    const bool is_transposed = !uses(factor->args.back(), depth);
    const int64_t in_word = 4 / unit_->input.bytes();
    const Var group("group"), which("element");
    // A lane points at one row of one square, and gets one word of each.
    const Expr word = (group * kSquares + lane_ / kSquareRows) * in_word, element = word % each;
    Expr row = word / each * extent_of(layout.rows) + coordinate<Expr>(layout.rows, 0, element);
    Expr term = first + coordinate<Expr>(layout.columns, 0, element);
    (is_transposed ? term : row) += lane_ % kSquareRows;
    const Stmt load_four =
        make(WarpOp{is_transposed ? WarpOp::Kind::LoadTransposed : WarpOp::Kind::Load,
                    {load(registers, {group * kSquares * in_word}),
                     substitute(factor, {{side, row}, {depth, term}})}});

    const Expr k = first + coordinate<Expr>(layout.columns, lane_, which % each);
    Stmt loads = unrolled(group, count / (kSquares * in_word), load_four);
    if (is_transposed && unit_->input.bits() != 16) {  // no instruction transposes bytes
      row = which / each * extent_of(layout.rows) +
            coordinate<Expr>(layout.rows, lane_, which % each);
      loads = unrolled(which, count,
                       store(registers, {which}, substitute(factor, {{side, row}, {depth, k}})));
    }
    const Expr kept = select(substitute(counts, {{depth, k}}), load(registers, {which}), 0);
    return sequence(
        {loads, when(!is_true(counts), unrolled(which, count, store(registers, {which}, kept)))});
  }

  Registers registers(const TileNest& nest) const {
    const For &rows = nest.matrix[0], &columns = nest.matrix[1];
    const int64_t m = extent_of(unit_->c.rows), n = extent_of(unit_->c.columns);
    const int64_t down = *rows.extent.as_int() / m, across = *columns.extent.as_int() / n;
    const int64_t a_each = elements_of(unit_->a), b_each = elements_of(unit_->b);
    const Buffer a = make_buffer({"left", {down * a_each}, unit_->input, Scope::Local});
    const Buffer b = make_buffer({"right", {across * b_each}, unit_->input, Scope::Local});

    const Var i("row"), j("column");
    const Write& sum = nest.store->writes[0];
    const Expr c = substitute(load(sum.buffer, sum.indices),
                              {{rows.variable, i * m}, {columns.variable, j * n}});
    const Stmt multiply = make(WarpOp{
        WarpOp::Kind::MultiplyAdd, {c, load(a, {i * a_each}), load(b, {j * b_each})}, unit_});
    return {a, b, unrolled(i, down, unrolled(j, across, multiply))};
  }

  // The whole tile, summing the terms for which `counts` holds. With `held`, it runs a step behind.
  Stmt steps(const TileNest& nest, const Tuple& factors, const Expr& counts,
             const Registers* held = nullptr) const {
    const auto [a, b, multiply] = held != nullptr ? *held : registers(nest);
    const Var step("step");
    const Var& depth = nest.matrix[2].variable;
    const int64_t k = unit_->terms;
    const Stmt fetches = sequence(
        {fetch(a, unit_->a, factors[0], nest.matrix[0].variable, depth, step * k, counts),
         fetch(b, unit_->b, factors[1], nest.matrix[1].variable, depth, step * k, counts)});
    const Stmt body = held != nullptr ? sequence({multiply, fetches})
                                      : make(Allocate{{a, b}, sequence({fetches, multiply})});
    return make(For{step, nest.matrix[2].extent / k, body,
                    is_true(counts) ? LoopKind::UnrollHint : LoopKind::Serial});
  }

  std::string name_;
  const Machine& machine_;
  const MatrixUnit* unit_ = nullptr;
  bool on_warpgroup_ = false;  // of the innermost stage
  Var lane_{"lane"};
  std::unordered_map<const For*, Registers> carried_;  // from each iteration of a loop to the next
  std::vector<Distributed> sums_;
  OperandLayouts operands_;
};

}  // namespace

Function tensorize(const Function& function, const Machine& machine) {
  const arith::Facts facts = facts_of(function);
  return map_kernels(function, [&](const Stmt& kernel, const std::string& name) {
    return Tensorizer(name, machine, kernel).run(kernel, facts);
  });
}

}  // namespace tenter::lowering
