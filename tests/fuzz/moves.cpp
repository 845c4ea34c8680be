// Random uses of every schedule primitive. It looks inside the schedule only to choose well.
#include "fuzz/moves.h"

#include <algorithm>

#include "analysis/prefix.h"
#include "ir/scan.h"
#include "schedule/scans.h"
#include "schedule/state.h"
#include "tenter/error.h"

namespace tenter::fuzz {
namespace {

using scheduling::AxisState;
using scheduling::StageState;

/// One move, on one stage.
class Mover {
 public:
  Mover(Schedule& schedule, Choices& choose, size_t stage, bool is_gpu, bool for_hopper = false)
      : s_(schedule),
        choose_(choose),
        at_(stage),
        is_gpu_(is_gpu),
        for_hopper_(for_hopper),
        wild_(choose.one_in(16)) {}

  void cache_read() {
    const std::vector<Tensor> inputs = state().definition.inputs();
    if (inputs.empty()) return;
    const Tensor source = choose_.pick(inputs);
    std::vector<Tensor> readers = {tensor()};
    for (const StageState& other : s_->stages) {
      const bool reads = std::ranges::count(other.definition.inputs(), source) > 0;
      if (reads && &other != &state() && choose_.one_in(2)) readers.push_back(other.results[0]);
    }
    s_.cache_read(source, scope(), readers);
  }
  void cache_write() { s_.cache_write(tensor(), scope()); }
  void rfactor() {
    Axis axis = loop(is_reduce);
    if (!choose_.one_in(3)) axis = choose_.pick(stage().split(axis, std::vector{factor()}));
    s_.rfactor(tensor(), axis, choose_.below(state().definition.axes.size() + 1));
  }
  void compute_inline() { stage().compute_inline(); }
  void inline_reduction() {
    const std::vector<size_t> readers = stored_readers(at_);
    if (!readers.empty())
      s_[s_->stages[choose_.pick(readers)].results[0]].inline_reduction(tensor());
  }
  void compute_with() {
    for (const StageState& other : choose_.shuffled(s_->stages)) {
      const bool fits =
          std::ranges::equal(other.definition.shape, state().definition.shape, ir::ByIdentity());
      if (!wild_ && (!fits || other.results == state().results)) continue;
      stage().compute_with(other.results[0]);
      return;
    }
  }
  void rebase() { stage().rebase(loop(is_reduce)); }
  /// On the next stage that is a prefix, whole or in blocks, and perhaps in lanes.
  void carry() {
    for (size_t tries = s_->stages.size(); !wild_ && tries > 0 && !prefix(); --tries)
      at_ = (at_ + 1) % s_->stages.size();
    const auto found = prefix();
    Axis axis = found ? state().definition.axes[found->dimension] : loop();
    if (choose_.one_in(2)) axis = stage().split(axis, factor())[1];
    s_.carry(tensor(), axis);
    if (choose_.one_in(3)) stage().vectorize(stage().split(axis, choose_.pick({4, 2, 8, 3}))[1]);
  }
  void recompute() {
    const std::vector<size_t> readers = stored_readers(at_);
    if (!readers.empty()) s_.recompute(tensor(), {s_->stages[choose_.pick(readers)].results[0]});
  }
  void tighten() { stage().tighten(loop(is_reduce)); }
  void hoist() {
    std::vector<Axis> axes = choose_.shuffled(stage().axes());
    if (axes.size() > 1 && !choose_.one_in(3)) axes.pop_back();
    s_.hoist(tensor(), axes);
  }
  void separate() { s_.separate(tensor(), loop(is_spatial)); }
  void specialize() {
    const size_t rank = tensor().shape().size();
    if (!is_gpu_ && rank > 0)
      s_.specialize(tensor(), choose_.below(rank), choose_.pick({1, 3, 7, 0}));
  }

  void split() {
    std::vector<int64_t> factors = {factor()};
    if (choose_.one_in(4)) factors.push_back(factor());
    stage().split(loop(), factors);
  }
  void split_parts() {
    const Axis axis = loop();
    stage().split_parts(axis, factor());
  }
  void tile() {
    const Axis x = loop(), y = other_than(x);
    const int64_t x_factor = factor(), y_factor = factor();
    stage().tile(x, y, x_factor, y_factor);
  }
  void fuse() {
    const std::vector<Axis> loops = stage().loops();
    if (loops.size() < 2) return;
    const auto first = loops.begin() + choose_.below(loops.size() - 1);
    stage().fuse({first, first + (loops.end() - first > 2 && choose_.one_in(3) ? 3 : 2)});
  }
  void skew() {
    const Axis axis = loop(), other = other_than(axis);
    stage().skew(axis, other, choose_.pick({1, 2, -1}));
  }
  void reorder() {
    std::vector<Axis> loops = choose_.shuffled(stage().loops());
    if (loops.size() > 2 && choose_.one_in(3)) loops.pop_back();
    stage().reorder(loops);
  }
  /// Reduce loops outside a tile of unrolled and vector loops, as in a fast matmul.
  void register_tile() {
    const std::vector<Axis> spatial = loops(is_spatial);
    std::vector<Axis> order, inner;
    for (const Axis& axis : spatial) {
      const auto [outside, inside] = stage().split(axis, choose_.pick({2, 4, 3}));
      order.push_back(outside);
      inner.push_back(inside);
    }
    if (inner.empty()) return;
    for (const Axis& axis : loops(is_reduce)) order.push_back(axis);
    order.insert(order.end(), inner.begin(), inner.end());
    stage().reorder(order).vectorize(inner.back());
    if (inner.size() > 1) stage().unroll(inner[inner.size() - 2]);
  }
  /// Lanes along an outer axis around an unrolled inner one, whose accesses are then transposed.
  void transposed_tile() {
    const Axis axis = loop(is_spatial);
    const Axis lanes = stage().split(axis, choose_.pick({2, 4, 8, 3}))[1];
    stage().unroll(constant_part(stage().loops().back(), choose_.pick({2, 3, 4, 5, 7})));
    stage().vectorize(lanes);
  }

  void compute_at() {
    std::vector<size_t> readers = stored_readers(at_);
    if (readers.empty() || (readers.size() > 1 && !wild_)) return;
    size_t host = choose_.pick(readers);
    while (s_->stages[host].attachment && choose_.one_in(4)) {
      host = s_->stages[host].attachment->stage;
    }
    Mover consumer(s_, choose_, host, is_gpu_);
    const Axis axis =
        consumer.loop([](const AxisState& a) { return a.kind != ir::LoopKind::Vector; });
    stage().compute_at(consumer.stage(), axis);
  }
  void compute_root() { stage().compute_root(); }
  void set_scope() { stage().set_scope(scope()); }
  void store_as() {
    stage().store_as(choose_.shuffled(choose_.one_in(3) ? stage().axes() : loops(is_spatial)));
  }
  void pad_rows() { stage().pad_rows(1 + choose_.below(3)); }
  void stream_stores() { stage().stream_stores(); }

  void vectorize() {
    const std::vector<Axis> spatial = loops(is_spatial);
    const Axis axis = spatial.empty() || choose_.one_in(4) ? loop(is_spatial) : spatial.back();
    stage().vectorize(constant_part(axis, choose_.pick({4, 2, 8, 3, 16})));
  }
  void vectorize_reduce() {
    const Axis axis = loop(is_reduce);
    stage().vectorize_reduce(wild_ ? axis : stage().split(axis, choose_.pick({4, 2, 8, 1}))[1]);
  }
  void unroll() { stage().unroll(constant_part(loop(), 3)); }
  void auto_unroll() {
    const Axis axis = loop();
    const int64_t steps = choose_.pick({4, 16, 0});
    stage().auto_unroll(axis, steps, choose_.pick({Unroll::Hint, Unroll::Explicit}));
  }
  void accumulate_in_blocks() { stage().accumulate_in_blocks(factor()); }
  void parallel_or_bind() {
    const Axis axis = loop(is_spatial);
    if (is_gpu_) {
      stage().bind(axis, wild_ ? static_cast<Gpu>(choose_.below(7)) : Gpu::Virtual);
    } else {
      stage().parallel(axis);
    }
  }
  void prefetch() {
    const std::vector<Tensor> inputs = wild_ ? s_.tensors() : state().definition.inputs();
    if (inputs.empty()) return;
    const Tensor fetched = choose_.pick(inputs);
    const Axis axis = loop();
    stage().prefetch(fetched, axis, choose_.below(3));
  }

  void pipeline() {
    const auto& at = state().attachment;
    if (!at || state().scope != Scope::Shared || state().is_bulk || choose_.one_in(3)) return;
    if (wild_ || s_->stages[at->stage].axes[at->axis].kind != ir::LoopKind::Bound)
      stage().pipeline(choose_.pick({2, 3}));
  }

  void pipeline_bulk() { stage().set_scope(Scope::Shared).pipeline_bulk(choose_.pick({2, 3})); }
  void persist() {
    if (!for_hopper_ && !choose_.one_in(6)) return;
    const int64_t band = choose_.pick({1, 2, 3});
    stage().persist(band, choose_.pick({1, 2, 3, 0}));
  }

  /// Puts the stage on the GPU. Its readers are there already.
  void launch() {
    if (state().is_inlined) return;
    if (!tensor()->steps.empty() || scheduling::scan_of(*s_.operator->(), at_))
      return launch_in_scan();
    if (!state().is_output && !state().definition.is<ir::Scatter>() && !choose_.one_in(4))
      compute_at();
    if (state().attachment) return suits_loader() ? pipeline_bulk() : join_launch();
    stage().set_scope(Scope::Global);
    const bool is_scatter = state().definition.is<ir::Scatter>();
    const bool across = !is_scatter && !loops(is_reduce).empty() && choose_.one_in(3);
    std::vector<Axis> axes = is_scatter ? stage().loops() : loops(is_spatial);
    const size_t most = across ? 2 : 3;
    if (!is_scatter && axes.size() > 1 && (axes.size() > most || choose_.one_in(3))) {
      stage().reorder(loops_with_first(axes));
      axes = {stage().fuse(axes)};
    }
    if (axes.size() > most) axes.erase(axes.begin(), axes.end() - most);
    bind_tiles(axes, across ? 1 : 0);
    if (across) reduce_across(Gpu::ThreadX);
  }

  /// On a scan's lead: a reader joins it, perhaps as the epilogue of another.
  void join_reader() {
    const Tensor result = choose_.pick(ir::siblings(tensor()));
    const std::vector<size_t> readers = stored_readers(s_->stage_index.at(result));
    if (readers.empty() || choose_.one_in(4)) return;
    const Tensor reader = s_->stages[choose_.pick(readers)].results[0];
    const std::vector<size_t> maps = stored_readers(s_->stage_index.at(reader));
    if (maps.empty() || !choose_.one_in(3)) return void(s_[reader].compute_with(result));
    s_[s_->stages[maps[0]].results[0]].inline_reduction(reader).compute_with(result);
  }

  /// On a scan's lead: tiles, perhaps on threads.
  void cut_scan() {
    const std::vector<Axis> tiles = move_tiles_outside();
    if (tiles.empty() || choose_.one_in(2)) return;
    stage().parallel(tiles.size() > 1 && choose_.one_in(2) ? stage().fuse(tiles) : tiles[0]);
  }

 private:
  using Filter = bool (*)(const AxisState&);
  static bool is_reduce(const AxisState& axis) { return axis.is_reduce(); }
  static bool is_spatial(const AxisState& axis) { return axis.axis_kind == ir::AxisKind::Spatial; }
  static Gpu shifted(Gpu first, size_t by) {
    return static_cast<Gpu>(static_cast<size_t>(first) + by);
  }

  const StageState& state() const { return s_->stages[at_]; }
  std::optional<analysis::Prefix> prefix() const {
    return analysis::find_prefix(state().definition);
  }
  Tensor tensor() const { return state().results[0]; }
  Stage stage() { return s_[tensor()]; }
  int64_t factor() { return choose_.pick({2, 3, 4, 2, 5, 8, 1, 4, 7}); }
  Scope scope() {
    if (is_gpu_ || wild_) return choose_.pick({Scope::Local, Scope::Shared, Scope::Global});
    return choose_.pick({Scope::Global, Scope::Local});
  }

  std::vector<Axis> loops(Filter wanted) const {
    std::vector<Axis> found;
    for (const size_t at : state().loops) {
      if (wanted == nullptr || wanted(state().axes[at])) found.push_back(state().axes[at].axis);
    }
    return found;
  }
  Axis loop(Filter wanted = nullptr) {
    const std::vector<Axis> found = loops(wild_ ? nullptr : wanted);
    if (found.empty()) throw ScheduleError("the stage has no such loop");
    return choose_.pick(found);
  }
  Axis other_than(const Axis& axis) {
    std::vector<Axis> others = stage().loops();
    if (others.size() > 1) std::erase_if(others, [&](const Axis& a) { return a.same_as(axis); });
    return choose_.pick(others);
  }
  std::vector<Axis> loops_with_first(std::vector<Axis> first) {
    for (const Axis& axis : stage().loops()) {
      const auto is_it = [&](const Axis& other) { return other.same_as(axis); };
      if (std::ranges::none_of(first, is_it)) first.push_back(axis);
    }
    return first;
  }
  /// The loop if it is short, else the inner part of a split of it.
  Axis constant_part(const Axis& axis, int64_t extent) {
    if (wild_ || (axis.extent().as_int().value_or(99) < 10 && !choose_.one_in(3))) return axis;
    return stage().split(axis, extent)[1];
  }

  /// The stages that read this one, looking through those that are inlined.
  std::vector<size_t> stored_readers(size_t producer) const {
    std::vector<size_t> found;
    const auto is_its = [&](const Tensor& input) {
      return s_->stage_of(input) == &s_->stages[producer];
    };
    for (const size_t reader : s_->order) {
      if (std::ranges::none_of(s_->stages[reader].definition.inputs(), is_its)) continue;
      const bool is_inlined = s_->stages[reader].is_inlined;
      for (const size_t stored : is_inlined ? stored_readers(reader) : std::vector{reader}) {
        if (std::ranges::count(found, stored) == 0) found.push_back(stored);
      }
    }
    return found;
  }

  bool suits_loader() {
    return for_hopper_ && state().definition.is<ir::Map>() && state().relations.empty() &&
           !choose_.one_in(4);
  }

  /// Splits each axis into blocks, perhaps virtual threads, threads and perhaps a serial rest.
  void bind_tiles(const std::vector<Axis>& axes, size_t first_thread) {
    std::vector<std::vector<Axis>> parts;
    std::vector<Axis> order;
    for (const Axis& axis : axes) {
      const int64_t virtuals = choose_.pick({1, 1, 2}), rest = choose_.pick({1, 1, 2, 4});
      int64_t threads = axes.size() == 1 ? choose_.pick({4, 3, 8, 32, 1}) : choose_.pick({2, 3, 4});
      if (for_hopper_) threads = parts.empty() ? 32 >> (axes.size() - 1) : 2;  // a whole warp
      parts.push_back(stage().split(axis, std::vector{virtuals, threads, rest}));
    }
    for (size_t level = 0; level < 3; ++level) {
      for (const std::vector<Axis>& of_axis : parts) order.push_back(of_axis[level]);
    }
    if (!choose_.one_in(6)) stage().reorder(loops_with_first(order));
    for (size_t d = 0; d < parts.size(); ++d) {
      const std::vector<Axis>& of_axis = parts[parts.size() - 1 - d];
      stage().bind(of_axis[0], shifted(Gpu::BlockX, d));
      stage().bind(of_axis[2], shifted(Gpu::ThreadX, first_thread + d));
      if (of_axis[1].extent().as_int() != 1) stage().bind(of_axis[1], Gpu::Virtual);
    }
  }

  /// Moves independent dimensions of a lead, or their outer parts, outside the steps.
  std::vector<Axis> move_tiles_outside() {
    const scheduling::State& all = *s_.operator->();
    const auto& scan = *scheduling::scan_of(all, at_);
    const std::vector<Axis> axes = state().definition.axes;
    std::vector<Axis> tiles;
    for (size_t d = 0; d < axes.size(); ++d) {
      if (d == scan.members[0].position || choose_.one_in(5)) continue;
      if (!wild_ && !scheduling::independent_dimensions(all, scan, d)) continue;
      tiles.push_back(choose_.one_in(2) ? stage().split(axes[d], factor())[0] : axes[d]);
    }
    tiles = choose_.shuffled(tiles);
    if (!tiles.empty()) stage().reorder(loops_with_first(tiles));
    return tiles;
  }

  /// A tile of a scan belongs to a thread or to a block, whose threads then share each stage.
  void launch_in_scan() {
    const scheduling::State& all = *s_.operator->();
    const bool is_lead = scheduling::scan_led_by(all, at_) != nullptr;
    if (is_lead && tensor()->steps.empty() && state().relations.empty()) {
      const std::vector<Axis> tiles = move_tiles_outside();
      if (!tiles.empty()) {
        const Axis whole = tiles.size() > 1 ? stage().fuse(tiles) : tiles[0];
        if (choose_.one_in(2)) {
          const auto [block, thread] = stage().split(whole, choose_.pick({4, 3, 32}));
          stage().bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
          return;
        }
        stage().bind(whole, Gpu::BlockX);
      }
    }
    const auto* scan = tensor()->steps.empty() ? scheduling::scan_of(all, at_)
                                               : &scheduling::scan_over(all, tensor()->steps[0]);
    const StageState& lead = all.stages[scan->lead()];
    const bool has_own_thread =
        lead.axes[lead.loops[std::min<size_t>(1, lead.loops.size() - 1)]].binding == Gpu::ThreadX;
    if (!scheduling::holds_state(state()) && !scheduling::scan_of(all, at_) &&
        !state().definition.is<ir::Scatter>() && choose_.one_in(5))
      return compute_at();
    if ((has_own_thread && !wild_) || (!is_lead && choose_.one_in(6))) return;
    if (!loops(is_reduce).empty() && !state().definition.is<ir::Scatter>() && choose_.one_in(3))
      return reduce_across(Gpu::ThreadX);
    const std::vector<Axis> spatial = loops(is_spatial);
    if (spatial.empty()) return;
    stage().bind(stage().split(spatial.back(), choose_.pick({2, 3, 4, 8}))[1], Gpu::ThreadX);
  }

  void reduce_across(Gpu index) {
    const Axis axis = loop(is_reduce);
    const int64_t threads = choose_.pick({4, 3, 8, 32, 40, 2});
    stage().bind(stage().split(axis, threads)[1], index);
  }

  /// An attached stage is private to a thread, or is shared and filled by several.
  void join_launch() {
    const std::vector<Axis> spatial = loops(is_spatial), reduce = loops(is_reduce);
    const bool is_shared = choose_.one_in(2);
    stage().set_scope(is_shared ? Scope::Shared : Scope::Local);
    if (!reduce.empty() && choose_.one_in(4))
      return reduce_across(choose_.pick({Gpu::ThreadZ, Gpu::ThreadX}));
    if (!is_shared || spatial.empty() || choose_.one_in(6)) {
      if (!reduce.empty() && choose_.one_in(2)) stage().reorder(loops_with_first(reduce));
      return;
    }
    stage().reorder(loops_with_first(spatial));
    Axis rest = spatial.size() > 1 && !choose_.one_in(3) ? stage().fuse(spatial) : spatial.back();
    if (choose_.one_in(4)) {
      const auto [outer, lanes] = stage().split(rest, choose_.pick({2, 4}));
      stage().vectorize(lanes);
      rest = outer;
    }
    for (int64_t d = 0, count = 1 + choose_.below(2); d < count; ++d) {
      const auto [outer, threads] = stage().split(rest, choose_.pick({2, 3, 4, 8}));
      stage().bind(threads, shifted(Gpu::ThreadX, d));
      rest = outer;
    }
  }

  Schedule& s_;
  Choices& choose_;
  size_t at_;
  bool is_gpu_, for_hopper_, wild_;
};

// In the usual order of use. A move that is listed twice is twice as likely.
constexpr void (Mover::* kMoves[])() = {
    // clang-format off
    &Mover::tighten, &Mover::tighten, &Mover::hoist, &Mover::separate,
    &Mover::cache_write, &Mover::cache_write, &Mover::rfactor, &Mover::rfactor, &Mover::rfactor,
    &Mover::cache_read, &Mover::cache_read, &Mover::compute_inline, &Mover::compute_inline,
    &Mover::inline_reduction, &Mover::inline_reduction, &Mover::inline_reduction,
    &Mover::compute_with, &Mover::compute_with, &Mover::rebase, &Mover::rebase,
    &Mover::recompute, &Mover::carry,
    &Mover::split, &Mover::fuse, &Mover::skew, &Mover::split, &Mover::split_parts, &Mover::tile,
    &Mover::reorder, &Mover::fuse, &Mover::split, &Mover::reorder,
    &Mover::register_tile, &Mover::register_tile, &Mover::transposed_tile,
    &Mover::transposed_tile, &Mover::vectorize, &Mover::vectorize,
    &Mover::vectorize_reduce, &Mover::vectorize_reduce,
    &Mover::vectorize, &Mover::unroll, &Mover::unroll, &Mover::parallel_or_bind,
    &Mover::parallel_or_bind, &Mover::auto_unroll, &Mover::prefetch, &Mover::store_as,
    &Mover::store_as, &Mover::pad_rows, &Mover::stream_stores,
    &Mover::accumulate_in_blocks, &Mover::accumulate_in_blocks,
    &Mover::compute_at, &Mover::compute_at, &Mover::compute_at, &Mover::compute_at,
    &Mover::compute_at, &Mover::compute_at, &Mover::compute_at, &Mover::compute_at,
    &Mover::set_scope, &Mover::compute_root, &Mover::specialize,
    // clang-format on
};

size_t kind_of(const Genes& move) { return Choices(move).below(std::size(kMoves)); }

size_t first_of(void (Mover::*move)()) { return std::ranges::find(kMoves, move) - kMoves; }

void attempt(Mover mover, void (Mover::*move)()) {
  try {
    (mover.*move)();
  } catch (const ScheduleError&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

/// Makes the moves whose places in kMoves are in [first, end).
void make_moves(Schedule& schedule, const std::vector<Genes>& moves, size_t first, size_t end,
                bool is_gpu) {
  for (const Genes& genes : moves) {
    Choices choose(genes);
    const size_t kind = choose.below(std::size(kMoves)),
                 stage = choose.below(schedule->stages.size());
    if (kind >= first && kind < end) attempt({schedule, choose, stage, is_gpu}, kMoves[kind]);
  }
}

}  // namespace

std::vector<Genes> move_genes(std::mt19937_64& engine) {
  const size_t count = 3 + engine() % 18;
  std::vector<Genes> moves = random_genes(engine, count, 12);
  const auto by_kind = [](const Genes& move) { return std::pair(kind_of(move), move); };
  if (engine() % 4 != 0) std::ranges::sort(moves, {}, by_kind);
  return moves;
}

void arrange_scans(Schedule& schedule, const std::vector<Genes>& cuts, bool is_gpu) {
  for (size_t scan = 0; scan < std::min(cuts.size(), schedule->scans.size()); ++scan) {
    Choices choose(cuts[scan]);
    const size_t lead = schedule->scans[scan].lead();
    attempt({schedule, choose, lead, is_gpu}, &Mover::join_reader);
    for (size_t s = 0; s < schedule->stages.size(); ++s) {
      if (ir::is_in_step(schedule->stages[s].results[0], schedule->scans[scan].step) &&
          choose.one_in(2))
        attempt({schedule, choose, s, is_gpu}, &Mover::compute_inline);
    }
    if (!is_gpu) attempt({schedule, choose, lead, is_gpu}, &Mover::cut_scan);
  }
}

Genes carry_genes(std::mt19937_64& engine) {
  Genes genes = random_genes(engine, 1, 12)[0];
  genes[0] = static_cast<uint16_t>(first_of(&Mover::carry));
  return genes;
}

void schedule_for_cpu(Schedule& schedule, const std::vector<Genes>& moves) {
  make_moves(schedule, moves, 0, std::size(kMoves), false);
}

void schedule_for_gpu(Schedule& schedule, const std::vector<Genes>& moves,
                      const std::vector<Genes>& launches, bool for_hopper) {
  make_moves(schedule, moves, 0, first_of(&Mover::register_tile), true);
  const std::vector<size_t> order = schedule->order;
  for (size_t at = 0; at < order.size(); ++at) {
    Choices choose(at < launches.size() ? launches[at] : Genes());
    for (const auto move : {&Mover::launch, &Mover::pipeline, &Mover::persist})
      attempt({schedule, choose, order[order.size() - 1 - at], true, for_hopper}, move);
  }
  make_moves(schedule, moves, first_of(&Mover::vectorize), first_of(&Mover::compute_at), true);
}

}  // namespace tenter::fuzz
