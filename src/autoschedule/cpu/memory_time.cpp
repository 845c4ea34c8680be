// Works out a candidate's misses in each cache, from the footprints of its loops.
//
// What one iteration of a loop touches is still there for the next if all that the iteration
// touches fits the cache. Otherwise each iteration loads its own footprint again.
#include <algorithm>

#include "autoschedule/cpu/candidate.h"
#include "ir/operation.h"

namespace tenter::autoschedule::cpu {
namespace {

using analysis::Footprint;

// One access, as the loops see it.
struct Stream {
  struct Level {
    Footprint footprint;
    double bytes;
  };
  std::vector<Level> inside;     // each number of loops, down to the depth at which it is touched
  double passes = 1;             // 2 for a write, whose lines are read first
  size_t payer = 0;              // 0 for the loops, or 1 more than the packing whose copy it is in
  double share = 1;              // of its misses that fall to this run of the stage
  double resting_bytes = 0;      // that went through the caches since it was last touched, at least
  bool is_after_rounds = false;  // whether it is touched in the spatial loops alone
};

class Traffic {
 public:
  Traffic(const Candidate& candidate, const Setting& setting)
      : candidate_(candidate),
        space_(*candidate.space),
        setting_(setting),
        core_(setting.core),
        deepest_(candidate.loops.size()),
        working_set_(deepest_ + 1) {
    for (size_t depth = 0; depth <= deepest_; ++depth) covered_.push_back(candidate.covered(depth));
    for (size_t o = 0; o < space_.operands.size(); ++o) {
      if (const Packing* packing = candidate.packing_of(o)) {
        add_packed(*packing);
      } else {
        for (const Access& read : space_.operands[o].code.reads) add(read, deepest_);
      }
    }
    const size_t first = space_.is_scatter ? deepest_ : candidate.first_reduce();
    const size_t rounds = space_.is_scatter ? deepest_ : candidate.spatial_depth();
    // Under an epilogue, the rounds of a reduction meet in a buffer, and the result comes after.
    const bool has_buffer = space_.has_epilogue && first < rounds;
    for (const Access& read : space_.element.reads) add(read, rounds).is_after_rounds = has_buffer;
    for (const Access& result : space_.results) {
      Stream& written = add(result, rounds);
      written.passes = 2;
      written.is_after_rounds = has_buffer;
    }
    if (has_buffer) add_buffer(space_.results[0], total_bytes(), first, rounds).passes = 2;
  }

  std::vector<MemoryTime> times(Cycles busy) const {
    std::vector<MemoryTime> times(1 + candidate_.packings.size());
    for (const Stream& stream : streams_) {
      MemoryTime& time = times[stream.payer];
      for (size_t level = 0; level < core_.caches.size(); ++level) {
        const target::Cache& cache = core_.caches[level];
        const Misses misses = misses_of(stream, cache);
        const double bytes = misses.bytes * stream.share;
        const Cycles fill = stream.passes * bytes / cache.fill_bytes_per_cycle;
        // Only the work of the same iterations can hide a burst of misses.
        const Cycles beside = misses.duty * busy;
        const Cycles exposed =
            stream.payer == 0 ? std::max(fill - beside, 0.0) * (1 - misses.duty) : 0;
        time.fills[level] += fill - exposed;
        time.stalls += exposed;
        // Other work fills half of the wait for a store, unless parts of many lines fill its queue.
        const Footprint runs = followed(stream, level + 1 == core_.caches.size());
        const bool is_piecemeal = runs.run_bytes < core_.line_bytes;
        // A core works on past loads that only wait for the second cache.
        Cycles& waits = level == 0 && !is_piecemeal ? time.fills[0] : time.stalls;
        waits += stall(bytes, runs, cache, core_) *
                 (is_piecemeal ? stream.passes * stream.passes : 1 / stream.passes);
      }
    }
    return times;
  }

 private:
  // An epilogue may narrow the totals.
  double total_bytes() const {
    return std::max(space_.results[0].element_bytes, space_.lane_bytes);
  }

  Stream& add(Stream stream) {
    for (size_t depth = 0; depth < stream.inside.size(); ++depth)
      working_set_[depth] += stream.inside[depth].bytes;
    return streams_.emplace_back(std::move(stream));
  }

  // An access to a tensor where it lies, made inside `depth` loops.
  Stream& add(const Access& access, size_t depth) {
    Stream stream;
    stream.inside.reserve(depth + 1);
    for (size_t d = 0; d <= depth; ++d) {
      if (d > 0 && !has(access.uses, candidate_.loops[d - 1].axis)) {
        stream.inside.push_back(stream.inside.back());
        continue;
      }
      const Footprint footprint = access.footprint(covered_[d]);
      stream.inside.push_back({footprint, bytes_in_lines(footprint, core_)});
    }
    // Each tile of a group meets a new part of a tensor from outside, unless it shares that part.
    const bool is_new = setting_.is_in_tile &&
                        setting_.tiles * stream.inside[0].bytes < 4 * access.tensor_bytes &&
                        std::ranges::count(setting_.in_tile, access.tensor) == 0;
    if (is_new) stream.resting_bytes = access.tensor_bytes;
    if (ir::depends_on_constants_alone(access.tensor))
      stream.resting_bytes = setting_.constant_bytes;
    return add(std::move(stream));
  }

  // An access, inside `depth` loops, to a dense buffer that is used again in each of the `around`.
  Stream& add_buffer(const Access& access, double element_bytes, size_t around, size_t depth) {
    Stream stream;
    stream.inside.reserve(depth + 1);
    const analysis::Index* shifted = shifted_index(access, candidate_);
    for (size_t d = 0; d <= depth; ++d) {
      const std::vector<double>& extents = covered_[std::max(d, around)];
      Footprint footprint{1, packed_elements(access, extents) * element_bytes};
      // That dimension cannot be cut into panels, so a tile reads only a part of each row.
      if (shifted != nullptr && shifted->span(extents) < shifted->span(covered_[around])) {
        const double run = shifted->span(extents) * element_bytes;
        footprint = {footprint.run_bytes / run, run,
                     (shifted->span(covered_[around]) + 1) * element_bytes};
      }
      stream.inside.push_back({footprint, bytes_in_lines(footprint, core_)});
    }
    return add(std::move(stream));
  }

  void add_packed(const Packing& packing) {
    const Operand& operand = space_.operands[packing.operand];
    const size_t depth = packing.depth.value_or(0);
    const size_t payer = 1 + static_cast<size_t>(&packing - candidate_.packings.data());
    const double share = packing_share(candidate_, packing, setting_);
    Stream& copy = add_buffer(operand.access, candidate_.packed_bytes(packing), depth, deepest_);
    if (candidate_.is_held(packing)) {
      copy.resting_bytes = setting_.constant_bytes;
      return;
    }
    Stream written = streams_.back();
    written.inside.resize(depth + 1);
    written.passes = 2;
    written.payer = payer;
    written.share = share;
    streams_.push_back(std::move(written));
    for (const Access& read : operand.code.reads) {
      Stream& source = add(read, depth);
      source.payer = payer;
      source.share = share;
    }
  }

  // The cache space that a footprint blocks. Runs a large power of two apart crowd into a few of
  // the cache's sets.
  double room(const Stream::Level& level, const target::Cache& cache) const {
    const auto pitch = static_cast<int64_t>(level.footprint.pitch_bytes);
    const double period = std::min(static_cast<double>(pitch & -pitch), cache.bytes / cache.ways);
    return level.footprint.runs * period;
  }

  struct Misses {
    double bytes;
    double duty;  // the share of the time in which they fall: the first pass over a reused block
  };

  Misses misses_of(const Stream& stream, const target::Cache& cache) const {
    double missed = stream.inside.back().bytes, duty = 1;
    for (size_t depth = stream.inside.size() - 1; depth > 0; --depth) {
      const Stream::Level &one = stream.inside[depth], &all = stream.inside[depth - 1];
      const auto& [axis, trips, factor] = candidate_.loops[depth - 1];
      if (stream.is_after_rounds && space_.axes[axis].is_reduce) continue;
      const double kept = 1 - miss_share(std::max(working_set_[depth], room(one, cache)), cache);
      const double if_none_kept = trips * missed;
      missed = std::max(if_none_kept - kept * (trips * one.bytes - all.bytes), all.bytes);
      if (one.bytes == all.bytes && one.bytes > core_.misses_in_flight * core_.line_bytes)
        duty *= std::min(missed / if_none_kept, 1.0);
    }
    // Before the stage, its data lies in the nearest cache that holds it all.
    const Stream::Level& whole = stream.inside[0];
    const double resting =
        std::max({working_set_[0], setting_.tile_bytes, room(whole, cache), stream.resting_bytes});
    return {missed - (1 - miss_share(resting, cache)) * whole.bytes, duty};
  }

  // The runs of a stream as the hardware prefetcher sees them. It follows only a few at once, and
  // from memory it does best if they take turns a line at a time.
  Footprint followed(const Stream& stream, bool is_from_memory) const {
    size_t depth = stream.inside.size() - 1;
    double turn_bytes = INFINITY, most_runs = 1;
    for (;; --depth) {
      const Footprint& footprint = stream.inside[depth].footprint;
      if (footprint.runs > 1) turn_bytes = std::min(turn_bytes, footprint.run_bytes);
      most_runs = std::max(most_runs, footprint.runs);
      if (depth == 0 || stream.inside[depth - 1].footprint.runs > core_.prefetch_streams) break;
    }
    Footprint runs = stream.inside[depth > 0 ? depth - 1 : 0].footprint;
    runs.run_bytes = stream.inside[depth].footprint.run_bytes;
    // Of too many runs at once it loses a share.
    const double lost = 1 - core_.prefetch_streams / most_runs;
    if (lost > 0) {
      runs.pitch_bytes = stream.inside.back().footprint.pitch_bytes;
      runs.run_bytes = std::min(runs.run_bytes, core_.training_lines * core_.line_bytes / lost);
    }
    if (is_from_memory && turn_bytes > core_.line_bytes)
      runs.run_bytes = std::min(runs.run_bytes, std::max(turn_bytes, core_.page_bytes / 2));
    return runs;
  }

  const Candidate& candidate_;
  const Space& space_;
  const Setting& setting_;
  const target::Core& core_;
  size_t deepest_;
  std::vector<std::vector<double>> covered_;
  std::vector<double> working_set_;  // the bytes touched inside each number of loops
  std::vector<Stream> streams_;
};

}  // namespace

std::vector<MemoryTime> memory_times(const Candidate& candidate, Cycles busy,
                                     const Setting& setting) {
  return Traffic(candidate, setting).times(busy);
}

}  // namespace tenter::autoschedule::cpu
