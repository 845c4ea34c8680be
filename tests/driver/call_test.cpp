// The checks of a call, in front of code that only records what reaches it.
#include "driver/kernel_node.h"
#include "tenter/error.h"
#include "testing/data.h"

namespace tenter::testing {
namespace {

struct Recorder : runtime::Executable {
  Device where = Device::Cpu;
  mutable std::vector<int64_t> sizes;
  mutable uint64_t first_element = 0;
  int first_bytes = 0;

  Device device() const override { return where; }
  std::string source(Code) const override { return ""; }
  void run(const runtime::Call& call) const override {
    sizes.assign(call.sizes.begin(), call.sizes.end());
    if (first_bytes != 0) std::memcpy(&first_element, call.data[0], first_bytes);
  }
};

ir::Parameter input_parameter(const std::string& name, const Shape& shape, DType dtype = f32) {
  return {ir::Buffer(name, shape, dtype), false};
}
ir::Parameter output_parameter(const std::string& name, const Shape& shape) {
  return {ir::Buffer(name, shape, f32), true};
}

struct CallFixture {
  Var m = size("m"), n = size("n");
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();

  Kernel kernel_of(const std::vector<ir::Parameter>& parameters, const std::vector<Var>& sizes = {},
                   const std::vector<ir::Requirement>& requirements = {}) const {
    return driver::make_kernel(
        ir::make_function({"f", parameters, sizes, requirements, ir::nothing()}),
        [&] { return recorder; });
  }
  Kernel two_inputs() const {
    return kernel_of(
        {input_parameter("A", {m, n}), input_parameter("B", {n, 4}), output_parameter("C", {m, 4})},
        {m, n});
  }
};

TEST_CASE_METHOD(CallFixture, "call: a wrong argument is named, and nothing runs") {
  const Kernel kernel = two_inputs();
  const Array a({2, 3}, f32), b({3, 4}, f32), c({2, 4}, f32), room({100}, f32);
  const auto wrong_b = [&](const auto& given, std::vector<std::string_view> words) {
    words.emplace_back("f: argument 2 (B)");
    refuses<ArgumentError>([&] { kernel(a, given, c); }, words);
  };
  refuses<ArgumentError>([&] { kernel(a, b); }, {"takes 3 arguments (A, B, C)", "given 2"});
  refuses<ArgumentError>([&] { kernel.call({a, b, c, c}); }, {"given 4"});
  wrong_b(Array({3, 4}, f64), {"dtype", "f64[3, 4]", "f32[n, 4]"});
  wrong_b(Array({12}, f32), {"rank", "f32[12]"});
  wrong_b(Array({3, 5}, f32), {"shape", "f32[3, 5]", "f32[n, 4]"});
  wrong_b(Array({5, 4}, f32), {"shape", "n = 3 from A"});
  wrong_b(1.5, {"is a number"});
  wrong_b(Array::view({room.data(), {3, 4}, f32, {1, 3}}), {"strides [1, 3]", "dense()"});
  wrong_b(Array::view({room.data(), {3, 4}, f32, {8, 2}}), {"strides [8, 2]"});
  wrong_b(Array::view({static_cast<char*>(room.data()) + 1, {3, 4}, f32}), {"aligned", "dense()"});
  wrong_b(Array::view({room.data(), {3, 4}, f32, {}, Device::Cuda}), {"to(Device::Cpu)"});
  const Array fixed = Array::view(static_cast<const float*>(room.data()), {2, 4});
  refuses<ArgumentError>([&] { kernel(a, b, fixed); }, {"argument 3 (C)", "read-only"});
  CHECK(recorder->sizes.empty());

  recorder->where = Device::Cuda;
  refuses<ArgumentError>([&] { two_inputs()(a, b, c); }, {"(A)", "to(Device::Cuda)"});
}

TEST_CASE_METHOD(CallFixture, "call: views that are dense in effect are accepted") {
  const Kernel kernel = two_inputs();
  std::vector<float> room(400);
  const float* fixed = room.data();
  kernel(Array::view({room.data(), {1, 77}, f32, {1, 1}}), Array::view(fixed + 1, {77, 4}),
         Array({1, 4}, f32));
  CHECK(recorder->sizes == std::vector<int64_t>{1, 77});
  kernel(Array::view({nullptr, {0, 2}, f32, {-5, 9}}), Array({2, 4}, f32), Array({0, 4}, f32));
  CHECK(recorder->sizes == std::vector<int64_t>{0, 2});
}

TEST_CASE_METHOD(CallFixture, "call: an output may touch another argument, but not overlap it") {
  const Kernel kernel =
      kernel_of({output_parameter("out", {m}), input_parameter("in", {n})}, {m, n});
  float room[12] = {};
  for (const int64_t length : {0, 1, 3}) {
    for (int64_t start = 0; start < 9; ++start) {
      const auto call = [&] {
        kernel(Array::view(room + start, {length}), Array::view(room + 4, {2}));
      };
      if (length > 0 && start < 6 && start + length > 4) {
        refuses<ArgumentError>(call, {"argument 1 (out)", "overlaps argument 2 (in)"});
      } else {
        CHECK_NOTHROW(call());
      }
    }
  }
}

TEST_CASE_METHOD(CallFixture, "call: sizes are solved from affine dimensions, in any order") {
  const Kernel kernel =
      kernel_of({input_parameter("A", {m * n, m + n}), input_parameter("B", {2 * n + 3})}, {m, n});
  kernel(Array({10, 7}, f32), Array({13}, f32));
  CHECK(recorder->sizes == std::vector<int64_t>{2, 5});
  for (const int64_t length : {12, 1}) {
    refuses<ArgumentError>([&] { kernel(Array({10, 7}, f32), Array({length}, f32)); },
                           {"(B)", "for any size n"});
  }
  refuses<ArgumentError>([&] { kernel(Array({10, 4}, f32), Array({13}, f32)); },
                         {"(A)", "for any size m", "n = 5 from B"});
  refuses<ArgumentError>([&] { kernel(Array({11, 7}, f32), Array({13}, f32)); },
                         {"(A)", "n = 5 from B, m = 2 from A"});
  for (const Expr& extent : {n * n, n / 2}) {
    refuses<DefinitionError>([&] { kernel_of({input_parameter("A", {extent})}, {n}); },
                             {"cannot find the size n", "Add an argument"});
  }
}

TEST_CASE_METHOD(CallFixture, "call: a broken requirement shows the sizes") {
  const Kernel kernel =
      kernel_of({input_parameter("A", {m, n})}, {m, n}, {{n >= 3, "B reads A[i, 2]"}});
  CHECK_NOTHROW(kernel(Array({1, 3}, f32)));
  refuses<ArgumentError>([&] { kernel(Array({1, 2}, f32)); }, {"B reads A[i, 2] (n = 2 from A)"});
}

TEST_CASE_METHOD(CallFixture, "call: a number becomes the parameter's type, if it fits") {
  const auto bits = [&](DType dtype, auto number) {
    recorder->first_element = 0;
    recorder->first_bytes = dtype.bytes();
    kernel_of({input_parameter("x", {}, dtype)})(number);
    return recorder->first_element;
  };
  CHECK(bits(f32, 2) == 0x40000000);
  CHECK(bits(f32, 0.1) == std::bit_cast<uint32_t>(0.1F));
  CHECK(bits(f64, 0.1F) == std::bit_cast<uint64_t>(double{0.1F}));
  CHECK(bits(f16, -0.5) == 0xb800);
  CHECK(bits(f16, INFINITY) == 0x7c00);
  CHECK(bits(bf16, Half(1.0)) == 0x3f80);
  CHECK(bits(i8, -128) == 0x80);
  CHECK(bits(i32, -3.0) == 0xfffffffd);
  CHECK(bits(i64, INT64_MIN) == uint64_t{1} << 63);
  CHECK(bits(u64, UINT64_MAX) == UINT64_MAX);
  CHECK(bits(boolean, true) == 1);
  CHECK(bits(u8, from_doubles({200}, {}, u8)) == 200);

  const auto too_big = [&](DType dtype, auto number) {
    refuses<ArgumentError>([&] { bits(dtype, number); }, {"(x)", "does not fit", dtype.name()});
  };
  too_big(i8, 128);
  too_big(u32, -1);
  too_big(i64, UINT64_MAX);
  too_big(i32, 2.5);
  too_big(i32, NAN);
  too_big(boolean, 2);
  too_big(f16, 70000);
  too_big(f32, 1e300);
  refuses<ArgumentError>([&] { kernel_of({output_parameter("total", {})})(0); },
                         {"(total)", "must be an array"});
}

TEST_CASE_METHOD(CallFixture, "call: any number of arguments and sizes") {
  std::vector<ir::Parameter> parameters;
  std::vector<Var> sizes;
  std::vector<Array> arrays;
  std::vector<int64_t> lengths;
  for (int64_t at = 0; at < 100; ++at) {
    sizes.push_back(size("n"));
    parameters.push_back(output_parameter("A", {sizes.back()}));
    arrays.push_back(junk({at}));
    lengths.push_back(at);
  }
  kernel_of(parameters, sizes).call(arrays);
  CHECK(recorder->sizes == lengths);
  CHECK_NOTHROW(kernel_of({})());
}

}  // namespace
}  // namespace tenter::testing
