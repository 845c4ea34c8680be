// Counts what one block of a nest takes: its instructions, its traffic at each level, its waits.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "autoschedule/gpu/nest.h"
#include "autoschedule/sketch.h"

namespace tenter::autoschedule::gpu {
namespace {

using target::kSectorBytes;

constexpr double kLine = target::kGpuLineBytes, kRegisterBytes = 4;
// The loads that a thread has under way at once, in registers.
constexpr double kMostInFlight = 64;
// The instructions that end a trip of a loop, and that find an index or the address of a fetch.
constexpr double kLoopInstructions = 4, kIndexInstructions = 4;

// NVRTC loads ahead as it sees fit, so a tile that needs more of the registers than this may spill.
constexpr double kSafeShare = 2.0 / 3;

// What one warp takes for some code.
struct Tally {
  double instructions = 0, wavefronts = 0;
  double loaded = 0;  // the registers that wait for global memory
};

// The L2 cache moves sectors but looks up whole lines, so this is the mean of the two.
double through_l2(const analysis::Footprint& footprint) {
  return (bytes_in_lines(footprint, kSectorBytes) + bytes_in_lines(footprint, kLine)) / 2;
}

// How far the first `threads` of a block reach along each axis, in threads.
std::vector<double> reach_of(const Nest& nest, double threads) {
  std::vector<double> reach(nest.cuts.size(), 1);
  const auto take = [&](size_t axis, double count) {
    count = std::min(count, threads);
    reach[axis] *= count;
    threads /= count;
  };
  for (const bool is_reduce : {nest.has_terms_on_x(), !nest.has_terms_on_x()}) {
    const std::vector<size_t> axes = nest.axes(is_reduce);
    for (const auto part : {&Cut::threads, &Cut::warps}) {
      for (const size_t axis : axes | std::views::reverse)
        take(axis, static_cast<double>(nest.cuts[axis].*part));
    }
    double spread = is_reduce ? 1 : static_cast<double>(nest.spread);
    for (const size_t axis : axes | std::views::reverse) {
      const double tiles = has(nest.serial, axis) ? 1 : std::min(nest.trips(axis), spread);
      take(axis, tiles);
      spread /= tiles;
    }
  }
  return reach;
}

class BlockCounter {
 public:
  BlockCounter(const Nest& nest, const Setting& setting)
      : nest_(nest),
        space_(*nest.space),
        setting_(setting),
        chip_(setting.chip),
        threads_(static_cast<double>(nest.threads(false) * nest.threads(true))),
        warps_(std::ceil(threads_ / kWarp)),
        in_warp_(reach_of(nest, kWarp)),
        covered_(reach_of(nest, threads_)) {
    for (size_t axis = 0; axis < nest.cuts.size(); ++axis) {
      const Cut& cut = nest.cuts[axis];
      const bool is_reduce = space_.axes[axis].is_reduce;
      adjacent_.push_back(static_cast<double>(cut.adjacent));
      covered_[axis] = is_reduce || nest.block_width > 0
                           ? nest.count(axis)
                           : covered_[axis] * static_cast<double>(cut.own());
      if (is_reduce) trips_ *= nest.trips(axis);
      if (has(nest.serial, axis)) rounds_ *= nest.trips(axis);
    }
    if (nest.block_width > 0) rounds_ *= std::ceil(nest.tiles() / static_cast<double>(nest.spread));
  }

  Block run() {
    block_.threads = threads_;
    block_.registers = kAddressRegisters;
    trip_.instructions = kLoopInstructions + operations(space_.term);
    for (size_t operand = 0; operand < space_.operands.size(); ++operand) add_operand(operand);
    once_.instructions = kIndexInstructions * static_cast<double>(nest_.cuts.size()) +
                         operations(space_.element.work);
    for (const Access& read : space_.element.reads) add_load(once_, read, nest_.lane_axis);
    for (const Access& result : space_.results) add_store(result);
    add_totals();
    add_waits();

    const double instructions = rounds_ * (trips_ * trip_.instructions + once_.instructions);
    block_.instructions = warps_ * instructions;
    block_.wavefronts = warps_ * rounds_ * (trips_ * trip_.wavefronts + once_.wavefronts);
    block_.latency += instructions * chip_.cycles_per_instruction;
    const bool is_unrolled = own(~AxisSet{0}) > 1;
    if (is_unrolled &&
        (std::max(trip_.instructions, once_.instructions) > chip_.cached_instructions ||
         block_.registers > kSafeShare * chip_.registers_of_thread))
      block_.latency = INFINITY;
    return block_;
  }

 private:
  // The points of a thread's tile along some axes.
  double own(AxisSet axes) const {
    double points = 1;
    for (size_t axis = 0; axis < nest_.cuts.size(); ++axis)
      points *= has(axes, axis) ? static_cast<double>(nest_.cuts[axis].own()) : 1;
    return points;
  }

  // A Space counts in the narrowest lanes, and a thread has no lanes narrower than a register.
  double in_registers(double count) const { return count * space_.lane_bytes / kRegisterBytes; }

  double operations(const std::vector<Work>& all) const {
    double count = 0;
    for (const Work& work : all)
      count +=
          own(work.uses) * (work.is_index ? 2 * work.operations : in_registers(work.operations));
    return count;
  }

  // The distinct elements that a thread's tile touches.
  double values(const Access& access) const {
    const double named = own(access.uses) * access.count;
    if (access.gathered != 0) return named;
    double steps = 1;
    for (size_t axis = 0; axis < nest_.cuts.size(); ++axis)
      steps *= has(access.uses, axis) ? static_cast<double>(nest_.cuts[axis].steps) : 1;
    return std::min(named, steps * access.footprint(adjacent_).bytes() / access.element_bytes);
  }

  // The elements that one instruction moves, where the vector runs along `axis`.
  double width(const Access& access, std::optional<size_t> axis) const {
    if (!axis) return 1;
    int64_t lanes =
        std::gcd(nest_.cuts[*axis].adjacent, target::vector_lanes(access.tensor.dtype()));
    while (lanes > 1 && !is_aligned(access, space_, *axis, lanes)) lanes /= 2;
    return static_cast<double>(lanes);
  }

  // The lines or sectors that one instruction of a warp touches.
  double units(const Access& access, double lanes, double unit) const {
    const double first = lanes * access.element_bytes;
    double runs = 1, run = first;
    bool starts_on_unit = true;
    for (const Access::Spread& spread : access.spreads) {
      if (!spread.axis || space_.axes[*spread.axis].count == 1) continue;
      const double step = spread.stride * access.element_bytes;
      const double pitch = step * adjacent_[*spread.axis], threads = in_warp_[*spread.axis];
      if (pitch < run + unit) {
        run += pitch * (threads - 1);
      } else {
        runs *= threads;
        starts_on_unit = starts_on_unit && std::fmod(step, unit) == 0;
      }
    }
    return runs * (starts_on_unit ? std::ceil(run / unit) : (run - first) / unit + 1);
  }

  bool is_global(const Access& access) const {
    return std::ranges::count(setting_.in_block, access.tensor) == 0;
  }

  // Returns the number of instructions.
  double add_requests(Tally& tally, const Access& access, double lanes) const {
    const double requests = values(access) / lanes;
    tally.instructions += requests;
    tally.wavefronts += requests * (chip_.cycles_per_request + units(access, lanes, kLine));
    return requests;
  }

  // The L1 cache serves what a block loads again.
  void add_load(Tally& tally, const Access& read, std::optional<size_t> vector_axis) {
    const double lanes = width(read, vector_axis), requests = add_requests(tally, read, lanes);
    if (!is_global(read)) return;
    tally.loaded += requests * std::max(lanes * read.element_bytes / kRegisterBytes, 1.0);
    block_.l2_bytes += through_l2(read.footprint(covered_));
  }

  // Each store goes through to the L2 cache, in whole sectors.
  void add_store(const Access& result) {
    const double lanes = width(result, nest_.lane_axis);
    const double requests = add_requests(once_, result, lanes);
    double writers = warps_ / static_cast<double>(nest_.threads(true));
    for (const size_t axis : nest_.axes(true)) writers *= in_warp_[axis];
    const double bytes =
        (units(result, lanes, kSectorBytes) * kSectorBytes + units(result, lanes, kLine) * kLine) /
        2;
    if (!is_global(result)) return;
    block_.l2_bytes += rounds_ * writers * requests * bytes;
    const double stored = lanes * result.element_bytes;
    block_.lost_bytes += rounds_ * static_cast<double>(nest_.threads(false)) * requests * stored *
                         std::log2(target::kWidestAccess / stored) * chip_.loss_of_halving;
  }

  void add_operand(size_t place) {
    const Operand& operand = space_.operands[place];
    const auto copy = std::ranges::find(nest_.copies, place, &Copy::operand);
    const bool is_copied = copy != nest_.copies.end();
    if (is_copied && nest_.is_staged) {
      add_fetch(operand, *copy);
      return add_shared_loads(operand.access, *copy);
    }
    trip_.instructions += operations(operand.code.work);
    for (const Access& read : operand.code.reads)
      add_load(trip_, read, is_copied ? nearest_axis(read, space_) : nest_.lane_axis);
    if (is_copied) block_.registers += copy->elements();
  }

  // The block's threads fill the copy together, and pass the L1 cache by.
  void add_fetch(const Operand& operand, const Copy& copy) {
    const auto lanes = static_cast<double>(copy.lanes);
    const double requests = std::ceil(copy.elements() / lanes / threads_);
    double work = 0;
    for (const Work& part : operand.code.work) work += part.operations;
    trip_.instructions += requests * (kIndexInstructions + lanes * work);
    // NVRTC works out the addresses of unrolled fetches ahead of the loop.
    if (trips_ > 1) block_.registers += 2 * std::min<double>(requests, kMostUnrolledFetches);
    // The rows of a turned copy are whole vectors apart, so its stores crowd into few banks.
    const int64_t crowding = copy.stored_along == copy.fetched_along ? 1 : nest_.lanes();
    trip_.wavefronts += requests * static_cast<double>(crowding) *
                        std::ceil(kWarp * lanes * operand.access.element_bytes / kLine);
    std::vector<double> sizes;
    for (const Cut& cut : nest_.cuts) sizes.push_back(static_cast<double>(cut.size()));
    for (const Access& read : operand.code.reads) {
      const analysis::Footprint footprint = read.footprint(sizes);
      trip_.wavefronts += bytes_in_lines(footprint, kLine) / kLine / warps_;
      block_.l2_bytes += trips_ * through_l2(footprint);
    }
  }

  // NVRTC joins a thread's loads of neighbouring elements of shared memory.
  void add_shared_loads(const Access& access, const Copy& copy) {
    const bool has_lanes = nest_.lane_axis && has(access.uses, *nest_.lane_axis);
    const auto run =
        copy.stored_along != copy.fetched_along
            ? nest_.lanes()
            : std::llround(access.footprint(adjacent_).run_bytes / access.element_bytes);
    const auto lanes =
        static_cast<double>(std::gcd(run, target::vector_lanes(access.tensor.dtype())));
    // Threads that load the same element share it, and a window's loads leave gaps.
    double bytes = access.element_bytes *
                   (has_lanes ? std::max(lanes, static_cast<double>(nest_.lanes())) : lanes);
    for (size_t axis = 0; axis < in_warp_.size(); ++axis)
      bytes *= has(access.uses, axis) ? in_warp_[axis] : 1;
    const double requests = values(access) / lanes;
    trip_.instructions += requests;
    // However many share it, a thread receives two registers a cycle.
    trip_.wavefronts +=
        requests *
        std::ceil(std::max(bytes / kLine, lanes * access.element_bytes / (2 * kRegisterBytes)));

    // It holds the values for this term and for the next, or for as many as a vector brings.
    double live = std::max(has_lanes ? 1 : lanes, 2.0);
    for (const size_t axis : nest_.axes(false)) live *= own(access.uses & only(axis));
    block_.registers +=
        std::min(live, values(access)) * std::max(access.element_bytes / kRegisterBytes, 1.0);
  }

  // The accumulators, and their way from thread to thread: by shuffles within a run of
  // neighbours, and through shared memory between runs.
  void add_totals() {
    const double totals =
        static_cast<double>(nest_.results()) * std::ceil(in_registers(space_.accumulator_size));
    const double held = totals * (nest_.has_terms_on_x() ? static_cast<double>(nest_.lanes()) : 1);
    const double terms = trips_ * own(~AxisSet{0}) / static_cast<double>(nest_.results());
    // A long sum keeps a second set, into which it carries its blocks.
    block_.registers += held * (terms > static_cast<double>(terms_in_block(nest_)) ? 2 : 1);
    once_.instructions += 2 * held;

    const int64_t sharing = nest_.threads(true);
    if (sharing == 1) return;
    const bool are_neighbours = nest_.has_terms_on_x() || nest_.threads(false) == 1;
    const auto run = static_cast<double>(are_neighbours ? std::min(sharing, kWarp) : 1);
    const double runs = static_cast<double>(sharing) / run;
    const double exchanges = runs > 1 ? 2 * std::log2(run) + std::ceil(runs / run) : std::log2(run);
    once_.instructions += 2 * totals * exchanges;
    once_.wavefronts += totals * exchanges;
    block_.latency += rounds_ * totals *
                      (std::log2(static_cast<double>(sharing)) * chip_.shuffle_cycles +
                       (runs > 1 ? 2 * chip_.barrier_cycles : 0));
    if (runs > 1)
      block_.shared_bytes += sizeof(int64_t) * threads_ / run * std::ceil(space_.accumulator_size);
  }

  // A thread sends off the loads of a trip together, and then waits for them.
  void add_waits() {
    const double batches =
        trips_ * std::ceil(trip_.loaded / kMostInFlight) + (once_.loaded > 0 ? 1 : 0);
    const auto repeats = static_cast<double>(nest_.repeats);
    block_.latency += std::ceil(rounds_ / repeats) * batches * chip_.memory_cycles;
    block_.registers += std::min(repeats * trip_.loaded, kMostInFlight);
    if (!nest_.is_staged) return;
    const std::optional<size_t> axis = nest_.fetch_axis();
    const double in_a_row = axis ? nest_.trips(*axis) : 1, bytes = nest_.copied_bytes();
    const auto depth = static_cast<double>(pipeline_depth(bytes, in_a_row, chip_));
    block_.shared_bytes += depth * bytes;
    block_.latency += trips_ / in_a_row * std::ceil(in_a_row / depth) * chip_.memory_cycles +
                      trips_ * (depth > 1 ? 1 : 2) * chip_.barrier_cycles;
  }

  const Nest& nest_;
  const Space& space_;
  const Setting& setting_;
  const Multiprocessor& chip_;
  double threads_, warps_;
  std::vector<double> in_warp_;    // the threads of one warp along each axis
  std::vector<double> covered_;    // the indices of each that the block covers in all
  std::vector<double> adjacent_;   // of each cut
  double trips_ = 1, rounds_ = 1;  // of the reduce loops, and of the spatial ones in a group
  Tally trip_, once_;
  Block block_;
};

}  // namespace

int64_t terms_in_block(const Nest& nest) {
  constexpr int64_t kSmallTile = 32, kTermsInLongBlock = 8192;
  return nest.results() > kSmallTile ? kTermsInLongBlock : kTermsInBlock;
}

Block block_of(const Nest& nest, const Setting& setting) {
  return BlockCounter(nest, setting).run();
}

}  // namespace tenter::autoschedule::gpu
