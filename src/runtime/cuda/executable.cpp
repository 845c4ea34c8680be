// Turns a call's sizes and arrays into launches and their arguments.
#include "runtime/cuda/executable.h"

#include <algorithm>
#include <cstring>

#include "ir/bad_index.h"
#include "ir/print.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::runtime::cuda {
namespace {

void check_grid(const CudaLaunch& launch, const std::array<int64_t, 3>& blocks) {
  for (size_t d = 0; d < 3; ++d) {
    if (blocks[d] <= target::kMaxGrid[d]) continue;
    refuse<ArgumentError>(
        "stage {}: the axis bound to Block{} has extent {}, which is {} in this call, but the "
        "limit is {}. {}",
        ir::printable(launch.stage), "XYZ"[d], launch.grid[d], blocks[d], target::kMaxGrid[d],
        d == 0 ? "Give each block more work." : "Bind that axis to BlockX, or split it.");
  }
}

}  // namespace

CudaExecutable::CudaExecutable(Function function, CudaProgram program, target::Machine machine,
                               Compiler compile)
    : function_(std::move(function)),
      program_(std::move(program)),
      machine_(std::move(machine)),
      temporary_bytes_(program_.temporaries.bytes, function_->sizes),
      compile_(compile) {
  need_of_parameters(program_);  // so that the emulator refuses what every GPU would
  const auto formula = [&](const Expr& e) { return SizeFormula(e, function_->sizes); };
  for (const Expr& offset : program_.temporaries.offsets) {
    temporary_offsets_.push_back(formula(offset));
  }
  for (const CudaTensorMap& map : program_.maps) map_makers_.emplace_back(map, function_->sizes);
  for (const CudaLaunch& launch : program_.launches) {
    const Shape& grid = launch.grid;
    launch_sizes_.push_back(
        {{formula(grid[0]), formula(grid[1]), formula(grid[2])}, formula(launch.shared_bytes)});
  }
}

std::string CudaExecutable::source(Code code) const {
  if (code == Code::Cuda) return program_.source;
  if (code == Code::Ptx) return binary().ptx;
  refuse<DeviceError>("A CUDA kernel can be read as Code::LoopIr, Code::Cuda or Code::Ptx only.");
}

std::vector<tenter::cuda::Resources> CudaExecutable::resources() const {
  std::vector<tenter::cuda::Resources> all;
  for (const CudaLaunch& launch : program_.launches) {
    tenter::cuda::Resources& used = all.emplace_back(binary().resources(launch.symbol));
    used.stage = launch.stage;
    used.threads = launch.threads[0] * launch.threads[1] * launch.threads[2];
    used.shared_bytes = launch.shared_bytes.as_int();
  }
  return all;
}

const Binary& CudaExecutable::binary() const {
  const std::lock_guard lock(compiling_);
  if (!binary_) binary_ = compile_(program_.source, program_.code_for(machine_.name));
  return *binary_;
}

std::vector<Dispatch> CudaExecutable::plan(const Call& call, int64_t shared_limit) const {
  const auto narrow = [](const std::array<int64_t, 3>& v) {
    return std::array{unsigned(v[0]), unsigned(v[1]), unsigned(v[2])};
  };
  std::vector<Dispatch> dispatches;
  for (size_t i = 0; i < launch_sizes_.size(); ++i) {
    const CudaLaunch& launch = program_.launches[i];
    const auto& [grid, shared] = launch_sizes_[i];
    const std::array blocks{grid[0](call.sizes), grid[1](call.sizes), grid[2](call.sizes)};
    if (std::ranges::min(blocks) <= 0) continue;
    check_grid(launch, blocks);
    const int64_t bytes = std::max<int64_t>(shared(call.sizes), 0);
    if (bytes > shared_limit) {
      refuse<ArgumentError>(
          "stage {}: a block needs {} bytes of shared memory in this call, but the limit is {}. "
          "Use smaller tiles, or attach the shared stages at a loop further in.",
          ir::printable(launch.stage), bytes, shared_limit);
    }
    dispatches.push_back({i, narrow(blocks), narrow(launch.threads), unsigned(bytes)});
  }
  return dispatches;
}

size_t CudaExecutable::workspace_bytes(const Call& call) const {
  if (temporary_offsets_.empty() && program_.messages.empty()) return 0;
  return kWorkspaceAlignment + std::max<int64_t>(temporary_bytes_(call.sizes), 0);
}

uint64_t CudaExecutable::value_of(const CudaArgument& argument, const Call& call,
                                  std::byte* workspace) const {
  const size_t i = argument.index;
  const auto is_by_value = [&] {
    const ir::Parameter& parameter = function_->parameters[i];
    return call.devices[i] == Device::Cpu && !parameter.is_output &&
           parameter.buffer->shape.empty();
  };
  uint64_t bits = 0;
  switch (argument.kind) {
    case CudaArgument::Kind::Pointer:
      return is_by_value() ? 0 : reinterpret_cast<uintptr_t>(call.data[i]);
    case CudaArgument::Kind::Scalar:
      if (is_by_value()) {
        std::memcpy(&bits, call.data[i], function_->parameters[i].buffer->dtype.bytes());
      }
      return bits;
    case CudaArgument::Kind::Temporary:
      return reinterpret_cast<uintptr_t>(workspace) + kWorkspaceAlignment +
             temporary_offsets_[i](call.sizes);
    case CudaArgument::Kind::Size: return call.sizes[i];
    case CudaArgument::Kind::Failure: return reinterpret_cast<uintptr_t>(workspace);
    case CudaArgument::Kind::Map:
    case CudaArgument::Kind::MapFits: break;
  }
  internal_error("an unknown kind of argument");
}

void CudaExecutable::with_arguments(const Dispatch& dispatch, const Call& call,
                                    std::byte* workspace,
                                    const std::function<void(void**)>& launch) const {
  const std::vector<CudaArgument>& arguments = program_.launches[dispatch.launch].arguments;
  std::vector<uint64_t> values(arguments.size());
  std::vector<void*> pointers(arguments.size());
  std::vector<TensorMap> maps(map_makers_.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto [kind, index] = arguments[i];
    pointers[i] = &values[i];
    if (kind == CudaArgument::Kind::Map) {
      pointers[i] = &maps[index];
    } else if (kind == CudaArgument::Kind::MapFits) {
      const uint64_t address = value_of(program_.maps[index].array, call, workspace);
      const auto map = map_makers_[index].make(address, call.sizes, map_encoder());
      maps[index] = map.value_or(TensorMap());
      values[i] = map ? 1 : 0;
    } else {
      values[i] = value_of(arguments[i], call, workspace);
    }
  }
  launch(pointers.data());
}

void CudaExecutable::report(const CudaFailure& failure) const {
  static_assert(sizeof failure <= kWorkspaceAlignment);
  if (failure.flag == 0) return;
  throw ArgumentError(ir::fill_in(program_.messages.at(failure.flag - 1), failure.values));
}

}  // namespace tenter::runtime::cuda
