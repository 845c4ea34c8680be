// What to prefetch and what to stream, for kernels that move more than the caches hold.
//
// Hardware prefetchers follow long runs of loads. They do not look far enough ahead for stores,
// they start again at each short run, and they stop while a tile's other stages work from the
// cache.
#include <algorithm>

#include "autoschedule/cpu/steps.h"
#include "autoschedule/numbers.h"
#include "ir/operation.h"

namespace tenter::autoschedule::cpu {
namespace {

// The farthest prefetch, in iterations.
constexpr double kFarthest = 1 << 14;

// A symbolic shape may be as large as any.
double bytes_at_most(const Access& access) {
  return ir::product(access.tensor.shape()).as_int() ? access.tensor_bytes : INFINITY;
}

// Lowering cannot bound what a fused axis touches, so it could not prefetch that.
bool has_fused_axis(const Space& space) { return space.has_reshape(Reshape::Kind::Fuse); }

class Hints {
 public:
  Hints(Schedule& schedule, const std::vector<Nest>& nests, const Setting& setting,
        const ArgumentBytes& arguments, Trial& trial, size_t root)
      : schedule_(schedule),
        nests_(nests),
        core_(setting.core),
        tiles_(setting.tiles),
        arguments_(arguments),
        trial_(trial),
        root_stage_(root) {}

  void add() {
    const Nest& root = nests_[0];
    // The prefetches for the whole tile go in its slowest map, whose work best hides them.
    const Nest* slowest = nullptr;
    for (const Nest& nest : nests_) {
      if (runs_along_rows(nest) && has_shape_of(nest, root.tensor) &&
          (slowest == nullptr ||
           nest.candidate.price.one_thread > slowest->candidate.price.one_thread))
        slowest = &nest;
    }
    if (slowest != nullptr) {
      const bool is_streamed = slowest == &root && stream_result(root);
      const bool is_large =
          bytes_at_most(root.candidate.space->results[0]) > core_.caches[2].bytes / 2;
      if (is_streamed || is_large || nests_.size() > 1) prefetch_inputs(*slowest);
      if (!is_streamed) prefetch_result(*slowest);
    }
    for (const Nest& nest : nests_) {
      if (!nest.candidate.space->operands.empty()) prefetch_operands(nest);
    }
  }

 private:
  int64_t knob(std::string_view name, int64_t usual, std::vector<int64_t> others) {
    return choose_knob(trial_, root_stage_, name, usual, std::move(others));
  }

  const scheduling::StageState& state_of(const Tensor& tensor) const {
    return schedule_->stages[schedule_->stage_index.at(tensor)];
  }

  // What a map writes inside all but `loops` of its loops.
  static analysis::Footprint written(const Nest& nest, size_t loops) {
    return nest.candidate.space->results[0].footprint(
        nest.candidate.covered(nest.candidate.loops.size() - loops));
  }

  // Whether it is a map whose innermost loop writes one unbroken run.
  bool runs_along_rows(const Nest& nest) const {
    return !state_of(nest.tensor).definition.reduction() && !nest.loops.empty() &&
           nest.candidate.tile.lane_axis && written(nest, 1).runs == 1;
  }

  // Prefetches `elements` ahead, in the innermost loop of a map.
  void prefetch_ahead(const Nest& nest, const Tensor& tensor, double elements) {
    const auto width =
        static_cast<double>(size_of(nest.candidate.tile) * nest.candidate.tile.lanes);
    // A tile that runs from one row into the next would ask for all of both.
    const auto row = static_cast<double>(tensor.shape().back().as_int().value_or(1));
    if (has_fused_axis(*nest.candidate.space) && std::fmod(row, width) != 0) return;
    schedule_[nest.tensor].prefetch(
        tensor, nest.loops.back(),
        static_cast<int64_t>(std::min(std::ceil(elements / width), kFarthest)));
  }

  // The bytes of this kernel's inputs that it leaves unread. A gather may touch few.
  double unread_bytes() const {
    std::vector<std::pair<Tensor, double>> inputs;
    for (const Nest& nest : nests_) {
      const Space& space = *nest.candidate.space;
      space.for_each_access([&](const Access& access) {
        if (access.tensor->kind != ir::Operation::Kind::Placeholder) return;
        auto input = std::ranges::find(inputs, access.tensor, &std::pair<Tensor, double>::first);
        if (input == inputs.end())
          input = inputs.emplace(input, access.tensor, access.tensor_bytes);
        input->second -= tiles_ * access.footprint(space.counts()).bytes();
      });
    }
    double unread = 0;
    for (const auto& [input, bytes] : inputs) unread += std::max(bytes, 0.0);
    return unread;
  }

  // Whether a call is over sooner if results of so many bytes go around the caches. Such stores
  // are slower than the last cache, but leave it to the inputs and spare reading each line first.
  bool pays_to_stream(double result_bytes) const {
    if (std::isinf(result_bytes)) return true;
    const double inputs = arguments_.inputs - unread_bytes();
    const double outputs = std::max(arguments_.outputs, result_bytes);
    if (miss_share(inputs + outputs, core_.caches.back()) == 0) return false;
    const auto per_byte = [&](double working_set) {
      Cycles time = 0;
      for (const target::Cache& cache : core_.caches)
        time += miss_share(working_set, cache) / cache.fill_bytes_per_cycle;
      return time;
    };
    // Half of a line's way back out overlaps with the next one's way in.
    return inputs * per_byte(inputs) + outputs / core_.streamed_bytes_per_cycle <
           (inputs + 1.5 * outputs) * per_byte(inputs + outputs);
  }

  bool stream_result(const Nest& root) {
    const Space& space = *root.candidate.space;
    double bytes = 0;
    for (const Access& result : space.results) bytes += bytes_at_most(result);
    if (!state_of(root.tensor).is_output || bytes < core_.caches[1].bytes / 2) return false;
    const double row_bytes = written(root, 1).run_bytes;
    const bool has_whole_lines =
        std::fmod(row_bytes, core_.line_bytes) == 0 || row_bytes > 16 * core_.page_bytes;
    if (knob("stream", has_whole_lines && pays_to_stream(bytes) ? 1 : 0, {0, 1}) == 0) return false;
    schedule_[root.tensor].stream_stores();
    return true;
  }

  static bool has_shape_of(const Nest& nest, const Tensor& tensor) {
    return std::ranges::equal(tensor.shape(), nest.tensor.shape(), ir::ByIdentity());
  }

  // Whether an access goes through its tensor as the stage goes through its result.
  static bool keeps_pace(const Access& access, const Space& space) {
    return access.uneven == 0 && access.count == 1 && access.strides == space.results[0].strides;
  }

  // Whether a map can prefetch an argument: it must match the map element for element.
  bool may_prefetch(const Nest& nest, const Tensor& tensor) const {
    const Space& space = *nest.candidate.space;
    const auto is_in_step = [&](const Access& read) {
      return read.tensor != tensor || keeps_pace(read, space);
    };
    return has_shape_of(nest, tensor) && std::ranges::all_of(space.element.reads, is_in_step);
  }

  // Asks for the next tile's inputs, or for those a page on.
  void prefetch_inputs(const Nest& nest) {
    std::vector<Tensor> inputs;
    for (const Nest& reader : nests_) {
      reader.candidate.space->for_each_access([&](const Access& access) {
        if (access.tensor->kind == ir::Operation::Kind::Placeholder &&
            bytes_at_most(access) > core_.caches[1].bytes && may_prefetch(nest, access.tensor) &&
            std::ranges::count(inputs, access.tensor) == 0) {
          inputs.push_back(access.tensor);
        }
      });
    }
    const Space& space = *nest.candidate.space;
    const analysis::Footprint tile = space.results[0].footprint(space.counts());
    if (inputs.empty() || (nests_.size() > 1 && tile.runs > 1) || knob("prefetch", 1, {0}) == 0)
      return;
    const double bytes = nests_.size() > 1 ? tile.run_bytes + core_.line_bytes : core_.page_bytes;
    for (const Tensor& input : inputs)
      prefetch_ahead(nest, input, bytes / space.results[0].element_bytes);
    prefetched_ = std::move(inputs);
  }

  // A store must first read its cache line, so large results are prefetched too.
  void prefetch_result(const Nest& nest) {
    const Nest& root = nests_[0];
    for (const Access& result : root.candidate.space->results) {
      const bool is_output = std::ranges::count(schedule_->outputs, result.tensor) > 0;
      if (bytes_at_most(result) < 4 * core_.caches[1].bytes) continue;
      if (&nest != &root && is_output && may_prefetch(nest, result.tensor)) {
        prefetch_ahead(nest, result.tensor, 0);
      } else if (const int64_t pages = knob("pages_ahead", 2, {0, 1, 4});
                 pages != 0 && runs_along_rows(root)) {
        prefetch_ahead(root, result.tensor,
                       static_cast<double>(pages) * core_.page_bytes / result.element_bytes);
      }
    }
  }

  void prefetch_operands(const Nest& nest) {
    const Candidate& candidate = nest.candidate;
    const Space& space = *candidate.space;
    Stage stage = schedule_[nest.tensor];
    const size_t rounds = candidate.spatial_depth(), deepest = candidate.loops.size();
    if (rounds == deepest) return;
    // A tile asks for its results before it sums, so that they are there when it is done.
    const Access& result = space.results[0];
    const analysis::Footprint rows = result.footprint(candidate.covered(rounds));
    const bool is_stored = candidate.first_reduce() >= rounds || !space.has_epilogue;
    if (rounds > 0 && is_stored && rows.runs > 1 && result.uneven == 0 &&
        result.tensor_bytes > core_.caches[1].bytes / 2 && !state_of(nest.tensor).attachment &&
        !has_fused_axis(space) && knob("prefetch_result", 1, {0}) == 1) {
      stage.prefetch(nest.tensor, nest.loops[rounds - 1], 0);
    }
    for (size_t o = 0; o < space.operands.size(); ++o) {
      const Operand& operand = space.operands[o];
      const bool is_packed = nest.operands[o] != operand.access.tensor;
      if (has_fused_axis(space) && candidate.tile.unrolled.size() > 0) continue;
      if (operand.is_read_elsewhere || operand.access.uneven != 0 ||
          (operand.code.reads.size() != 1 && !space.unpacks)) {
        continue;
      }
      for (const Access& access : is_packed ? std::vector{operand.access} : operand.code.reads) {
        if (access.uneven != 0 || std::ranges::count(prefetched_, access.tensor) > 0 ||
            std::ranges::any_of(access.indices, &analysis::Index::is_from_data)) {
          continue;
        }
        const double distance =
            is_packed ? packed_distance(candidate, o) : distance_along_rows(candidate, access);
        if (distance > 0 && knob("prefetch_operands", 1, {0}) == 1)
          stage.prefetch(is_packed ? nest.operands[o] : access.tensor, nest.loops.back(),
                         static_cast<int64_t>(std::min(distance, kFarthest)));
      }
    }
  }

  // How many trips of the innermost loop ahead to prefetch a packed operand; 0 for no prefetch.
  double packed_distance(const Candidate& candidate, size_t operand) const {
    const Access& access = candidate.space->operands[operand].access;
    const analysis::Index* shifted = shifted_index(access, candidate);
    const Loop& steps = candidate.loops.back();
    const bool is_large =
        !candidate.packing_of(operand)->depth && access.tensor_bytes > core_.caches[1].bytes;
    // Held weights that are read just once, and in one run, are asked for a page ahead.
    const std::vector<double> step = candidate.covered(candidate.loops.size());
    const double step_bytes = packed_elements(access, step) * access.element_bytes;
    if (is_large && shifted == nullptr && candidate.is_held(*candidate.packing_of(operand)) &&
        std::ranges::all_of(candidate.loops,
                            [&](const Loop& loop) { return has(access.uses, loop.axis); })) {
      return std::ceil(core_.page_bytes / step_bytes);
    }
    // A copy of which each step takes a part of a new row is fetched a block ahead.
    if (!is_large || shifted == nullptr || !has(access.uses, steps.axis) ||
        has(shifted->uses, steps.axis))
      return 0;
    if (steps.factor != 0) return steps.trips;
    return steps.trips > core_.misses_in_flight ? core_.misses_in_flight : 0;
  }

  // The same for an operand that is read in place, a few rows at a time. Rows that are too short
  // for the hardware prefetcher get a distance that reaches the same column of the next tile's.
  double distance_along_rows(const Candidate& candidate, const Access& access) const {
    const Tile& tile = candidate.tile;
    const size_t along = candidate.loops.back().axis;
    const double step = access.strides[along] * static_cast<double>(tile.size(along));
    const bool is_input = access.tensor->kind == ir::Operation::Kind::Placeholder;
    const analysis::Footprint taken = access.footprint(candidate.covered(candidate.loops.size()));
    // Unpacking takes so long over a line that the hardware's streams fall behind, those of the
    // scales too.
    const bool unpacks = candidate.space->unpacks && !tile.unit;
    const double bytes = unpacks ? arguments_.inputs : access.tensor_bytes;
    if (!is_input || step < (unpacks ? 1 : 2) || taken.run_bytes < step * access.element_bytes ||
        bytes < core_.caches[2].bytes / 4 || access.tensor_bytes < core_.caches[0].bytes)
      return 0;
    const analysis::Footprint rows =
        access.footprint(candidate.covered(candidate.loops.size() - 1));
    // Rows that the next tile reads again would be asked for each time.
    if (const size_t rounds = candidate.spatial_depth();
        rounds > 0 && !has(access.uses, candidate.loops[rounds - 1].axis))
      return 0;
    // Rows that share a set of the first cache would be driven out by the next tile's.
    const target::Cache& first = core_.caches[0];
    const bool crowds = std::fmod(taken.pitch_bytes, first.bytes / first.ways) == 0;
    if (unpacks && crowds && 2 * taken.runs > first.ways) return 0;
    const double longest_row = unpacks ? core_.caches[0].bytes : core_.page_bytes;
    if (rows.runs == 1) {
      // A long combiner keeps too few loads in flight.
      const bool is_slow = candidate.space->accumulator_size > 1;
      const double row_bytes = candidate.loops.back().trips * step * access.element_bytes;
      const double ahead =
          row_bytes < rows.run_bytes && row_bytes <= longest_row ? rows.run_bytes : 0;
      return is_slow || ahead > 0
                 ? std::max(ahead, 2 * core_.page_bytes) / access.element_bytes / step
                 : 0;
    }
    return rows.run_bytes <= longest_row
               ? rows.runs * rows.pitch_bytes / access.element_bytes / step
               : 0;
  }

  Schedule& schedule_;
  const std::vector<Nest>& nests_;
  const target::Core& core_;
  double tiles_;
  ArgumentBytes arguments_;
  Trial& trial_;
  size_t root_stage_;
  std::vector<Tensor> prefetched_;  // the inputs that a map fetches for the whole tile
};

}  // namespace

ArgumentBytes argument_bytes(const scheduling::State& schedule) {
  ArgumentBytes bytes;
  for (const Tensor& tensor : schedule.tensors) {
    bytes.inputs += tensor->kind == ir::Operation::Kind::Placeholder ? estimated_bytes(tensor) : 0;
    bytes.constants += ir::is_constant_tensor(tensor) ? estimated_bytes(tensor) : 0;
  }
  for (const Tensor& output : schedule.outputs) bytes.outputs += estimated_bytes(output);
  return bytes;
}

void add_memory_hints(Schedule& schedule, const std::vector<Nest>& nests, const Setting& setting,
                      const ArgumentBytes& arguments, Trial& trial, size_t root) {
  Hints(schedule, nests, setting, arguments, trial, root).add();
}

}  // namespace tenter::autoschedule::cpu
