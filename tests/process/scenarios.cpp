// What needs a process of its own: process_scenarios NAME [ARGUMENT...]. A failure exits with 1.
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <map>
#include <thread>

#include "tenter/tenter.h"

using namespace tenter;

namespace {

using Words = std::vector<std::string>;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  _exit(1);
}

// The C interface of an exported kernel.
struct CArray {
  void* data;
  int32_t dtype, rank;
  const int64_t *shape, *strides = nullptr;
  int32_t device = 0;
};
struct CCall {
  int32_t version = 1, threads = 0, gpu = 0;
  void* stream = nullptr;
  char message[512] = "";
};
auto kernel_in(void* library) {
  return reinterpret_cast<int (*)(const CArray*, int32_t, CCall*)>(dlsym(library, "tenter_test"));
}

// An automatic matmul, with threads and temporaries, of A[i, k] = i and B[k, j] = j.
struct Product {
  explicit Product(int64_t n)
      : n(n), a(placeholder({n, n}, f32, "A")), b(placeholder({n, n}, f32, "B")) {}

  void check() const {
    const Array left({n, n}, f32), right({n, n}, f32), result({n, n}, f32);
    const auto lefts = left.values<float>(), rights = right.values<float>();
    const auto results = result.values<float>();
    for (int64_t at = 0; at < n * n; ++at) {
      lefts[at] = static_cast<float>(at / n % 7);
      rights[at] = static_cast<float>(at % n % 5);
      results[at] = -1;
    }
    kernel(left, right, result);
    for (int64_t at = 0; at < n * n; ++at) {
      require(results[at] == static_cast<float>(n) * lefts[at] * rights[at], "the product");
    }
  }

  int64_t n;
  Tensor a, b, c = ops::matmul(a, b);
  Kernel kernel = build(auto_schedule({c}), {a, b, c});
};

// Reaches the statics of the passes, of the math functions, and of both of LLVM's back ends.
void build_for_other_cpus() {
  const Tensor x = placeholder({4, 37}, f32, "x"), y = ops::softmax(ops::gelu(x));
  for (const Target& target : {Target::cpu("x86-64-v3", "x86_64-linux-gnu"),
                               Target::cpu("neoverse-n1", "aarch64-linux-gnu")}) {
    const Kernel kernel = build(auto_schedule({y}, target), {x, y}, target);
    require(!kernel.source(Code::Assembly).empty(), "the assembly");
  }
}

void call_and_build(const char* place) {
  static const Product* const first = new Product(600);
  first->check();
  Product(17).check();
  build_for_other_cpus();
  std::cerr << place << ' ';
}

struct AtDestruction {
  const char* place;
  ~AtDestruction() { call_and_build(place); }
};

void late(const Words&) {
  static const AtDestruction older_than_any_use{"static"};
  std::atexit([] { call_and_build("atexit"); });
  std::thread([] {
    thread_local const AtDestruction older_than_the_workspace{"thread_local"};
    call_and_build("thread");
  }).join();
  call_and_build("main");
}

// The earliest handler runs last, after every library's. It gives other threads time to crash.
bool lingers = false;
[[gnu::used, gnu::section(".preinit_array")]] void (*const kBeforeLibraries)() = [] {
  on_exit([](int, void*) { usleep(lingers ? 300'000 : 0); }, nullptr);
};

void exit_among_threads(const Words&) {
  static std::atomic<int> started = 0;
  const auto forever = [](std::function<void()> work) {
    std::thread([work = std::move(work)] {
      work();
      for (++started;;) work();
    }).detach();
  };
  forever([] { Product(17).check(); });
  forever(build_for_other_cpus);
  forever([product = Product(600)] { product.check(); });
  while (started < 3) usleep(1000);
  lingers = true;
}

// With its own buffer, a C++ stream is flushed only when the last library lets go of it.
void buffered_output(const Words&) {
  std::ios::sync_with_stdio(false);
  Product(3).check();
  std::clog << "flushed";
}

void bad_cache(const Words& words) {
  set_cache_folder(words.at(0));
  if (words.at(1) == "full") {
    const rlimit less_than_an_entry{1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    require(setrlimit(RLIMIT_FSIZE, &less_than_an_entry) == 0, "setrlimit");
  }
  // Permissions do not stop root.
  if (words[1] == "read-only" && geteuid() == 0) require(seteuid(65534) == 0, "seteuid");
  for (const int64_t n : {3, 5, 3}) Product(n).check();
  require(seteuid(getuid()) == 0, "seteuid");
}

void change_folder(const Words& words) {
  Dl_info library{};
  dladdr(dlsym(RTLD_DEFAULT, "tenter_serve_tuner"), &library);
  require(library.dli_fname[0] != '/', "a relative name for the library");
  require(chdir(words.at(0).c_str()) == 0, "chdir");
  const Product product(3);
  product.check();
  if (words.size() == 1) return;
  set_cache_folder({});
  unsetenv("TENTER_CACHE");
  const Tuned tuned =
      auto_tune({product.c}, {product.a, product.b, product.c}, Target::host(), {.trials = 1});
  require(tuned.measured > 0, "a measurement by the worker");
}

const char* stand_in_proc = nullptr;
std::atomic<int> threads_joined = 0;

// Prints the default threads of the library, and of an exported kernel with no arguments but its
// output, which is i32[64].
void count_threads(const Words& words) {
  stand_in_proc = words.at(0).c_str();
  void* const library = dlopen(words.at(1).c_str(), RTLD_NOW);
  int32_t values[64];
  const int64_t extent = std::size(values);
  const CArray array{values, 3, 1, &extent};
  CCall call;
  require(kernel_in(library)(&array, 1, &call) == 0, "the exported kernel");
  dlclose(library);  // which joins its threads
  std::cerr << num_threads() << ' ' << threads_joined + 1;
  stand_in_proc = nullptr;
}

// Linux refuses AMX to a process whose signal stack has no room for the tiles. Prints what becomes
// of a kernel that needs them, compiled and exported.
void small_signal_stack(const Words& words) {
  static char room[8192];
  const stack_t stack{room, 0, sizeof(room)};
  require(sigaltstack(&stack, nullptr) == 0, "the signal stack");
  const Tensor a = placeholder({64, 64}, i8, "a"), b = placeholder({64, 64}, i8, "b");
  const Tensor c = ops::matmul(a, b, {.dtype = i32});
  const Array twos({64, 64}, i8), sums({64, 64}, i32);
  std::ranges::fill(twos.values<int8_t>(), 2);
  auto_build({a, b}, {c})(twos, twos, sums);
  require(std::ranges::count(sums.values<int32_t>(), 256) == sums.size(), "the host's product");

  const Target xeon = Target::cpu("sapphirerapids");
  const Function function = lower(auto_schedule({c}, xeon), {a, b, c}, "test");
  try {
    compile(function, xeon)(twos, twos, sums);
  } catch (const DeviceError& error) {
    std::cerr << error.what() << '\n';
  }
  export_kernel(function, words.at(0), xeon);
  const int64_t shape[] = {64, 64};
  const CArray arrays[] = {
      {twos.data(), 1, 2, shape}, {twos.data(), 1, 2, shape}, {sums.data(), 3, 2, shape}};
  CCall call;
  require(kernel_in(dlopen(words.at(0).c_str(), RTLD_NOW))(arrays, 3, &call) != 0,
          "the export's refusal");
  std::cerr << call.message;
}

// The JIT frees unused names from time to time. If it freed that of a live kernel, one of these
// blocks would take its place, and be written when the kernel dies.
void free_kernels(const Words& /*words*/) {
  const Tensor x = placeholder({4}, f32, "x"), y = ops::relu(x);
  const auto named = [&](const std::string& name) {
    return compile(lower(Schedule(y), {x, y}, name));
  };
  std::vector<Kernel> kept{named("first"), named("second"), named("third")};
  std::vector<std::vector<char>> blocks;
  for (int round = 0; round < 10; ++round) {
    named("dropped");
    for (size_t count = 0; count < 4096; ++count) blocks.emplace_back(16 + count % 16 * 8, 'x');
  }
  kept.clear();
  for (const std::vector<char>& block : blocks) {
    require(std::ranges::count(block, 'x') == std::ssize(block), "memory that is not Tenter's");
  }
}

}  // namespace

// These two take the C library's place, for every library in the process.
extern "C" FILE* fopen(const char* path, const char* mode) {
  const auto real = reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen"));
  if (stand_in_proc == nullptr || !std::string_view(path).starts_with("/proc/self/")) {
    return real(path, mode);
  }
  return real((stand_in_proc / std::filesystem::path(path).filename()).c_str(), mode);
}

extern "C" int pthread_join(pthread_t thread, void** result) {
  ++threads_joined;
  return reinterpret_cast<decltype(&pthread_join)>(dlsym(RTLD_NEXT, "pthread_join"))(thread,
                                                                                     result);
}

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Words&)> scenarios{
      {"late", late},
      {"exit_among_threads", exit_among_threads},
      {"bad_cache", bad_cache},
      {"buffered_output", buffered_output},
      {"change_folder", change_folder},
      {"free_kernels", free_kernels},
      {"small_signal_stack", small_signal_stack},
      {"count_threads", count_threads}};
  require(argc > 1, "a scenario's name");
  alarm(300);
  scenarios.at(argv[1])({argv + 2, argv + argc});
}
