// Reductions across threads: shuffles within a warp, and shared memory beyond it.
#include <algorithm>

#include "codegen/cuda/kernel_writer.h"
#include "lower/gpu/exchange.h"

namespace tenter::codegen::cuda {

using namespace ir;
using target::kWarp;

namespace {

using IndexTexts = std::array<std::string, 3>;

// The thread's number among those that differ from it only along the chosen dimensions.
template <class Chosen>
std::string rank_along(const std::array<int64_t, 3>& threads, const IndexTexts& indices,
                       Chosen is_chosen) {
  std::string rank;
  int64_t stride = 1;
  for (const Gpu index : {Gpu::ThreadX, Gpu::ThreadY, Gpu::ThreadZ}) {
    const size_t d = target::dimension_of(index);
    if (threads[d] == 1 || !is_chosen(index)) continue;
    rank += stride == 1 ? indices[d] : fmt::format(" + {} * {}", indices[d], stride);
    stride *= threads[d];
  }
  return rank.empty() ? "0" : rank;
}

// The threads that exist in this thread's warp: the block's last warp may be short.
std::string warp_mask(const std::array<int64_t, 3>& threads, const IndexTexts& indices) {
  const int64_t count = target::thread_count(threads), spare = count % kWarp;
  if (spare == 0) return "~0u";
  return fmt::format("{} < {} ? ~0u : {:#x}u",
                     rank_along(threads, indices, [](Gpu) { return true; }), count - spare,
                     (int64_t{1} << spare) - 1);
}

}  // namespace

// A run is the threads of one warp that reduce together, by a butterfly of shuffles. If a group has
// several runs, each writes its result to shared memory, and then reduces all of those.
void KernelWriter::all_reduce(const AllReduce& reduce, ExprPrinter& outer) {
  const auto [run, runs, bytes] = lowering::plan_exchange(reduce, launch_.threads);
  if (run * runs == 1) return;
  const IndexTexts indices{thread_index(0), thread_index(1), thread_index(2)};
  const size_t width = reduce.buffers.size();
  const Var element("element");
  const Expr elements = product(reduce.buffers[0]->shape);
  ExprPrinter print = outer.inside(element, elements);

  Tuple own, others;
  for (const Buffer& buffer : reduce.buffers) {
    own.push_back(load(buffer, {element}));
    others.push_back(make_variable("other", buffer->dtype));
  }
  const auto own_text = [&](size_t i) { return print.element(reduce.buffers[i], {element}); };
  const auto assign = [&](const Tuple& values) {
    Store all;
    for (size_t i = 0; i < width; ++i)
      all.writes.push_back({reduce.buffers[i], {element}, values[i]});
    store(all, print);
  };
  const auto combine_over = [&](const std::string& loop, const auto& other_text) {
    source_.line("#pragma unroll");
    source_.open(loop);
    for (size_t i = 0; i < width; ++i) {
      source_.line("const {} {} = {};", value_type(others[i].dtype()), source_.names.of(others[i]),
                   other_text(i));
    }
    assign(reduce.combiner(own, others));
    source_.close();
  };
  const auto shuffle = [&, run = run] {
    if (run == 1) return;
    combine_over(fmt::format("for (i32 step = 1; step < {}; step *= 2)", run), [&](size_t i) {
      return fmt::format("__shfl_xor_sync({}, +{}, step)", warp_mask(launch_.threads, indices),
                         own_text(i));
    });
  };

  source_.line("#pragma unroll");
  source_.open(fmt::format("for (i32 {0} = 0; {0} < {1}; ++{0})", source_.names.of(element),
                           print(elements)));
  shuffle();
  if (runs > 1) {
    const auto is_across = [&](Gpu index) { return std::ranges::count(reduce.across, index) > 0; };
    const int64_t slots = target::thread_count(launch_.threads) / run;
    const auto slot = [&, runs = runs](size_t i, std::string_view which) {
      return fmt::format("(({}*)&tn_shared[{}])[{} * {} + group]", others[i].dtype().name(),
                         8 * slots * i, which, slots / runs);
    };
    source_.line("const i32 rank = {}, group = {};",
                 rank_along(launch_.threads, indices, is_across),
                 rank_along(launch_.threads, indices, std::not_fn(is_across)));
    source_.open(fmt::format("if (rank % {} == 0)", run));
    for (size_t i = 0; i < width; ++i) {
      source_.line("{} = {};", slot(i, fmt::format("rank / {}", run)), own_text(i));
    }
    source_.close();
    sync_threads();
    assign(reduce.combiner.identity);  // every run now gathers all the results of its group
    combine_over(fmt::format("for (i32 run = rank % {0}; run < {1}; run += {0})", run, runs),
                 [&](size_t i) { return slot(i, "run"); });
    shuffle();
    sync_threads();
  }
  source_.close();
}

}  // namespace tenter::codegen::cuda
