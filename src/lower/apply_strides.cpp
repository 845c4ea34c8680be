// Leaves no strided buffer: each is a run of memory, from its lowest element to its highest.
// On a CPU, a kernel that reads one has a second version for a last stride of 1, to load vectors.
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Buffer;
using ir::Stmt;

using Runs = std::unordered_map<Buffer, Buffer>;  // for each strided buffer

Stmt reading_runs(const Stmt& stmt, const Runs& runs) {
  const auto in_run = [&](const Expr& e) {
    const bool is_load = e->op == ir::Op::Load || e->op == ir::Op::MaskedLoad;
    if (!is_load || !runs.contains(e->buffer())) return e;
    Tuple args{ir::strided_offset(e->buffer(), e->args)};
    if (e->op == ir::Op::MaskedLoad) args.push_back(e->args.back());
    return ir::make(e->op, e.dtype(), args, runs.at(e->buffer()));
  };
  return ir::rewrite(stmt, [&](const Stmt& part) {
    const Stmt result = rewrite_expressions(part, in_run);
    const auto* prefetch = ir::as<ir::Prefetch>(result);
    if (prefetch == nullptr || !runs.contains(prefetch->buffer)) return result;
    return ir::make(ir::Prefetch{runs.at(prefetch->buffer),
                                 {ir::strided_offset(prefetch->buffer, prefetch->indices)}});
  });
}

Stmt with_dense_rows(const Stmt& stmt, const Runs& runs) {
  if (ir::as<ir::Produce>(stmt) == nullptr)
    return ir::map_children(stmt, [&](const Stmt& child) { return with_dense_rows(child, runs); });
  ir::ExprMap<Expr> ones;
  Tuple are_dense;
  for (const Buffer& buffer : ir::accesses(stmt).read) {
    if (buffer->strides.empty()) continue;
    ones.emplace(buffer->strides.back(), ir::constant(i64, 1));
    are_dense.push_back(buffer->strides.back() == 1);
  }
  const Stmt general = reading_runs(stmt, runs);
  if (ones.empty()) return general;
  return ir::make(ir::If{ir::all_of(are_dense), ir::substitute(general, ones), general});
}

}  // namespace

Function apply_strides(const Function& function, const Machine& machine) {
  ir::FunctionNode result = *function.operator->();
  Runs runs;
  for (ir::Parameter& parameter : result.parameters) {
    const Buffer strided = parameter.buffer;
    if (strided->strides.empty()) continue;
    parameter.buffer =
        ir::make_buffer({strided.name(), {ir::strided_span(strided)}, strided.dtype()});
    runs.emplace(strided, parameter.buffer);
  }
  if (runs.empty()) return function;
  result.body =
      machine.is_gpu() ? reading_runs(result.body, runs) : with_dense_rows(result.body, runs);
  return ir::make_function(std::move(result));
}

}  // namespace tenter::lowering
