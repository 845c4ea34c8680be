// The passes of each kind of target, in order.
#include "lower/passes.h"

#include <span>

#include "lower/gpu/passes.h"

namespace tenter::lowering {
namespace {

struct Pass {
  std::string_view name;
  Function (*run)(const Function&, const Machine&);
};

constexpr Pass kCpuPasses[] = {
    {"check_cpu_schedule", check_cpu_schedule},  // nothing needs a GPU; parallel loops do not nest
    {"place_fmas", place_fmas},                  // sums take their products unrounded
    {"resolve_tails", resolve_tails},            // a full tile carries no guard
    {"tensorize_for_cpu", tensorize_for_cpu},    // matrix loops are a core's instructions
    {"unroll", unroll},                          // unrolled loops are expanded
    {"mask_loads", mask_loads},                  // every node is safe to evaluate
    {"apply_strides", apply_strides},            // every buffer is dense
    {"flatten", flatten},                        // addresses are one-dimensional
    {"plan_storage", plan_storage},              // every buffer has a place and a lifetime
    {"transpose_tiles", transpose_tiles},        // a lane's neighbouring elements move together
};

constexpr Pass kGpuPasses[] = {
    {"check_gpu_schedule", check_gpu_schedule},      // nothing needs a CPU
    {"sink_virtual_threads", sink_virtual_threads},  // virtual threads are unrolled inner loops
    {"tensorize", tensorize},                        // matrix loops are a warp's instructions
    {"hand_over", hand_over},                        // a loader fills each bulk pipeline
    {"form_launches", form_launches},                // each root stage is a kernel
    {"pipeline", pipeline},                          // pipelined stages run ahead
    {"keep_in_flight", keep_in_flight},              // sums are waited for only when needed
    {"plan_shared_memory", plan_shared_memory},      // a block has one arena
    {"plan_storage", plan_storage},                  // every buffer has a place and a lifetime
    {"place_barriers", place_barriers},              // threads meet between conflicting accesses
    {"check_launches", check_launches},              // the device's limits hold
    {"place_fmas", place_fmas},                      // sums take their products unrounded
    {"resolve_tails", resolve_tails},                // a full tile carries no guard
    {"branch_at_selects", branch_at_selects},        // a vector loads from one source
    {"unroll", unroll},                              // unrolled loops are expanded
    {"mask_loads", mask_loads},                      // every node is safe to evaluate
    {"apply_strides", apply_strides},                // every buffer is dense
    {"flatten", flatten},                            // addresses are one-dimensional
};

}  // namespace

Function finish(const Function& function, const Machine& machine, const Observer& observe) {
  Function result = function;
  for (const Pass& pass : machine.is_gpu() ? std::span<const Pass>(kGpuPasses) : kCpuPasses) {
    result = pass.run(result, machine);
    if (observe) observe(pass.name, result);
  }
  return result;
}

}  // namespace tenter::lowering
