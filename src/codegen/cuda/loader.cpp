// Warp specialisation. A kernel with a Handover has two roles, each with loops of its own: the
// loader warpgroup fills the slots of a ring, and the other threads use them. They synchronise only
// through each slot's two mbarriers, "full" and "free".
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/kernel_writer.h"
#include "ir/arith/simplify.h"

namespace tenter::codegen::cuda {

using namespace ir;
using namespace target;

namespace {

// The turns of `stmt`, with the loops and branches that lead to them.
Stmt loaders_part(const Stmt& stmt) {
  if (!contains<Handover>(stmt)) return nothing();
  if (const auto* allocate = as<Allocate>(stmt)) return loaders_part(allocate->body);
  if (const auto* flight = as<InFlight>(stmt)) return loaders_part(flight->body);
  return as<Handover>(stmt) != nullptr ? stmt : map_children(stmt, loaders_part);
}

// The copies that the copy engine (TMA) may do for one turn.
std::vector<const BoxCopy*> boxes_of(const Handover& turn) {
  std::vector<const BoxCopy*> boxes;
  visit(turn.fill, [&](const Stmt& stmt) {
    if (as<BoxCopy>(stmt) != nullptr) boxes.push_back(as<BoxCopy>(stmt));
    return as<Block>(stmt) != nullptr;
  });
  return boxes;
}

// The box of one instruction, innermost side first: a swizzled buffer takes a panel at a time.
std::vector<int64_t> instruction_box(const BoxCopy& copy) {
  std::vector<int64_t> box(copy.box.rbegin(), copy.box.rend());
  if (copy.slot->buffer()->swizzle_bytes != 0) box[0] = swizzle_of(copy.slot->buffer()).span();
  return box;
}

}  // namespace

std::vector<const Handover*> rings_in(const Stmt& root) {
  std::vector<const Handover*> turns;
  visit(root, [&](const Stmt& stmt) {
    const auto* turn = as<Handover>(stmt);
    if (turn != nullptr && std::ranges::count(turns, turn->barriers, &Handover::barriers) == 0)
      turns.push_back(turn);
    return true;
  });
  return turns;
}

void KernelWriter::add_map(const BoxCopy& copy) {
  using enum runtime::CudaArgument::Kind;
  const Buffer& ring = copy.slot->buffer();
  runtime::CudaTensorMap map{.array = origins_.at(copy.source).argument,
                             .element_bytes = ring->dtype.bytes(),
                             .swizzle_bytes = ring->swizzle_bytes,
                             .extents = {copy.extents.rbegin(), copy.extents.rend()},
                             .box = instruction_box(copy)};
  const Shape& shape = copy.source->shape;
  for (auto inner = shape.end() - 1; inner != shape.begin(); --inner)
    map.strides.push_back(product({inner, shape.end()}) * map.element_bytes);
  add_parameter(kMapParameter, source_.names.of(ring) + "map", {Map, program_.maps.size()});
  add_parameter("i64", source_.names.of(ring) + "fits", {MapFits, program_.maps.size()});
  program_.maps.push_back(map);
}

void KernelWriter::both_roles(const Stmt& body, ExprPrinter& print) {
  const std::vector<const Handover*> rings = rings_in(body);
  std::vector<std::string> reasons;
  for (const Handover* turn : rings) {
    const std::vector<const BoxCopy*> boxes = boxes_of(*turn);
    if (boxes.size() < turn->rings.size()) reasons.emplace_back("true");
    for (const BoxCopy* copy : boxes) {
      add_map(*copy);
      reasons.push_back(fmt::format("!{}fits", source_.names.of(copy->slot->buffer())));
    }
  }
  // Where the engine does it all, one thread of the loader is enough.
  source_.line("const bool all_load = {};", fmt::join(reasons, " || "));

  const int64_t threads = thread_count(launch_.threads);
  for (const Handover* turn : rings) {
    source_.line("tn_ring<{1}> {0}ring({0});", source_.names.of(turn->barriers), turn->depth());
    source_.line("if (threadIdx.x == 0) {}ring.init({:d} + all_load * {}, {});",
                 source_.names.of(turn->barriers), !boxes_of(*turn).empty(), kWarpgroup,
                 threads / kWarp);
  }
  source_.line("__syncthreads();");
  source_.open(fmt::format("if (threadIdx.x >= {})", threads));
  source_.line("if (!all_load && threadIdx.x != {}) return;", threads);
  is_loader_ = true;
  for_each_point(loaders_part(body), print);
  is_loader_ = false;
  source_.otherwise();
  for_each_point(body, print);
  source_.close();
}

void KernelWriter::handover(const Handover& turn, ExprPrinter& outer) {
  ExprPrinter print = outer.inside(turn.slot, constant(i64, turn.depth()))
                          .inside(turn.thread, constant(i64, kWarpgroup));
  source_.open("");
  source_.line("const i32 {} = {}ring.{}();", source_.names.of(turn.slot),
               source_.names.of(turn.barriers), is_loader_ ? "wait_until_free" : "wait_until_full");
  is_loader_ ? fill_slot(turn, print) : use_slot(turn, print);
  source_.close();
}

void KernelWriter::fill_slot(const Handover& turn, ExprPrinter& print) {
  const int64_t first = thread_count(launch_.threads);
  source_.line("const i32 {} = threadIdx.x - {};", source_.names.of(turn.thread), first);
  full_barrier_ =
      fmt::format("{}ring.full({})", source_.names.of(turn.barriers), source_.names.of(turn.slot));
  std::vector<std::string> expected;
  for (const BoxCopy* copy : boxes_of(turn)) {
    const int64_t elements = *product({copy->box.begin(), copy->box.end()}).as_int();
    expected.push_back(fmt::format("{}fits * {}", source_.names.of(copy->slot->buffer()),
                                   elements * copy->source->dtype.bytes()));
  }
  if (!expected.empty()) {
    source_.line("if (threadIdx.x == {}) tn_mbarrier_arrive_expect_tx({}, {});", first,
                 full_barrier_, fmt::join(expected, " + "));
  }
  statement(turn.fill, print);
  source_.line("if (all_load) tn_publish({});", full_barrier_);
  statement(loaders_part(turn.use), print);
}

void KernelWriter::box_copy(const BoxCopy& copy, ExprPrinter& print) {
  const Buffer& ring = copy.slot->buffer();
  const std::string name = source_.names.of(ring);
  source_.open(fmt::format("if (!{}fits)", name));
  scoped(copy.body, print);
  source_.otherwise();
  source_.open(fmt::format("if (threadIdx.x == {})", thread_count(launch_.threads)));
  const int64_t span = instruction_box(copy)[0];
  for (int64_t panel = 0; panel < copy.box.back() / span; ++panel) {
    Tuple corner(copy.origin.rbegin(), copy.origin.rend());
    corner[0] += panel * span;
    for (Expr& index : corner) index = clamp(index, -kFarthestBox, kFarthestBox);
    const Expr to = copy.slot->args[0] + (panel == 0 ? 0 : panel * swizzle_of(ring).panel());
    const std::string element = print.element(ring, {to});
    source_.line("tn_tensor_load_{}d(tn_address(&{}), &{}map, {}, {});", corner.size(), element,
                 name, full_barrier_,
                 fmt::join(print.print(arith::simplify(corner, print.facts())), ", "));
  }
  source_.close();
  source_.close();
}

// Under an InFlight, a slot is freed one turn late, so that this turn's wgmmas overlap the last's.
void KernelWriter::use_slot(const Handover& turn, ExprPrinter& print) {
  if (is_in_flight_) source_.line("tn_wgmma_fence();");
  statement(turn.use, print);
  const std::string ring = source_.names.of(turn.barriers) + "ring";
  if (is_in_flight_) {
    source_.line("tn_wgmma_commit();");
    source_.line("tn_wgmma_wait<1>();");
    source_.line("{}.release();", ring);
  }
  // The engine's next copy into the slot could otherwise overtake the threads' own loads.
  if (!is_in_flight_) source_.line("tn_fence_proxy_async();");
  source_.line("{}.hold({});", ring, source_.names.of(turn.slot));
  if (!is_in_flight_) source_.line("{}.release();", ring);
}

}  // namespace tenter::codegen::cuda
