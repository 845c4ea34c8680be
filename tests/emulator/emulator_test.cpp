// The emulator on hand-written CUDA text: what it computes, and which faults it reports.
#include <numeric>

#include "runtime/emulator/emulator.h"
#include "tenter/error.h"
#include "testing/data.h"

namespace tenter::testing {
namespace {

// A kernel of (in, out), in which `t` is the thread's number and `s` is shared memory.
class Text {
 public:
  Text(const std::string& in, const std::string& out, const std::string& body)
      : module_(fmt::format("extern \"C\" __global__ void k(const {}* in, {}* out) {{\n"
                            "float* s = (float*)tn_shared; "
                            "int t = threadIdx.x + blockDim.x * threadIdx.y;\n{}}}",
                            in, out, body),
                {"k"}) {}
  explicit Text(const std::string& body) : Text("float", "float", body) {}

  Array run(const Array& in, Array out, std::array<unsigned, 3> threads,
            std::array<unsigned, 3> blocks = {1, 1, 1}) const {
    void *from = in.data(), *to = out.data();
    void* arguments[] = {&from, &to};
    module_.launch("k", blocks, threads, 8192, arguments);
    return out;
  }

 private:
  runtime::emulator::Module module_;
};

std::vector<double> tabulate(int count, const std::function<double(int)>& value) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(i);
  return values;
}

TEST_CASE("emulator: threads meet at barriers, in every block") {
  const Text reverse(R"(
    int b = blockIdx.x + 2 * (blockIdx.y + 3 * blockIdx.z), n = blockDim.x * blockDim.y;
    s[t] = in[b * n + t];
    __syncthreads();
    out[b * n + t] = s[n - 1 - t];)");
  const Array in = random_array({12 * 77});
  const auto x = to_doubles(in);
  expect_close(reverse.run(in, junk({12 * 77}), {11, 7, 1}, {2, 3, 2}),
               tabulate(12 * 77, [&](int i) { return x[i / 77 * 77 + 76 - i % 77]; }), 0);
}

TEST_CASE("emulator: a missing barrier gives junk, even for a broadcast from thread 0") {
  const Text broadcast("if (t == 0) s[0] = in[0]; out[t] = s[0];");
  CHECK(std::isnan(to_doubles(broadcast.run(random_array({1}), junk({64}), {64, 1, 1}))[63]));
}

TEST_CASE("emulator: shuffles, in whole and partial warps") {
  const Text shuffle(R"(
    unsigned lanes = t < 32 ? ~0u : 0xffu;
    out[t] = __shfl_xor_sync(lanes, in[t], 5);
    out[40 + t] = __shfl_xor_sync(lanes, double(in[t]), 2);)");
  const Array in = random_array({40});
  const auto x = to_doubles(in);
  const auto want = tabulate(80, [&](int i) { return x[i < 40 ? i ^ 5 : (i - 40) ^ 2]; });
  expect_close(shuffle.run(in, junk({80}), {40, 1, 1}), want, 0);
}

TEST_CASE("emulator: atomics") {
  const Text total("atomicAdd(out, in[blockIdx.x * 33 + t]);");
  const Array in = random_array({99});
  const auto x = to_doubles(in);
  expect_close(total.run(in, Array({1}, f32), {33, 1, 1}, {3, 1, 1}),
               {std::accumulate(x.begin(), x.end(), 0.0)});
}

TEST_CASE("emulator: 16-bit floats convert as the host's do") {
  const DType dtype = GENERATE(f16, bf16);
  const int count = 1 << 16;
  Array every({count}, dtype);
  std::iota(static_cast<uint16_t*>(every.data()), static_cast<uint16_t*>(every.data()) + count, 0);
  const std::string at = "[blockIdx.x * 256 + t]";
  const Text widen("unsigned short", "float",
                   fmt::format("out{0} = tn_{1}_to_f32(in{0});", at, dtype.name()));
  const auto exact = to_doubles(every);
  expect_close(widen.run(every, junk({count}), {256, 1, 1}, {256, 1, 1}), exact, 0);

  // Ties, and their neighbours.
  const auto near = tabulate(count, [&](int i) {
    return (exact[i] + exact[(i + 1) % count]) / 2 * (1 + (i % 3 - 1) * 0x1p-22);
  });
  const Array ties = from_doubles(near, {count});
  const Text narrow("float", "unsigned short",
                    fmt::format("out{0} = tn_f32_to_{1}(in{0});", at, dtype.name()));
  expect_close(narrow.run(ties, junk({count}, dtype), {256, 1, 1}, {256, 1, 1}),
               from_doubles(to_doubles(ties), {count}, dtype), 0);
}

TEST_CASE("emulator: cp.async, ldmatrix and mma multiply a tile") {
  // A is 16 x 16 and B is 16 x 8, both row-major.
  const Text product("unsigned short", "float", R"(
    unsigned short* h = (unsigned short*)s;
    for (int i = t * 8; i < 384; i += 256) tn_cp_async<16>(h + i, in + i, 16);
    tn_cp_async_commit();
    tn_cp_async_wait<0>();
    __syncthreads();
    unsigned a[4], b[2];
    tn_ldmatrix<4, false>(a, h + t % 16 * 16 + t / 16 * 8);
    tn_ldmatrix<2, true>(b, h + 256 + t % 16 * 8);
    float c[4] = {1, 1, 1, 1};
    tn_mma_f16(c, a, b);
    for (int i = 0; i < 4; ++i) out[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = c[i];)");
  const Array in = random_array({384}, f16);
  const auto x = to_doubles(in);
  expect_close(product.run(in, junk({128}), {32, 1, 1}), tabulate(128, [&](int i) {
                 double sum = 1;
                 for (int k = 0; k < 16; ++k) sum += x[i / 8 * 16 + k] * x[256 + k * 8 + i % 8];
                 return sum;
               }));
}

TEST_CASE("emulator: an asynchronous copy lands at its own wait, padded with zeros") {
  const Text copies(R"(
    s[2] = 7;
    tn_cp_async<8>(s, in, 4);
    tn_cp_async_commit();
    tn_cp_async<4>(s + 2, in + 1, 4);
    tn_cp_async_commit();
    out[0] = s[0];
    tn_cp_async_wait<1>();
    out[1] = s[0], out[2] = s[1], out[3] = s[2];
    tn_cp_async_wait<0>();
    out[4] = s[2];)");
  expect_close(copies.run(from_doubles({3, 5}, {2}), Array({5}, f32), {1, 1, 1}),
               {NAN, 3, 0, NAN, 5});
}

TEST_CASE("emulator: faults name their line and thread") {
  const auto [body, words] = GENERATE(table<const char*, const char*>({
      {"if (t < 39) __syncthreads();", "a divergent barrier at line 3"},
      {"if (t % 2) __syncthreads();\nelse __syncthreads();", "a divergent barrier at line 4"},
      {"out[t] = __shfl_xor_sync(~0u, in[t], 1);", "not all of its lanes reach at line 3"},
      {"__syncwarp(1);", "a mask that leaves out its own lane"},
      {"struct __align__(16) V { float x[4]; }; __syncthreads(); if (t == 5) *(V*)out = *(V*)(in + "
       "1);",
       "a misaligned access at line 3 of its CUDA source, in thread (5, 0, 0) of block (0, 0, 0)"},
      {"tn_cp_async<16>(s, in + 2, 16);", "a misaligned cp.async"},
      {"unsigned r; tn_ldmatrix<1, false>(&r, s + 1);", "ldmatrix on a row"},
  }));
  const Text text(body);
  refuses<DeviceError>([&] { text.run(random_array({40}), junk({40}), {40, 1, 1}); }, {words});
}

TEST_CASE("emulator: a compiler that fails, or is missing, is reported") {
  refuses<DeviceError>([] { Text("undeclared();"); }, {"failed", "kernel.cu:3", "undeclared"});

  const auto refuses_with = [](const char* variable, const std::vector<std::string_view>& words) {
    const char* set = std::getenv(variable);
    const std::string before = set != nullptr ? set : "";
    setenv(variable, "/no such; place", 1);
    refuses<DeviceError>([] { Text(""); }, words);
    before.empty() ? unsetenv(variable) : setenv(variable, before.c_str(), 1);
  };
  refuses_with("TENTER_EMULATOR_CXX", {"cannot start", "/no such; place", "TENTER_EMULATOR_CXX"});
  refuses_with("TMPDIR", {"cannot make the folder", "/no such; place"});
}

}  // namespace
}  // namespace tenter::testing
