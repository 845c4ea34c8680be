// Loops, branches, allocations and stores as CUDA C++.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "codegen/cuda/kernel_writer.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::codegen::cuda {

using namespace ir;

namespace {

// The function that applies `op` to memory in one instruction, if there is one.
std::string_view native_atomic(Op op, DType type) {
  if (op == Op::Add && type == f32) return "tn_atomic_add";
  if (op == Op::Add && type.bits() >= 32) return "atomicAdd";
  if (!type.is_integer() || type.bits() < 32) return {};
  return op == Op::Min ? "atomicMin" : op == Op::Max ? "atomicMax" : "";
}

}  // namespace

void KernelWriter::statement(const Stmt& stmt, ExprPrinter& print) {
  if (as<Store>(stmt) != nullptr && copy_async(stmt, std::nullopt, 1, print)) return;
  match(
      stmt, [&](const Store& s) { s.atomic ? atomic(s.writes[0], print) : store(s, print); },
      [&](const For& s) { s.kind == LoopKind::Vector ? vector_loop(s, print) : loop(s, print); },
      [&](const If& s) {
        source_.open(fmt::format("if ({})", print(s.condition)));
        scoped(s.then, print);
        if (!is_nothing(s.otherwise)) source_.otherwise();
        scoped(s.otherwise, print);
        source_.close();
      },
      [&](const Block& s) {
        for (const Stmt& child : s.statements) statement(child, print);
      },
      [&](const Allocate&) {
        source_.open("");
        scoped(stmt, print);
        source_.close();
      },
      [&](const Produce& s) { statement(s.body, print); }, [&](const Check& s) { check(s, print); },
      [](const Prefetch&) {},  // other warps hide the wait
      [&](const AllReduce& s) { all_reduce(s, print); }, [&](const Barrier& s) { barrier(s); },
      [&](const WarpOp& s) { s.columns != 0 ? warpgroup_op(s, print) : warp_op(s, print); },
      [&](const InFlight& s) { in_flight(s, print); },
      [&](const Handover& s) { handover(s, print); }, [&](const BoxCopy& s) { box_copy(s, print); },
      [](const MatrixOp&) { internal_error("a CPU's instruction in a launch"); },
      [](const Launch&) { internal_error("a launch inside a launch"); });
}

// A statement that has a pair of braces to itself.
void KernelWriter::scoped(const Stmt& stmt, ExprPrinter& print) {
  if (const auto* produce = as<Produce>(stmt)) return scoped(produce->body, print);
  const auto* allocate = as<Allocate>(stmt);
  if (allocate == nullptr) return statement(stmt, print);
  declare(*allocate, print);
  scoped(allocate->body, print);
}

void KernelWriter::store(const Store& store, ExprPrinter& print) {
  Tuple parts;
  for (const Write& write : store.writes) {
    parts.push_back(write.indices.empty() ? constant(i64, 0) : write.indices[0]);
    parts.push_back(write.value);
  }
  std::vector<std::string> texts = print.print(parts);
  for (size_t i = 2; i < parts.size(); ++i) {
    if (!parts[i]->reads_memory()) continue;  // else an earlier write might change it
    const std::string name = source_.names.temporary();
    source_.line("const {} {} = {};", value_type(parts[i].dtype()), name, texts[i]);
    texts[i] = name;
  }
  for (size_t i = 0; i < store.writes.size(); ++i) {
    const std::string& buffer = source_.names.of(store.writes[i].buffer);
    source_.line("{}[{}] = {};", buffer, texts[2 * i], texts[2 * i + 1]);
  }
}

void KernelWriter::atomic(const Write& write, ExprPrinter& print) {
  const DType type = write.buffer->dtype;
  const Var old = make_variable("old", type);
  const Expr value = rewrite(write.value, [&](const Expr& e) {
    const bool is_load = e->op == Op::Load || e->op == Op::MaskedLoad;
    return is_load && e->buffer() == write.buffer ? Expr(old) : e;
  });
  const std::string address = "&" + print.element(write.buffer, write.indices);
  const std::string_view native = native_atomic(value->op, type);
  for (size_t i = 0; i < 2 && !native.empty(); ++i) {
    if (!value->args[i].same_as(old) || uses(value->args[1 - i], old)) continue;
    const std::string_view as = (type == i64 && value->op == Op::Add ? u64 : type).name();
    return source_.line("{0}(({1}*){2}, ({1})({3}));", native, as, address,
                        print(value->args[1 - i]));
  }
  const std::string update = source_.names.temporary();
  source_.open(fmt::format("const auto {} = [&]({} {}) -> {}", update, type.name(),
                           source_.names.of(old), type.name()));
  source_.line("return {};", print(value));
  source_.close(";");
  const DType word = type.bits() == 64 ? u64 : type.bits() == 16 ? u16 : u32;
  source_.line("tn_atomic_update<{}>({}, {});", word.name(), address, update);
}

void KernelWriter::loop(const For& loop, ExprPrinter& print) {
  std::string extent = print(loop.extent);
  if (!loop.extent->args.empty()) {
    const std::string name = source_.names.temporary();
    source_.line("const {} {} = {};", print.type_of(loop.extent).name(), name, extent);
    extent = name;
  }
  ExprPrinter inner = print.inside(loop.variable, loop.extent);
  if (loop.kind != LoopKind::Serial) source_.line("#pragma unroll");
  source_.open(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})",
                           inner.type_of(loop.variable).name(), source_.names.of(loop.variable),
                           extent));
  scoped(loop.body, inner);
  source_.close();
}

void KernelWriter::declare(const Allocate& allocate, ExprPrinter& print) {
  for (size_t i = 0; i < allocate.buffers.size(); ++i) {
    const Buffer& buffer = allocate.buffers[i];
    const std::string_view type = buffer->dtype.name();
    if (!allocate.arena) {
      const int64_t elements = std::max<int64_t>(product(buffer->shape).as_int().value(), 1);
      const bool is_read_in_words = buffer->dtype.bits() == 16 ||
                                    (buffer->dtype.bits() == 8 && contains<WarpOp>(allocate.body));
      source_.line("{}{} {}[{}];", is_read_in_words ? "__align__(4) " : "", type,
                   source_.names.of(buffer), elements);
      continue;
    }
    const Expr offset = shared_bytes_ + allocate.arena->offsets[i];
    alignments_[buffer] = std::gcd(print.facts().divisor(offset), target::kSharedAlignment);
    source_.line("{0}* const {1} = ({0}*)&tn_shared[{2}];", type, source_.names.of(buffer),
                 print(offset));
  }
  if (allocate.arena) shared_bytes_ = shared_bytes_ + allocate.arena->bytes;
}

void KernelWriter::barrier(const Barrier& barrier) {
  if (barrier.batches_left) {
    source_.line("tn_cp_async_commit();");
    source_.line("tn_cp_async_wait<{}>();", *barrier.batches_left);
  }
  // Makes the writes so far visible to wgmma.
  if (has_warpgroups_) source_.line("tn_fence_proxy_async();");
  sync_threads();
}

// Waits for every thread but the loader's.
void KernelWriter::sync_threads() {
  if (!has_loader_) return source_.line("__syncthreads();");
  source_.line("tn_bar_sync(1, {});", target::thread_count(launch_.threads));
}

void KernelWriter::warp_op(const WarpOp& op, ExprPrinter& print) {
  const std::string function =
      op.unit != nullptr ? std::string(op.unit->name)
                         : fmt::format("ldmatrix<4, {}>", op.kind == WarpOp::Kind::LoadTransposed);
  std::vector<std::string> operands;
  for (const Expr& e : op.operands) {
    const bool is_packed = e->buffer()->scope == Scope::Local && e.dtype().bits() < 32;
    operands.push_back((is_packed ? "(u32*)&" : "&") + print.element(e->buffer(), e->args));
  }
  source_.line("tn_{}({});", function, fmt::join(operands, ", "));
}

void KernelWriter::check(const Check& check, ExprPrinter& print) {
  std::vector<std::string>& messages = program_.messages;
  const auto known = std::ranges::find(messages, check.message) - messages.begin();
  if (known == std::ssize(messages)) messages.push_back(check.message);
  source_.open(fmt::format("if ({})", print(!check.holds)));
  source_.open(fmt::format("if (atomicCAS(failure, 0, {}) == 0)", known + 1));
  size_t word = offsetof(runtime::CudaFailure, values) / sizeof(int64_t);
  for (const std::string& value : print.print(check.values)) {
    source_.line("((i64*)failure)[{}] = {};", word++, value);
  }
  source_.close();
  source_.close();
}

}  // namespace tenter::codegen::cuda
