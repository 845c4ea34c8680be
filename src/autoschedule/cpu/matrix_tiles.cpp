// The prices follow what lower/tensorize_for_cpu.cpp makes of a tile.
#include "autoschedule/cpu/matrix_tiles.h"

#include <algorithm>
#include <bit>

#include "autoschedule/numbers.h"

namespace tenter::autoschedule::cpu {
namespace {

using target::CpuShape;
using target::MatrixUnit;

DType type_of(const Space& space, size_t operand) { return space.product->types[operand]; }

bool is_narrower(const Candidate& candidate, size_t operand) {
  return type_of(*candidate.space, operand).bits() < candidate.tile.unit->input.bits();
}

// The matrix instructions of one step, down and across. If the left bytes must have their sign bits
// flipped, one more row works out the correction.
struct Grid {
  int64_t down, across;
  bool flips;

  explicit Grid(const Candidate& candidate) {
    const Tile& tile = candidate.tile;
    const MatrixRoles roles(candidate);
    flips = target::flips_left(*tile.unit, type_of(*candidate.space, 1 - roles.right));
    const int64_t rows = roles.rows ? tile.size(*roles.rows) : 1;
    down = ceil_div(rows + (flips ? 1 : 0), tile.unit->cpu.rows);
    across = ceil_div(tile.size(roles.columns), tile.unit->cpu.columns);
  }

  // The sums, the fragments that all rows share, and one of the left operand.
  int64_t registers() const { return down * across + (down > 1 ? across : 1) + 1; }
  // Whether one fragment is in every instruction of a step.
  bool is_thin() const { return down == 1 || across == 1; }
};

bool is_dense(const Access& read, size_t axis) {
  return read.strides[axis] == 1 && !has(read.uneven, axis);
}

// Whether each read that moves along an axis takes neighbouring elements, or repeats them.
bool runs_along(const Operand& operand, size_t axis) {
  return std::ranges::all_of(operand.code.reads,
                             [&](const Access& read) { return std::abs(read.strides[axis]) <= 1; });
}

double operations_in(const Code& code) {
  double operations = 0;
  for (const Work& work : code.work) operations += work.is_index ? 0 : work.operations;
  return operations;
}

// Fetching one fragment of an operand, a line at a time. A line fills one register at most.
class Fetch {
 public:
  Fetch(const Candidate& candidate, size_t operand, const target::Core& core)
      : candidate_(candidate),
        unit_(*candidate.tile.unit),
        roles_(candidate),
        operand_(candidate.space->operands[operand]),
        packing_(candidate.packing_of(operand)),
        core_(core),
        is_right_(operand == roles_.right),
        unpacking_(candidate.space->product->unpacking[operand]),
        widens_(is_narrower(candidate, operand) && !(packing_ && packing_->widened)),
        group_(static_cast<double>(group_of(candidate, operand))),
        lines_(is_right_ ? static_cast<double>(unit_.terms) / group_
                         : static_cast<double>(unit_.cpu.rows)) {}

  // `ragged` is the share of the steps whose last terms must be masked.
  Instructions counts(double ragged) const {
    Instructions line = packing_ != nullptr ? Instructions{.loads = 1} : from_source();
    line.arithmetic += unpacking_;
    // Unrolled steps that unpack the same bytes share their load, and shift by constants.
    for (const auto& [axis, steps] : candidate_.tile.unrolled) {
      if (unpacking_ == 0 || axis == roles_.rows || has(operand_.access.uses, axis)) continue;
      line.loads /= static_cast<double>(steps);
      line.arithmetic -= 1 / static_cast<double>(steps);
    }
    // A left line also goes to a vector register, and then into every lane.
    const bool is_computed = widens_ || line.arithmetic > 0;
    const double masked = is_computed ? 1 : std::max(ragged, clamped_share());
    line.arithmetic += (widens_ ? 1 : 0) + masked * (is_right_ ? 1 : 2);
    // A tile register is loaded from memory alone.
    if (unit_.cpu.has_tiles()) line.add({0, 1, 1}, masked);
    Instructions all;
    all.add(line, lines_);
    return all;
  }

 private:
  Instructions from_source() const {
    const auto columns = static_cast<double>(is_right_ ? unit_.cpu.columns : 1);
    Instructions line{.arithmetic = operations_in(operand_.code)};
    for (const Access& read : operand_.code.reads) {
      const bool is_grouped = is_dense(read, roles_.terms);
      if (is_grouped && (!is_right_ || read.strides[roles_.columns] == group_)) {
        line.loads += crosses_lines(read) ? 2 : 1;
      } else if (is_right_ && is_dense(read, roles_.columns)) {  // a vector for each term
        line.add({2, 1}, group_);
      } else if (is_grouped) {  // a word for each column, parted by terms and joined again
        line.add({columns + 3 * group_, columns}, 1);
      } else {
        line.add({1, 1}, columns * group_);
      }
    }
    return line;
  }

  bool crosses_lines(const Access& read) const {
    return unit_.cpu.has_tiles() && roles_.rows &&
           std::fmod(read.strides[*roles_.rows] * read.element_bytes, core_.line_bytes) != 0;
  }

  // The share of the tiles that reach past an operand's end. A copy has room for them, and a single
  // row is as cheap to fetch from a clamped address.
  double clamped_share() const {
    if (!is_right_ && !unit_.cpu.has_tiles()) return 0;
    const std::optional<size_t> side = is_right_ ? roles_.columns : roles_.rows;
    if (!side) return 1;
    if (packing_ != nullptr) return 0;
    const Extent& extent = candidate_.space->axes[*side];
    const auto size = static_cast<double>(candidate_.tile.size(*side));
    return std::fmod(extent.count, size) == 0 && extent.is_constant
               ? 0
               : 1 / std::ceil(extent.count / size);
  }

  const Candidate& candidate_;
  const MatrixUnit& unit_;
  MatrixRoles roles_;
  const Operand& operand_;
  const Packing* packing_;
  const target::Core& core_;
  bool is_right_;
  double unpacking_;
  bool widens_;
  double group_, lines_;
};

class MatrixTileFinder {
 public:
  MatrixTileFinder(const std::shared_ptr<const Space>& space, const Setting& setting)
      : space_(space), setting_(setting) {}

  std::vector<Candidate> find() {
    for (const size_t right : {0, 1}) {
      right_ = right;
      types_ = {type_of(*space_, 1 - right), type_of(*space_, right)};
      for (const MatrixUnit* unit :
           target::cpu_units(types_, space_->product->accumulator, &setting_.core.machine)) {
        for (const size_t columns : own_axes(right)) add_with_columns(*unit, columns);
      }
    }
    return std::move(found_);
  }

 private:
  // The spatial axes along which this operand alone varies.
  std::vector<size_t> own_axes(size_t operand) const {
    const AxisSet own =
        space_->operands[operand].access.uses & ~space_->operands[1 - operand].access.uses;
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < space_->axes.size(); ++axis) {
      const Extent& extent = space_->axes[axis];
      if (has(own, axis) && !extent.is_reduce && extent.count > 1) axes.push_back(axis);
    }
    return axes;
  }

  // Whether a copy could keep groups of terms together. It cannot where a window slides over them.
  bool has_groups(const Access& access, size_t terms, int64_t group) const {
    for (const analysis::Index& index : access.indices) {
      const double step = index.slopes[terms];
      for (size_t axis = 0; axis < index.slopes.size() && step != 0; ++axis) {
        const double slope = index.slopes[axis], count = space_->axes[axis].count;
        const bool lies_between = std::abs(slope) * count <= step;
        if (axis != terms && count > 1 && !lies_between &&
            std::fmod(slope, step * static_cast<double>(group)) != 0) {
          return false;
        }
      }
    }
    return !has(access.uneven, terms);
  }

  // The reduce axes that leave the fewest of an instruction's terms spare.
  std::vector<size_t> term_axes(const MatrixUnit& unit) const {
    const auto terms = static_cast<double>(unit.terms);
    const auto filled = [&](size_t axis) {
      const double count = space_->axes[axis].count;
      return count / (terms * std::ceil(count / terms));
    };
    std::vector<size_t> axes = space_->term_axes();
    std::erase_if(axes, [&](size_t axis) {
      const Operand& left = space_->operands[1 - right_];
      const bool is_in_place = !unit.cpu.has_tiles() && runs_along(left, axis);
      return space_->axes[axis].count < 2 || has(left.access.uneven, axis) ||
             !has_groups(space_->operands[right_].access, axis, unit.cpu.group) ||
             !(is_in_place || has_groups(left.access, axis, unit.terms));
    });
    double best = 0;
    for (const size_t axis : axes) best = std::max(best, filled(axis));
    std::erase_if(axes, [&](size_t axis) { return 2 * filled(axis) <= best; });
    return axes;
  }

  void add_with_columns(const MatrixUnit& unit, size_t columns) {
    const Extent& extent = space_->axes[columns];
    // Lanes must all sum the same terms, and have addresses that follow a pattern.
    if (extent.is_ragged || has(space_->operands[right_].access.uneven, columns) ||
        (!space_->product->is_rectangular && has(space_->tested, columns))) {
      return;
    }
    const int64_t lanes = std::max(unit.cpu.columns, target::kSegmentBits / 32);
    const std::vector<size_t> row_axes = own_axes(1 - right_);
    for (const size_t terms : term_axes(unit)) {
      for (int64_t vectors = 1; vectors * lanes <= target::kLongestCpuTile &&
                                static_cast<double>((vectors - 1) * lanes) < extent.count;
           ++vectors) {
        const Tile tile{columns, lanes, vectors, {{terms, unit.terms}}, &unit};
        if (row_axes.empty()) add({space_, tile});
        for (const size_t rows : row_axes) add_with_rows(tile, rows);
      }
    }
  }

  // The tallest tiles that fit the registers, and those that need no more tiles to cover the rows.
  void add_with_rows(const Tile& tile, size_t axis) {
    const Extent& extent = space_->axes[axis];
    const CpuShape& shape = tile.unit->cpu;
    if (extent.is_ragged && shape.has_tiles()) return;  // its rows lie at no one pitch
    const auto count = static_cast<int64_t>(extent.count);
    Candidate candidate{space_, tile};
    int64_t& height = candidate.tile.unrolled.emplace_back(Unrolled{axis, shape.rows}).steps;
    int64_t most = 0;
    for (; height <= target::kLongestCpuTile && height - shape.rows < count && fits(candidate);
         height += shape.rows) {
      most = height;
    }
    for (height = most; 2 * height >= most && height > 0; height -= shape.rows) {
      const bool is_even = ceil_div(count, ceil_div(count, height)) + shape.rows > height;
      // Bounds that follow blocks of rows must be the same throughout a tile.
      if (space_->product->is_rectangular ? is_even
                                          : std::has_single_bit(static_cast<uint64_t>(height))) {
        add(candidate);
      }
    }
  }

  bool fits(const Candidate& candidate) const {
    const Grid grid(candidate);
    // One more holds the next fragment, the bits to flip, or a product on its way to its sum.
    if (candidate.tile.unit->cpu.has_tiles()) return grid.registers() < target::kTileRegisters;
    const bool has_spare = grid.flips || candidate.tile.unit->input == i16;
    return static_cast<double>(grid.registers() + (has_spare ? 1 : 0)) <=
           setting_.core.vector_registers;
  }

  void add(Candidate candidate) {
    Tile& tile = candidate.tile;
    if (tile.unrolled.back().steps == 1) tile.unrolled.pop_back();  // one row needs no axis
    const MatrixRoles roles(candidate);
    const std::array sides{roles.rows ? tile.size(*roles.rows) : 1, tile.size(roles.columns),
                           tile.size(roles.terms)};
    if (!fits(candidate) || target::find_cpu_unit(setting_.core.machine, types_,
                                                  tile.unit->accumulator, sides) != tile.unit) {
      return;
    }
    const size_t first = found_.size();
    found_.push_back(candidate);
    for (const size_t o : {right_, 1 - right_}) {
      const Operand& operand = space_->operands[o];
      // A held copy is free, however seldom it is read.
      const bool is_held =
          operand.is_constant && operand.access.uneven == 0 &&
          std::ranges::none_of(operand.access.indices, &analysis::Index::is_from_data);
      const std::optional<DType> widened = widened_for_unit(candidate, o);
      const bool is_reused = may_pack(*space_, o, setting_);
      if ((!is_reused && !is_held) || (o != right_ && operand.is_read_elsewhere)) continue;
      for (size_t at = first, end = found_.size(); at < end; ++at) {
        Candidate packed = found_[at];
        packed.packings.push_back({o, {}, is_reused ? widened : std::nullopt});
        found_.push_back(std::move(packed));
      }
    }
  }

  const std::shared_ptr<const Space>& space_;
  const Setting& setting_;
  size_t right_ = 0;
  std::array<DType, 2> types_;
  std::vector<Candidate> found_;
};

}  // namespace

MatrixRoles::MatrixRoles(const Candidate& candidate) : columns(*candidate.tile.lane_axis) {
  const std::vector<Unrolled>& unrolled = candidate.tile.unrolled;
  if (!candidate.space->axes[unrolled.back().axis].is_reduce) rows = unrolled.back().axis;
  terms = unrolled.end()[rows ? -2 : -1].axis;
  right = has(candidate.space->operands[0].access.uses, columns) ? 0 : 1;
}

std::vector<Candidate> matrix_tiles(const std::shared_ptr<const Space>& space,
                                    const Setting& setting) {
  const auto is_plain = [](const Reshape& step) {
    return step.kind == Reshape::Kind::Split || step.kind == Reshape::Kind::Fuse;
  };
  if (!space->product || !std::ranges::all_of(space->reshapes, is_plain)) return {};
  return MatrixTileFinder(space, setting).find();
}

std::optional<DType> widened_for_unit(const Candidate& candidate, size_t operand) {
  if (!is_narrower(candidate, operand) || candidate.space->product->unpacking[operand] > 0)
    return std::nullopt;
  return candidate.tile.unit->input;
}

int64_t group_of(const Candidate& candidate, size_t operand) {
  const MatrixUnit& unit = *candidate.tile.unit;
  return operand == MatrixRoles(candidate).right ? unit.cpu.group : unit.terms;
}

bool keeps_its_order(const Candidate& candidate, size_t operand) {
  const Tile& tile = candidate.tile;
  if (!tile.unit) {
    return candidate.packing_of(operand)->widened && tile.lane_axis &&
           !has(candidate.space->operands[operand].access.uses, *tile.lane_axis);
  }
  const MatrixRoles roles(candidate);
  return operand != roles.right && !tile.unit->cpu.has_tiles() &&
         runs_along(candidate.space->operands[operand], roles.terms);
}

Pressure matrix_pressure(const Candidate& candidate, const target::Core& core) {
  const Tile& tile = candidate.tile;
  const MatrixUnit& unit = *tile.unit;
  const MatrixRoles roles(candidate);
  const Grid grid(candidate);
  const auto down = static_cast<double>(grid.down), across = static_cast<double>(grid.across);
  const Extent& terms = candidate.space->axes[roles.terms];
  const double parts = terms.count / static_cast<double>(unit.terms);
  // Two copies both have zeros past their last terms.
  const bool is_whole = (terms.is_constant && parts == std::floor(parts)) ||
                        candidate.packings.size() == candidate.space->operands.size();
  const double ragged = is_whole ? 0 : 1 / std::ceil(parts);

  Instructions step{.arithmetic = grid.flips ? down : 0};
  step.add(Fetch(candidate, 1 - roles.right, core).counts(ragged), down);
  step.add(Fetch(candidate, roles.right, core).counts(ragged), across);
  // One instruction loads all the lines of a tile register, which wait for any copy to be stored.
  const bool has_tiles = unit.cpu.has_tiles();
  const double lines = has_tiles ? static_cast<double>(unit.cpu.rows) : 1;
  // Tile registers are not renamed, so a load also waits for the last use of its register.
  const Cycles wait = has_tiles ? std::min(step.stores / lines, 1.0) * unit.cpu.latency +
                                      (grid.is_thin() ? lines : 0)
                                : 0;
  const double instructions = step.all() - (down + across) * (lines - 1) + down * across;
  step.arithmetic +=
      down * across * target::operations_of(unit, core.machine) *
      (static_cast<double>(tile.lanes) * 4 < core.vector_bytes ? core.narrow_cost : 1);

  const double trips = candidate.trips(0, candidate.loops.size());
  double steps = trips;
  for (size_t u = 0; tile.unrolled[u].axis != roles.terms; ++u)
    steps *= static_cast<double>(tile.unrolled[u].steps);
  Instructions all;
  all.add(step, steps);
  Pressure pressure = all.on(core, instructions * steps + 2 * trips);
  pressure.latency = steps * unit.cpu.latency;
  pressure.arithmetic += steps * wait;
  // The unit stands idle while its last sums are finished and stored, a line in each cycle.
  if (has_tiles) {
    pressure.arithmetic += candidate.trips(0, candidate.spatial_depth()) *
                           (unit.cpu.latency + down * across * lines / core.stores_per_cycle);
  }
  return pressure;
}

Pressure matrix_packing_pressure(const Candidate& candidate, size_t operand,
                                 const target::Core& core) {
  const Operand& source = candidate.space->operands[operand];
  const MatrixRoles roles(candidate);
  const Packing* packing = candidate.packing_of(operand);
  const std::optional<size_t> side = operand == roles.right ? roles.columns : roles.rows;
  const auto group = static_cast<double>(group_of(candidate, operand));
  const double bytes = candidate.packed_bytes(*packing), full = core.vector_bytes / bytes;
  const bool is_plain = keeps_its_order(candidate, operand) || group >= full;
  // The copy takes its lanes along the side of the tile, or else along the terms.
  const double lanes =
      std::min(full, is_plain || !side ? std::max(candidate.space->axes[roles.terms].count, group)
                                       : static_cast<double>(candidate.tile.size(*side)));
  const double segment = target::kSegmentBits / 8 / source.access.element_bytes;

  Instructions vector{operations_in(source.code) + (packing->widened ? 1 : 0), 0, 1};
  if (!is_plain) vector.arithmetic += std::log2(group) + 1;
  for (const Access& read : source.code.reads) {
    const double stride = std::abs(read.strides[is_plain || !side ? roles.terms : *side]);
    if (read.gathered == 0 && stride <= 2) {
      vector.add({stride > 1 ? 1.0 : 0, 1}, std::max(stride, 1.0));
    } else if (read.gathered == 0 && std::ranges::count(read.strides, 1) > 0) {  // transposed
      vector.add({lanes / segment + std::log2(segment), std::ceil(lanes / segment)}, 1);
    } else {
      vector.add({1, 1}, lanes);
    }
  }
  Instructions element;
  element.add(vector, 1 / lanes);
  return element.on(core, element.all() + 2 / lanes);
}

}  // namespace tenter::autoschedule::cpu
