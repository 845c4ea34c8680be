// A warpgroup's matrix instructions: their descriptors, and the fence and the wait around them.
#include "codegen/cuda/kernel_writer.h"

namespace tenter::codegen::cuda {

using namespace ir;

namespace {

// The fields of a matrix descriptor beside its address, as the PTX manual lays them out. The stride
// offset leads to the next 8 rows. The leading offset leads to the next panel, which only a
// transposed operand reaches; for any other it is taken to be 1.
uint64_t descriptor_fields(const target::Swizzle& layout, bool is_transposed) {
  constexpr int kLeadingBit = 16, kStrideBit = 32, kModeBit = 62, kOffsetUnit = 16;
  const uint64_t leading = is_transposed ? layout.panel() * layout.element_bytes / kOffsetUnit : 1;
  const uint64_t stride = target::kSwizzleRows * layout.bytes / kOffsetUnit;
  const uint64_t mode = layout.bytes == 128 ? 1 : layout.bytes == 64 ? 2 : 3;
  return leading << kLeadingBit | stride << kStrideBit | mode << kModeBit;
}

}  // namespace

void KernelWriter::warpgroup_op(const WarpOp& op, ExprPrinter& print) {
  const auto element = [&](size_t o) {
    return print.element(op.operands[o]->buffer(), op.operands[o]->args);
  };
  const auto descriptor = [&](size_t o) {
    return fmt::format(
        "tn_descriptor(&{}, {:#x}ull)", element(o),
        descriptor_fields(swizzle_of(op.operands[o]->buffer()), op.is_transposed[o - 1]));
  };
  const std::string sums = element(0), left = descriptor(1), right = descriptor(2);
  source_.line("tn_{}<{}, {:d}, {:d}>(&{}, {}, {}, true);", op.unit->name, op.columns,
               op.is_transposed[0], op.is_transposed[1], sums, left, right);
}

// Each turn of a ring inside has a fence and a commit of its own.
void KernelWriter::in_flight(const InFlight& flight, ExprPrinter& print) {
  const std::vector<const Handover*> rings = rings_in(flight.body);
  const std::string pin =
      fmt::format("tn_wgmma_pin<{}>({});", *product(flight.sums->shape).as_int(),
                  source_.names.of(flight.sums));
  source_.line("{}", pin);
  if (rings.empty()) source_.line("tn_wgmma_fence();");
  is_in_flight_ = true;
  statement(flight.body, print);
  is_in_flight_ = false;
  if (rings.empty()) source_.line("tn_wgmma_commit();");
  source_.line("tn_wgmma_wait<0>();");
  source_.line("{}", pin);
  for (const Handover* turn : rings)
    source_.line("{}ring.release();", source_.names.of(turn->barriers));
}

}  // namespace tenter::codegen::cuda
