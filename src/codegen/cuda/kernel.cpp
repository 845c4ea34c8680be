// The frame of a kernel: its parameters, its indices and its entry.
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/kernel_writer.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/exchange.h"

namespace tenter::codegen::cuda {

using Kind = runtime::CudaArgument::Kind;

namespace {

// The copy engine (TMA) needs the address of the kernel's own parameter, so a map is never copied.
std::string with_maps_by_reference(std::string signature) {
  for (size_t at = 0; (at = signature.find(kMapParameter)) != std::string::npos;)
    signature.replace(at, kMapParameter.size(), "const tn_tensor_map&");
  return signature;
}

}  // namespace

void KernelWriter::add_parameter(std::string_view type, const std::string& name,
                                 runtime::CudaArgument argument) {
  parameters_.push_back(fmt::format("{} {}", type, name));
  parameter_names_.push_back(name);
  arguments_.push_back(argument);
}

void KernelWriter::add_buffer(const ir::Buffer& buffer, bool is_written) {
  const auto [argument, alignment] = origins_.at(buffer);
  const std::string& name = source_.names.of(buffer);
  const std::string_view element = buffer->dtype.name();
  const std::string type = fmt::format("{}{}* __restrict__", is_written ? "" : "const ", element);
  if (alignment > 0) alignments_[buffer] = alignment;
  if (argument.kind == Kind::Temporary || !buffer->shape.empty() ||
      function_->parameters[argument.index].is_output) {
    return add_parameter(type, name, argument);
  }
  // A scalar input may lie on the CPU. Its address is then null, and its bits come by value.
  add_parameter(type, name + "address", argument);
  add_parameter("u64", name + "bits", {Kind::Scalar, argument.index});
  source_.line("const {0} {1}[] = {{{1}address ? *{1}address : tn_bit_cast<{0}>({1}bits)}};",
               element, name);
}

void KernelWriter::declare_index(const Var& index, const std::string& value, ExprPrinter& print) {
  if (!used_.contains(index)) return;
  source_.line("const {} {} = {};", print.type_of(index).name(), source_.names.of(index), value);
}

// With a loader, the block is one row of threads, and the loader's come last.
std::string KernelWriter::thread_index(size_t dimension) const {
  if (!has_loader_) return fmt::format("threadIdx.{}", "xyz"[dimension]);
  int64_t stride = 1;
  for (size_t d = 0; d < dimension; ++d) stride *= launch_.threads[d];
  return fmt::format("(threadIdx.x / {} % {})", stride, launch_.threads[dimension]);
}

ExprPrinter KernelWriter::declare_indices() {
  std::vector<Var> used = ir::free_variables(launch_.body);
  if (launch_.persistence)
    std::ranges::copy(ir::free_variables(launch_.grid), std::back_inserter(used));
  used_.insert(used.begin(), used.end());
  for (size_t i = 0; i < function_->sizes.size(); ++i) {
    const Var& size = function_->sizes[i];
    if (used_.contains(size)) add_parameter("i64", source_.names.of(size), {Kind::Size, i});
  }
  arith::Facts facts = arith::facts_of(*function_.operator->());
  for (size_t d = 0; d < 3; ++d) {
    facts = facts.with_loop(launch_.block_index[d], launch_.grid[d])
                .with_loop(launch_.thread_index[d], ir::constant(i64, launch_.threads[d]));
  }
  ExprPrinter print(source_, facts);
  for (size_t d = 0; d < 3; ++d) {
    if (!launch_.persistence)
      declare_index(launch_.block_index[d], fmt::format("blockIdx.{}", "xyz"[d]), print);
    declare_index(launch_.thread_index[d], thread_index(d), print);
  }
  return print;
}

void KernelWriter::whole_body(ExprPrinter& print) {
  const auto* shared = ir::as<ir::Allocate>(launch_.body);
  const bool has_arena = shared != nullptr && shared->arena;
  if (has_arena) declare(*shared, print);
  const ir::Stmt& body = has_arena ? shared->body : launch_.body;
  has_loader_ ? both_roles(body, print) : for_each_point(body, print);
}

// Runs `stmt` for each of this block's points of the grid.
void KernelWriter::for_each_point(const ir::Stmt& stmt, ExprPrinter& print) {
  if (!launch_.persistence) return scoped(stmt, print);
  const auto [band, blocks] = *launch_.persistence;
  const Var number("point");
  const Expr points = ir::product(launch_.grid);
  ExprPrinter inner = print.inside(number, points);
  const std::string end = print(points);
  source_.open(fmt::format("for (i64 next = blockIdx.x; next < {}; next += {})", end, blocks));
  source_.line("const {} {} = next;", inner.type_of(number).name(), source_.names.of(number));
  const std::vector<std::string> point =
      inner.print(arith::simplify(ir::point_in_bands(number, launch_.grid, band), inner.facts()));
  for (size_t d = 0; d < 3; ++d) declare_index(launch_.block_index[d], point[d], print);
  scoped(stmt, print);
  source_.close();
}

void KernelWriter::add_buffers() {
  const ir::Accesses touched = ir::accesses(launch_.body);
  const auto is_written = [&](const ir::Buffer& b) {
    return std::ranges::count(touched.written, b);
  };
  for (const ir::Buffer& buffer : touched.read) {
    if (origins_.contains(buffer) && !is_written(buffer)) add_buffer(buffer, false);
  }
  for (const ir::Buffer& buffer : touched.written) {
    if (origins_.contains(buffer)) add_buffer(buffer, true);
  }
}

void KernelWriter::write(const std::string& symbol) {
  add_buffers();
  if (ir::contains<ir::Check>(launch_.body)) add_parameter("i32*", "failure", {Kind::Failure});
  shared_bytes_ = ir::constant(i64, lowering::exchange_bytes(launch_));
  ExprPrinter print = declare_indices();
  whole_body(print);
  write_entry(symbol);
  add_launch(symbol);
}

void KernelWriter::write_entry(const std::string& symbol) {
  const std::string signature = fmt::format("(\n    {})", fmt::join(parameters_, ",\n    "));
  std::string body = source_.text();
  if (!assumed_aligned_.empty()) {
    // Alignment is tested once, since a branch at each wide load would keep them from overlapping.
    program_.source += fmt::format("\ntemplate <bool kAligned> TN_INLINE void {}_body{} {{\n{}}}\n",
                                   symbol, with_maps_by_reference(signature), body);
    body = fmt::format(
        "  if (tn_is_aligned<16>({0})) {{\n    {1}_body<true>({2});\n"
        "  }} else {{\n    {1}_body<false>({2});\n  }}\n",
        fmt::join(assumed_aligned_, ") && tn_is_aligned<16>("), symbol,
        fmt::join(parameter_names_, ", "));
  }
  program_.source +=
      fmt::format("\nextern \"C\" __global__ void __launch_bounds__({}) {}{} {{\n{}}}\n",
                  lowering::launched_threads(launch_), symbol, signature, body);
}

void KernelWriter::add_launch(const std::string& symbol) {
  runtime::CudaLaunch launch{symbol,          launch_.name,  launch_.grid,
                             launch_.threads, shared_bytes_, arguments_};
  if (has_loader_) launch.threads = {lowering::launched_threads(launch_), 1, 1};
  if (launch_.persistence) {
    for (Expr& extent : launch.grid) extent = maximum(extent, 0);
    const Expr one = ir::constant(i64, 1);
    launch.grid = {minimum(ir::product(launch.grid), launch_.persistence->blocks), one, one};
  }
  program_.launches.push_back(launch);
  program_.is_for_one_architecture |= has_warpgroups_;
}

}  // namespace tenter::codegen::cuda
