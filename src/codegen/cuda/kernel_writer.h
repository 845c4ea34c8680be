// The statements of one launch as CUDA C++.
#pragma once

#include "codegen/cuda/expression.h"
#include "ir/stmt_walk.h"
#include "runtime/cuda_program.h"

namespace tenter::codegen::cuda {

/// Where a buffer outside the launches comes from.
struct Origin {
  runtime::CudaArgument argument;
  int64_t alignment;  ///< in bytes; 0 for a parameter, which only the kernel can check
};
/// The origin of each.
using Origins = std::unordered_map<ir::Buffer, Origin>;

/// The first Handover of each ring in `root`.
std::vector<const ir::Handover*> rings_in(const ir::Stmt& root);

/// The type of a kernel's parameter that is a tensor map.
constexpr std::string_view kMapParameter = "const __grid_constant__ tn_tensor_map";

/// Writes one kernel.
class KernelWriter {
 public:
  /// Prepares to add `launch` of `function` to `program`.
  KernelWriter(const Function& function, const ir::Launch& launch, const Origins& origins,
               runtime::CudaProgram& program)
      : function_(function), launch_(launch), origins_(origins), program_(program) {}

  /// Adds its text and its launch, under the name `symbol`.
  void write(const std::string& symbol);

 private:
  // kernel.cpp
  void add_parameter(std::string_view type, const std::string& name, runtime::CudaArgument);
  void add_buffer(const ir::Buffer& buffer, bool is_written);
  void add_buffers();
  ExprPrinter declare_indices();
  void declare_index(const Var& index, const std::string& value, ExprPrinter& print);
  void whole_body(ExprPrinter& print);
  void for_each_point(const ir::Stmt& stmt, ExprPrinter& print);
  std::string thread_index(size_t dimension) const;
  void write_entry(const std::string& symbol);
  void add_launch(const std::string& symbol);

  // statement.cpp
  void statement(const ir::Stmt& stmt, ExprPrinter& print);
  void scoped(const ir::Stmt& stmt, ExprPrinter& print);
  void store(const ir::Store& store, ExprPrinter& print);
  void atomic(const ir::Write& write, ExprPrinter& print);
  void loop(const ir::For& loop, ExprPrinter& print);
  void declare(const ir::Allocate& allocate, ExprPrinter& print);
  void barrier(const ir::Barrier& barrier);
  void sync_threads();
  void warp_op(const ir::WarpOp& op, ExprPrinter& print);
  void check(const ir::Check& check, ExprPrinter& print);

  // vector.cpp
  void vector_loop(const ir::For& loop, ExprPrinter& print);
  void wide_store(const ir::For& loop, ir::Store store, ExprPrinter& print);
  void copy(const Expr& to, const Expr& from, int64_t count, ExprPrinter& print,
            const std::optional<Expr>& present = {});
  bool copy_async(const ir::Stmt& stmt, const std::optional<Var>& lane, int64_t count,
                  ExprPrinter& print);
  std::string is_aligned(const Expr& element, int64_t count, const std::string& address,
                         const arith::Facts& facts);

  // all_reduce.cpp
  void all_reduce(const ir::AllReduce& reduce, ExprPrinter& print);

  // loader.cpp
  void add_map(const ir::BoxCopy& copy);
  void both_roles(const ir::Stmt& body, ExprPrinter& print);
  void handover(const ir::Handover& turn, ExprPrinter& outer);
  void fill_slot(const ir::Handover& turn, ExprPrinter& print);
  void use_slot(const ir::Handover& turn, ExprPrinter& print);
  void box_copy(const ir::BoxCopy& copy, ExprPrinter& print);

  // warpgroup.cpp
  void in_flight(const ir::InFlight& flight, ExprPrinter& print);
  void warpgroup_op(const ir::WarpOp& op, ExprPrinter& print);

  const Function& function_;
  const ir::Launch& launch_;
  const Origins& origins_;
  runtime::CudaProgram& program_;

  Source source_;
  std::vector<std::string> parameters_, parameter_names_;
  ir::ExprSet used_;  // the variables of the launch's body
  std::vector<runtime::CudaArgument> arguments_;
  Expr shared_bytes_ = ir::constant(i64, 0);
  std::unordered_map<ir::Buffer, int64_t> alignments_;  // in bytes, where known
  std::vector<std::string> assumed_aligned_;            // parameters; see `write_entry`

  const bool has_loader_ = ir::contains<ir::Handover>(launch_.body);
  const bool has_warpgroups_ = ir::contains<ir::InFlight>(launch_.body);
  bool is_loader_ = false, is_in_flight_ = false;  // of what is being written
  std::string full_barrier_;                       // of the slot that is being filled
};

}  // namespace tenter::codegen::cuda
