// Statements that work on many elements at once: all-reduces and matrix instructions.
#pragma once

#include "interpret/checked_memory.h"

namespace tenter::interpret {

/// The GPU block that is running.
struct ThreadBlock {
  std::vector<Term*> thread_index;
  std::array<int64_t, 3> shape = {1, 1, 1};
  int64_t threads = 1;
  uint64_t began = 0;                                  ///< on the Clock; 0 outside a launch
  std::unordered_map<ir::Buffer, int64_t> turns = {};  ///< of each Handover, by its barriers
};

/// A compiled ir::MatrixOp::Operand.
struct MatrixOperand {
  Term *first, *pitch;
};

/// Runs those statements on checked memory. The threads of a block take turns.
class Collectives : public CheckedMemory {
 protected:
  Collectives(const LateWrites* known, LateWrites* found) : CheckedMemory(known, found) {}

  /// Makes `thread` the present one, and sets its indices.
  void become_thread(int64_t thread);
  /// Runs `work` as each thread of the block.
  void for_each_thread(const std::function<void()>& work);

  void all_reduce(const ir::AllReduce& node, const Merger& merger);
  void warp_op(const ir::WarpOp& node, const std::vector<Term*>& operands);
  void warpgroup_op(const ir::WarpOp& node, const std::vector<Term*>& operands);
  void matrix_op(const ir::MatrixOp& node, const std::vector<MatrixOperand>& results,
                 const std::vector<MatrixOperand>& left, const std::vector<MatrixOperand>& right);

  ThreadBlock block;

 private:
  /// The lowest thread that differs from the present one only in the indices `across`.
  int64_t group_leader(const std::vector<Gpu>& across) const;
  /// Where the run of elements that a Load names starts.
  std::pair<const View*, int64_t> start_of(const Term* operand);
  /// Calls `each` on the elements of `rows` runs of `width`, in order.
  void for_each_element(const MatrixOperand& fragment, int64_t rows, int64_t width,
                        const std::function<void(const View&, int64_t)>& each);
};

}  // namespace tenter::interpret
