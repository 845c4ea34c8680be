// Leaves the IR as it is, having shown that each launch fits the device and cannot hang.
// A grid or a shared memory size that depends on sizes is checked at the launch instead.
#include <fmt/ranges.h>

#include "ir/arith/facts.h"
#include "ir/stmt_walk.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/exchange.h"
#include "lower/gpu/passes.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using namespace ir;

Expr bytes_of(const Buffer& buffer) { return product(buffer->shape) * buffer->dtype.bytes(); }

void check_dimensions(const Launch& launch) {
  for (size_t d = 0; d < 3; ++d) {
    if (launch.threads[d] > target::kMaxBlock[d]) {
      refuse<ScheduleError>(
          "stage {} has {} threads along Thread{}, and the limit is {}. Split the loop, and bind "
          "its outer part to blocks or leave that part serial.",
          launch.name, launch.threads[d], "XYZ"[d], target::kMaxBlock[d]);
    }
    const int64_t blocks = launch.persistence ? 0 : launch.grid[d].as_int().value_or(0);
    if (blocks > target::kMaxGrid[d]) {
      refuse<ScheduleError>("stage {} has {} blocks along Block{}, and the limit is {}. {}",
                            launch.name, blocks, "XYZ"[d], target::kMaxGrid[d],
                            d == 0 ? "Give each block more work."
                                   : "Bind that loop to BlockX, or give each block more work.");
    }
  }
  const bool has_warpgroups = contains<InFlight>(launch.body);
  const int64_t lanes = has_warpgroups ? target::kWarpgroup : target::kWarp;
  if (launch.threads[0] != lanes && contains<WarpOp>(launch.body)) {
    refuse<ScheduleError>(
        "stage {} has {} threads along ThreadX, but tensorize needs those to be one {}. Bind "
        "loops of at most {} to ThreadX, and the rest to ThreadY and ThreadZ.",
        launch.name, launch.threads[0], has_warpgroups ? "warpgroup" : "warp", lanes);
  }
  if (target::thread_count(launch.threads) > target::kMaxThreads) {
    refuse<ScheduleError>(
        "stage {} has {} = {} threads in a block, and the limit is {}. Bind shorter loops to "
        "threads, in this stage and in those attached to it.",
        launch.name, fmt::join(launch.threads, " x "), target::thread_count(launch.threads),
        target::kMaxThreads);
  }
}

void check_loader(const Launch& launch) {
  const int64_t threads = target::thread_count(launch.threads);
  if (threads % target::kWarp != 0 || threads + target::kWarpgroup > target::kMaxThreads) {
    refuse<ScheduleError>(
        "stage {} has {} threads in a block, but pipeline_bulk needs whole warps of {}, and room "
        "for its own {} within {}. Bind other extents to threads, or use pipeline.",
        launch.name, threads, target::kWarp, target::kWarpgroup, target::kMaxThreads);
  }
}

// Other values can spill, but the sums of a warpgroup's instruction cannot.
void check_registers(const Launch& launch) {
  const int64_t threads = launched_threads(launch);
  const int64_t room = target::registers_for_each(threads) - target::kSpareRegisters;
  visit(launch.body, [&](const Stmt& stmt) {
    const auto* flight = as<InFlight>(stmt);
    const int64_t sums = flight ? product(flight->sums->shape).as_int().value_or(0) : 0;
    if (sums <= room) return true;
    refuse<ScheduleError>(
        "stage {} keeps {} sums in each thread, but a block of {} threads has registers for {}. "
        "Use fewer warpgroups, or smaller tiles.",
        launch.name, sums, threads, room);
  });
}

void check_shared_memory(const Launch& launch, const Machine& machine) {
  int64_t total = exchange_bytes(launch);
  std::vector<std::string> uses;
  if (total > 0) uses.push_back(fmt::format("reductions across threads: {}", total));
  visit(launch.body, [&](const Stmt& stmt) {
    const auto* allocate = as<Allocate>(stmt);
    if (allocate == nullptr || !allocate->arena) return true;
    total += arith::Facts().lowest(allocate->arena->bytes).value_or(0);
    for (const Buffer& buffer : allocate->buffers) {
      uses.push_back(fmt::format("{}: {}", buffer->name, to_string(bytes_of(buffer))));
    }
    return true;
  });
  if (total > machine.shared_bytes) {
    refuse<ScheduleError>(
        "stage {} needs {} bytes of shared memory ({}), and the limit on {} is {}. Use smaller "
        "tiles, or attach the shared stages at a loop further in.",
        launch.name, total, fmt::join(uses, ", "), machine.name, machine.shared_bytes);
  }
}

void check_local_memory(const Stmt& stmt, const std::string& stage, int64_t live) {
  const auto* allocate = as<Allocate>(stmt);
  if (allocate != nullptr) {
    for (const Buffer& buffer : allocate->buffers) {
      if (buffer->scope != Scope::Local) continue;
      const std::optional<int64_t> bytes = bytes_of(buffer).as_int();
      if (!bytes || (live += *bytes) > target::kMaxLocalBytes) {
        refuse<ScheduleError>(
            "{} takes {} bytes in each thread of stage {}, and a thread's local buffers need "
            "constant sizes that total at most {}. Attach it at a loop further in, keep reduce "
            "loops inside long spatial ones, or give it Scope::Shared.",
            buffer->name, to_string(bytes_of(buffer)), stage, target::kMaxLocalBytes);
      }
    }
  }
  for (const Stmt& child : children(stmt)) check_local_memory(child, stage, live);
}

void check_convergence(const Launch& launch) {
  const Dependence on_thread({launch.thread_index.begin(), launch.thread_index.end()}, launch.body);
  visit(launch.body, [&](const Stmt& stmt) {
    if (children(stmt).empty() || !on_thread.affects(expressions(stmt))) return true;
    if (!contains<Barrier>(stmt) && !contains<AllReduce>(stmt) && !contains<WarpOp>(stmt) &&
        !contains<Handover>(stmt))
      return false;
    const auto* loop = as<For>(stmt);
    refuse<ScheduleError>(
        "stage {} would have a divergent barrier: its threads must wait for each other inside "
        "{}{}, which differs from thread to thread. Attach shared stages and reductions across "
        "threads outside it, or bind the axis that it depends on to blocks.",
        launch.name,
        loop != nullptr ? fmt::format("loop {} of extent ", loop->variable.name()) : "a branch on ",
        to_string(expressions(stmt).front()));
  });
}

}  // namespace

Function check_launches(const Function& function, const Machine& machine) {
  visit(function->body, [&](const Stmt& stmt) {
    const auto* launch = as<Launch>(stmt);
    if (launch == nullptr) return true;
    check_dimensions(*launch);
    if (contains<Handover>(launch->body)) check_loader(*launch);
    check_registers(*launch);
    check_shared_memory(*launch, machine);
    check_local_memory(launch->body, launch->name, 0);
    check_convergence(*launch);
    return false;
  });
  return function;
}

}  // namespace tenter::lowering
