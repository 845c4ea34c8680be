// Times the GPU workloads beside a device copy, and the matrix products beside cuBLAS.
// Usage: gpu_benchmark [WORD], to run the workloads whose names have WORD.
#include <algorithm>
#include <cmath>

#include "runtime/cuda/driver.h"
#include "workloads.h"

namespace {

using namespace tenter;
using benchmark::extents;
using benchmark::Workload;
using Work = std::function<void()>;

constexpr int kRounds = 5, kCalls = 10;

// The median seconds of a call of each, timed in turn.
std::array<double, 2> time_in_turn(const std::array<Work, 2>& sides) {
  std::array<std::array<double, kRounds>, 2> seconds{};
  for (int round = 0; round < kRounds; ++round) {
    for (size_t side = 0; side < 2; ++side) {
      sides[side]();  // keeps the GPU busy while the first timed call is launched
      seconds[side][round] = cuda::time([&] {
        for (int call = 0; call < kCalls; ++call) sides[side]();
      });
    }
  }
  for (auto& times : seconds) std::ranges::sort(times);
  return {seconds[0][kRounds / 2] / kCalls, seconds[1][kRounds / 2] / kCalls};
}

// Values in [-1, 1), hashed from each element's place on the GPU itself.
Array random_like(const Tensor& tensor, uint64_t seed) {
  const auto value = [&](const std::vector<Expr>& at) {
    Expr hash = cast(u64, seed);
    for (const Expr& index : at) {
      hash = (hash + cast(u64, index)) * 0x9e3779b97f4a7c15U;
      hash = (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9U;
    }
    return cast(tensor.dtype(), cast(f32, hash >> 40) * 0x1p-23 - 1);
  };
  const Array array(extents(tensor), tensor.dtype(), Device::Cuda);
  build_for_gpu(Workload{"noise", {}, compute(tensor.shape(), value, "noise")})(array);
  return array;
}

// A copy that reads and writes as many bytes, in all, as `arrays` hold.
Work copy_beside(const std::vector<Array>& arrays) {
  int64_t bytes = 0;
  for (const Array& array : arrays) bytes += array.size() * array.dtype().bytes();
  const Array from = random_like(placeholder({bytes / 8}, f32, "from"), 0);
  return [from, to = Array(from.shape(), f32, Device::Cuda)] {
    const runtime::cuda::ContextScope scope(runtime::cuda::gpu(0));
    runtime::cuda::driver().copy(to.data(), from.data(), from.size() * sizeof(float), nullptr);
  };
}

void cublas_failed(const char* function, int code) {
  refuse<DeviceError>("{} failed with status {}", function, code);
}

// c = a b by cuBLAS, summed in f32 with no TF32. Its matrices are column-major, so they swap.
void cublas_product(const Array& a, const Array& b, const Array& c) {
  using support::CheckedFunction;
  using Data = const void*;
  static const auto* const library = new support::Library(
      {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so"},
      "cuBLAS was not found.");
  static const support::CheckedFunction<cublas_failed, void*, int, int, int, int, int, Data, Data,
                                        int, int, Data, int, int, Data, void*, int, int, int, int>
      gemm(*library, "cublasGemmEx");
  static void* handle = nullptr;
  if (handle == nullptr)
    support::CheckedFunction<cublas_failed, void**>(*library, "cublasCreate_v2")(&handle);

  constexpr int kF32 = 0, kF16 = 2, kBf16 = 14, kCompute32F = 68, kAnyAlgorithm = -1;
  const int type = a.dtype() == f32 ? kF32 : a.dtype() == f16 ? kF16 : kBf16;
  const int n = static_cast<int>(a.shape()[0]);
  const float one = 1, zero = 0;
  gemm(handle, 0, 0, n, n, n, &one, b.data(), type, n, a.data(), type, n, &zero, c.data(), kF32, n,
       kCompute32F, kAnyAlgorithm);
}

// cuBLAS on the first two of `arrays`, once it agrees with the third.
Work cublas_beside(const std::vector<Array>& arrays) {
  const Array theirs(arrays[2].shape(), f32, Device::Cuda);
  cublas_product(arrays[0], arrays[1], theirs);
  const Array got = arrays[2].to(Device::Cpu), want = theirs.to(Device::Cpu);
  if (!std::ranges::equal(got.values<float>(), want.values<float>(),
                          [](float x, float y) { return std::abs(x - y) < 1e-2F; })) {
    throw Error("the result differs from cuBLAS's");
  }
  return [=] { cublas_product(arrays[0], arrays[1], theirs); };
}

void measure(const Workload& workload) {
  if (!workload.runs_here()) return fmt::print("{:22} skipped: it needs sm_90\n", workload.name);
  std::vector<Array> arrays;
  for (const Tensor& input : workload.inputs) arrays.push_back(random_like(input, arrays.size()));
  arrays.emplace_back(extents(workload.output), workload.output.dtype(), Device::Cuda);
  const Kernel kernel = build_for_gpu(workload);
  kernel.call(arrays);

  const bool is_matmul = workload.name.starts_with("matmul");
  const auto [ours, peer] = time_in_turn(
      {[&] { kernel.call(arrays); }, is_matmul ? cublas_beside(arrays) : copy_beside(arrays)});
  fmt::print("{:22} {:9.3f} {:>7} {:8.3f} {:6.2f}", workload.name, ours * 1e3,
             is_matmul ? "cuBLAS" : "copy", peer * 1e3, peer / ours);
  if (workload.flops > 0) fmt::print(" {:8.1f}", workload.flops / ours / 1e12);
  fmt::print("\n");
}

}  // namespace

int main(int argc, char** argv) {
  int status = 0;
  fmt::print("{:22} {:>9} {:>7} {:>8} {:>6} {:>8}\n", "workload", "Tenter ms", "peer", "peer ms",
             "ratio", "TFLOP/s");
  for (const Workload& workload : benchmark::workloads()) {
    if (argc > 1 && workload.name.find(argv[1]) == std::string::npos) continue;
    try {
      measure(workload);
    } catch (const Error& error) {
      fmt::print("{:22} FAILED: {}\n", workload.name, error.what());
      status = 1;
    }
  }
  return status;
}
