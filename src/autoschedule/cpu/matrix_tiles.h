// Tiles that run on a core's matrix instructions: which there are, and what they cost.
//
// Such a tile is an ordinary Tile with a `unit`. Its lanes are the product's columns, and its last
// unrolled axes are one instruction's terms and then the rows, if the product has any. So blocks,
// packing, threads and misses are chosen and priced as for any other tile.
#pragma once

#include "autoschedule/cpu/candidate.h"

namespace tenter::autoschedule::cpu {

/// The parts that axes and operands play in a tile with a unit.
struct MatrixRoles {
  size_t columns, terms;
  std::optional<size_t> rows;
  size_t right;  ///< the operand that varies along the columns

  explicit MatrixRoles(const Candidate& candidate);
};

/// The tiles of a product on each unit of the core, with and without packing, and with no loops.
std::vector<Candidate> matrix_tiles(const std::shared_ptr<const Space>& space,
                                    const Setting& setting);
/// The type in which a tile's unit takes an operand, if that is wider than the operand's own.
std::optional<DType> widened_for_unit(const Candidate& candidate, size_t operand);
/// How many neighbouring terms of an operand the unit wants side by side.
int64_t group_of(const Candidate& candidate, size_t operand);
/// Whether a copy needs no other order than its source's, since each load from it goes into every
/// lane. A tile with no unit may have such a copy too, to widen its operand.
bool keeps_its_order(const Candidate& candidate, size_t operand);

/// What all the steps of such tiles ask of the core.
Pressure matrix_pressure(const Candidate& candidate, const target::Core& core);
/// The same for packing one element of an operand.
Pressure matrix_packing_pressure(const Candidate& candidate, size_t operand,
                                 const target::Core& core);

}  // namespace tenter::autoschedule::cpu
