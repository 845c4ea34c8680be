// Leaves no total that takes much more than a block of terms in a row.
//
// The loop's body stays as it is. Between two blocks the totals are carried into a buffer and start
// again, and after the loop they take back what was carried. The buffer has a row for each digit of
// the number of finished blocks, which holds that many blocks of the digit's weight. So nothing is
// cleared beforehand, and a loop that turns out to be short pays for one test.
#include "lower/blocks.h"

#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;
using ir::Stmt;

// Blocks are counted in base 64. The highest digit has no limit.
constexpr int64_t kDigitBits = 6, kRadix = 1 << kDigitBits, kMostDigits = 3;

// The buffer into which one loop carries its totals.
class CarryBuffer {
 public:
  CarryBuffer(const NestBuilder& builder, size_t level, Totals totals, Guards guards,
              int64_t blocks)
      : builder_(builder),
        nest_(builder.nest),
        totals_(std::move(totals)),
        guards_(std::move(guards)),
        tile_(totals_.buffers == nest_.buffers ? builder.spatial_levels(level, nest_.loops.size())
                                               : builder.accumulator_levels(level)) {
    while (digits_ < kMostDigits && blocks > int64_t{1} << digits_ * kDigitBits) ++digits_;
    // Accumulators cover their whole tile.
    std::erase_if(guards_, [&](const Guard& guard) {
      return guard.kind == Guard::Kind::Reduce || totals_.buffers != nest_.buffers;
    });
    Expr count = ir::constant(i64, 1);
    for (const size_t spatial : tile_) {
      count = count * nest_.loops[spatial].extent;
      element_ = element_ * nest_.loops[spatial].extent + nest_.loops[spatial].variable;
    }
    const Shape shape{ir::constant(i64, digits_), arith::simplify(count, arith::Facts())};
    for (const ir::Buffer& own : nest_.buffers) {
      buffers_.push_back(
          ir::make_buffer({own.name() + ".carry", shape, own.dtype(), Scope::Local}));
    }
  }

  // Carries the totals away once `finished` blocks are done, as adding 1 to a number does.
  Stmt carry(const Expr& finished) const {
    Expr row = ir::constant(i64, 0);
    for (int64_t digit = 1; digit < digits_; ++digit) {
      row = row + cast(i64, finished % (int64_t{1} << digit * kDigitBits) == 0);
    }
    const Stmt move = for_tile([&](const Guards& left) {
      return ir::sequence({builder_.store(buffers_, {row, element_}, totals(), left),
                           set_totals(combiner().identity, left)});
    });
    return ir::sequence({take_back(finished - 1, row + 1), move});
  }

  // `loop`, which carries `carried` blocks, and then their return to the totals.
  Stmt around(const Stmt& loop, const Expr& carried) const {
    return ir::make(ir::Allocate{
        buffers_, ir::sequence({loop, take_back(carried, ir::constant(i64, digits_))})});
  }

 private:
  // Combines the totals with the first `rows` rows, when `carried` blocks have been carried.
  Stmt take_back(const Expr& carried, const Expr& rows) const {
    const auto add = [&](const Expr& row) {
      const Tuple sums = combiner()(loads_at(buffers_, {row, element_}), totals());
      return for_tile([&](const Guards& left) { return set_totals(sums, left); });
    };
    if (digits_ == 1) return ir::when(carried > 0, add(ir::constant(i64, 0)));
    const Var row = ir::make_variable("digit");
    const Expr rest = carried >> row * kDigitBits;
    const Expr digit = select(row == digits_ - 1, rest, rest % kRadix);
    return ir::when(carried > 0, ir::loop(row, rows, ir::when(digit != 0, add(row))));
  }

  // Totals that a serial loop runs over are in memory, so unrolling would only lengthen rare code.
  Stmt for_tile(const Inside& inside) const {
    const bool is_in_memory = std::ranges::any_of(tile_, [&](size_t level) {
      return nest_.loops[level].kind == LoopKind::Serial && nest_.loops[level].extent.as_int() != 1;
    });
    return ir::rewrite(builder_.bare_loops(tile_, guards_, inside), [&](const Stmt& stmt) {
      const auto* loop = ir::as<ir::For>(stmt);
      const bool rolls = is_in_memory && loop != nullptr && loop->kind == LoopKind::Unrolled;
      return rolls ? ir::loop(loop->variable, loop->extent, loop->body) : stmt;
    });
  }

  ir::Combiner combiner() const {
    return ir::merging(nest_.definition.reduction()->combiner, nest_.definition.laws());
  }
  Tuple totals() const { return cast_for(nest_.buffers, loads_at(totals_.buffers, totals_.at)); }
  Stmt set_totals(const Tuple& values, const Guards& guards) const {
    return builder_.store(totals_.buffers, totals_.at, cast_for(totals_.buffers, values), guards);
  }

  const NestBuilder& builder_;
  const Nest& nest_;
  Totals totals_;
  Guards guards_;
  Levels tile_;
  int64_t digits_ = 1;
  Expr element_ = ir::constant(i64, 0);
  std::vector<ir::Buffer> buffers_;
};

// Whether each thread's totals are its own, as they must be to be carried.
bool has_private_totals(const NestBuilder& builder, const Totals& totals) {
  const Nest& nest = builder.nest;
  if (totals.buffers != nest.buffers) return true;
  const bool is_on_gpu = std::ranges::any_of(enclosing_loops(nest, builder.plan), &Loop::is_bound);
  return !nest.has_loop(LoopKind::Bound) && nest.scope != Scope::Shared &&
         (!is_on_gpu || nest.has_constant_box());
}

// How many iterations of the loop at `level` take `terms` terms, with the loops up to `end`.
Expr iterations_for(int64_t terms, const Nest& nest, size_t level, size_t end) {
  ir::ExprSet moving;
  for (size_t l = level; l < end; ++l) moving.insert(nest.loops[l].variable);
  Expr iterations = ir::constant(i64, terms);
  for (size_t l = level + 1; l < end; ++l) {
    const Loop& loop = nest.loops[l];
    if (!loop.axis->is_reduce() || loop.is_thread() || loop.is_folded()) continue;
    if (loop.extent->reads_memory() || ir::uses_any(loop.extent, moving))
      return ir::constant(i64, 1);
    iterations = iterations / maximum(loop.extent, 1);
  }
  return arith::simplify(maximum(iterations, 1), nest.at_init);
}

// `loop`, with the totals carried after every `length` iterations.
Stmt with_carries(const ir::For& loop, const Expr& length, const CarryBuffer& carry,
                  bool may_split) {
  const Expr last_block = (loop.extent - 1) / length;
  if (!may_split) {
    const Stmt between = ir::when(loop.variable > 0 && loop.variable % length == 0,
                                  carry.carry(loop.variable / length));
    ir::For whole = loop;
    whole.body = ir::sequence({between, loop.body});
    return carry.around(ir::make(whole), last_block);
  }
  const Var block = ir::make_variable(loop.variable.name() + ".block");
  const Stmt within =
      ir::loop(loop.variable, minimum(length, loop.extent - block * length),
               ir::substitute(loop.body, {{loop.variable, block * length + loop.variable}}));
  const Stmt between = ir::when(block > 0, carry.carry(block));
  return carry.around(ir::loop(block, last_block + 1, ir::sequence({between, within})), last_block);
}

}  // namespace

Stmt loops_in_blocks(const NestBuilder& builder, size_t begin, size_t end, const Guards& guards,
                     const Totals& totals, const Inside& inside) {
  const Nest& nest = builder.nest;
  if (begin == end || !nest.stage->block_terms || !has_private_totals(builder, totals))
    return builder.loops(builder.levels(begin, end), guards, inside);
  const Stmt plain = builder.loops({begin}, guards, [&](const Guards& left) {
    return loops_in_blocks(builder, begin + 1, end, left, totals, inside);
  });
  const Loop& loop = nest.loops[begin];
  if (!loop.axis->is_reduce() || loop.is_thread() || loop.is_folded() || ir::is_nothing(plain))
    return plain;

  const int64_t terms = *nest.stage->block_terms;
  const int64_t longest = nest.at_init.highest(loop.extent).value_or(INT64_MAX);
  const auto least = [&](const Expr& count) {
    return std::max<int64_t>(nest.at_init.lowest(count).value_or(1), 1);
  };
  // A second block of a few terms would cost a whole carry.
  if (longest <= least(iterations_for(terms + terms / 2, nest, begin, end))) return plain;
  const Expr length = iterations_for(terms, nest, begin, end);
  const CarryBuffer carry(builder, begin, totals, guards, (longest - 1) / least(length) + 1);
  // A pipeline would have to start again in each block.
  const bool may_split =
      loop.kind == LoopKind::Serial && loop.axis->attached.empty() && length.as_int() != 1;
  const ir::For& whole = *ir::as<ir::For>(plain);
  const Stmt blocked = with_carries(whole, length, carry, may_split);
  // An innermost loop of unknown length may be so short that even counting its blocks would show.
  const bool is_innermost = may_split && end == nest.loops.size() && length.as_int();
  const bool has_two_versions = is_innermost && longest > kRadix * terms && !loop.extent.as_int();
  return has_two_versions ? ir::make(ir::If{whole.extent <= length, plain, blocked}) : blocked;
}

}  // namespace tenter::lowering
