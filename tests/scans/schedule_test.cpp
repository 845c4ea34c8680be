// Schedules of scans: by hand, refused, and automatic; and the tools around them.
#include "deploy/exported.h"
#include "scans/recurrences.h"

namespace te = tenter;

namespace tenter::testing {
namespace {

bool has_text(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

// The definition that docs/scans.md schedules.
struct ScanManual : Inputs {
  ScanManual() {
    te::Tensor start = te::compute({64}, [](te::Var) { return te::cast(te::f32, 0); }, "start");
    auto step = [&](te::Var t, const std::vector<te::Tensor>& previous) {
      next = te::compute({64}, [&](te::Var i) { return 0.9 * previous[0](i) + X(t, i); }, "next");
      return std::vector{next};
    };
    H = te::scan(100, {start}, step, {.name = "H"})[0];
    first = start;
  }

  void is_listed(Schedule s, const Tensor& output, bool on_cuda = false) const {
    s[first].compute_inline();
    const std::string listing = to_string(lower(s, {X, output}));
    INFO("docs/scans.md lacks:\n" << listing);
    CHECK(has_text(read_file(std::filesystem::path(TENTER_SOURCE_DIR) / "docs/scans.md"), listing));
    expect_right(s, {output}, on_cuda);
  }

  Tensor X = input({100, 64}, "X"), first, next, H;
};

TEST_CASE_METHOD(ScanManual, "scan manual: plain") { is_listed(Schedule(H), H); }

TEST_CASE_METHOD(ScanManual, "scan manual: tiles") {
  te::Schedule s(H);
  auto [t, i] = s[H].axes<2>();
  auto [tile, lane] = s[H].split(i, 16);
  s[H].reorder({tile, t, lane}).parallel(tile).vectorize(lane);
  s[next].compute_inline();
  is_listed(s, H);
}

TEST_CASE_METHOD(ScanManual, "scan manual: the last step") {
  te::Tensor last = te::compute({64}, [&](te::Var i) { return H(99, i); }, "last");
  te::Schedule s(last);
  s[next].compute_inline();
  is_listed(s, last);
}

TEST_CASE_METHOD(ScanManual, "scan manual: a reader in the scan") {
  te::Axis k = te::reduce_axis(64, "k");
  te::Tensor Y = te::compute({100}, [&](te::Var t) { return te::sum(H(t, k), k); }, "Y");
  te::Schedule s(Y);
  s[Y].compute_with(H);
  is_listed(s, Y);
}

TEST_CASE("scan: what would break the order is refused, with the way out") {
  const Lstm lstm(5, 4, 3);
  const Tensor &hidden = lstm.results[0], &cells = lstm.results[1];
  const Tensor shifted =
      compute({4, 4, 3}, [&](Var t, Var b, Var j) { return hidden(t + 1, b, j); }, "shifted");
  Schedule s(shifted);
  Stage lead = s[hidden];
  const std::vector<Axis> axes = lead.axes();
  const Axis &t = axes[0], &b = axes[1], &j = axes[2];
  const Tensor previous = lstm.gates.inputs()[0];
  const auto refused = [&](const std::function<void()>& step,
                           const std::vector<std::string_view>& words) {
    refuses<ScheduleError>(step, words);
  };
  refused([&] { lead.parallel(t); }, {"needs the one before", "Reorder"});
  refused([&] { lead.vectorize(t); }, {"needs the one before"});
  refused([&] { lead.bind(t, Gpu::BlockX); }, {"needs the one before"});
  refused([&] { lead.fuse({t, b}); }, {"a loop of their own"});
  refused([&] { lead.skew(b, j); }, {"Split and reorder"});
  refused([&] { lead.reorder({j, t}); }, {"reads other indices", "Keep j inside"});
  refused([&] { lead.compute_inline(); }, {"a step at a time", "compute_with"});
  refused([&] { s[cells].compute_at(lead, t); }, {"a step at a time"});
  refused([&] { s.cache_write(hidden, Scope::Local); }, {"a step at a time"});
  refused([&] { lead.pad_rows(1); }, {"previous state", "cache_read"});
  refused([&] { s[previous].compute_at(lead, t); }, {"kept from step to step"});
  refused([&] { s[lstm.gates].pipeline(2); }, {"cannot run ahead"});
  refused([&] { s[shifted].compute_with(hidden); }, {"only that step's states"});

  const auto not_lowered = [&](const std::function<void(Schedule&, Stage)>& steps,
                               const std::vector<std::string_view>& words) {
    Schedule other(hidden);
    refused(
        [&] {
          steps(other, other[hidden]);
          lower(other, lstm.arguments({hidden}));
        },
        words);
  };
  not_lowered(
      [&](Schedule&, Stage own) {
        const auto [outer, inner] = own.split(t, 2);
        own.reorder({inner, outer});
      },
      {"order of a scan's steps"});
  not_lowered(
      [&](Schedule&, Stage own) {
        const auto [outer, inner] = own.split(b, 2);
        own.reorder({inner, t, outer});
      },
      {"into boxes", "outer parts"});
  not_lowered(
      [&](Schedule& other, Stage own) { other[lstm.gates].compute_at(own.reorder({b, t}), b); },
      {"another value in each step", "Compute it at t"});
  not_lowered([&](Schedule&, Stage own) { own.bind(b, Gpu::BlockX); },
              {"threads of one block", "outside the steps"});
  not_lowered([&](Schedule&, Stage own) { own.bind(b, Gpu::Virtual); }, {"no virtual threads"});
  not_lowered(
      [&](Schedule& other, Stage own) {
        own.reorder({b, t}).bind(b, Gpu::ThreadX);
        other[lstm.gates].set_scope(Scope::Shared);
      },
      {"steps of its own", "Local"});
}

TEST_CASE("scan: a tile of a batch runs on a thread, or in a block") {
  const Lstm lstm(5, 5, 7);
  const bool on_cuda = GENERATE(false, true);
  Schedule s(lstm.results);
  Stage lead = s[lstm.results[0]], gates = s[lstm.gates];
  const auto [t, b, j] = lead.axes<3>();
  const auto [tile, row] = lead.split(b, 2);
  const auto [outer, inner] = lead.split(t, 2);
  lead.reorder({tile, outer, inner, row, j}).unroll(inner);
  if (on_cuda) {
    lead.bind(tile, Gpu::BlockX).bind(j, Gpu::ThreadX);
    gates.bind(gates.axes()[1], Gpu::ThreadX);
    for (const Tensor& tensor : s.tensors()) {
      if (tensor.name() == "zeros") s[tensor].compute_inline();
    }
  } else {
    lead.parallel(tile).vectorize(j);
    gates.reorder({gates.reduce_axes()[0], gates.axes()[1]}).vectorize(gates.axes()[1]);
  }
  lstm.expect_right(s, lstm.results, on_cuda);
}

TEST_CASE("scan: automatic schedules of a moving average take lanes in every layout") {
  for (const size_t position : {0, 1, 2}) {
    Inputs inputs;
    const Tensor h = decay(inputs.input({3, 37, 41}, "x"), position, position == 1);
    const Schedule s = auto_schedule({h});
    CHECK(has_text(to_string(s), "vectorize"));
    inputs.expect_right(s, {h});
    if (position != 2) continue;
    CHECK(has_text(ir_after("transpose_tiles", lower(s, inputs.arguments({h}))), "H.columns"));
    inputs.expect_right(auto_schedule({h}, cuda_target()), {h}, true);
  }
}

TEST_CASE("scan: an automatic selective scan stores no state") {
  const Selective mamba(2, 11, 37, 5);
  for (const bool on_cuda : {false, true}) {
    const Schedule s = auto_schedule({mamba.y}, on_cuda ? cuda_target() : Target::host());
    CHECK(!has_text(to_string(lower(s, mamba.arguments({mamba.y}))), "states["));
    mamba.expect_right(s, {mamba.y}, on_cuda);
  }
}

TEST_CASE("scan: automatic schedules of an LSTM") {
  const Lstm lstm(4, 3, 19);
  lstm.expect_right(auto_schedule({lstm.results[1]}), {lstm.results[1]});
  lstm.expect_right(auto_schedule(lstm.results, cuda_target()), lstm.results, true);

  // Its weights are packed once, and not in each step.
  const Lstm large(64, 16, 256);
  const std::string tree = to_string(auto_schedule({large.results[0]}, Target::cpu("x86-64-v3")));
  CHECK(tree.find("w.global") < tree.find("step t"));
}

TEST_CASE("scan: a carried prefix ties its indices together") {
  Inputs inputs;
  Tensor running;
  const Tensor h = scan(3, {inputs.input({2, 9}, "start")}, [&](Var, const Tensors& previous) {
    running = compute({2, 9}, [&](Var b, Var i) {
      const Axis k = reduce_axis(i + 1, "k");
      return sum(previous[0](b, k), k);
    });
    return Tensors{running};
  })[0];
  const Tensor totals = compute({3, 2, 9}, [&](Var t, Var b, Var i) {
    const Axis k = reduce_axis(t + 1, "k");
    return sum(h(k, b, i), k);
  });
  Schedule s(totals);
  s.carry(running, s[running].axes()[1]);
  s.carry(totals, s[totals].axes()[0]);
  const std::vector<Axis> axes = s[h].axes();
  refuses<ScheduleError>([&] { s[h].reorder({axes[2], axes[0]}); }, {"inside the steps"});
  refuses<ScheduleError>([&] { s[totals].compute_with(h); }, {"carries its totals"});
  s[h].reorder({axes[1], axes[0]});
  inputs.expect_right(s, {totals});

  const Schedule automatic = auto_schedule({h});
  CHECK(has_text(automatic.to_cpp(), "carry("));
  inputs.expect_right(automatic, {h});
  inputs.expect_right(auto_schedule({h}, cuda_target()), {h}, true);
}

TEST_CASE("scan: auto_schedule_rest leaves a scan that has steps") {
  const Selective mamba(1, 3, 4, 2);
  Schedule s(mamba.y);
  s[mamba.states].unroll(s[mamba.states].axes()[3]);
  auto_schedule_rest(s);
  CHECK(s[mamba.states].loops().size() == 4);
  mamba.expect_right(s, {mamba.y});
}

TEST_CASE("scan: it is described, reported and exported") {
  const Lstm lstm(40, 2, 8);
  const Tensor& cells = lstm.results[1];
  CHECK(has_text(describe({cells}), "scan t in 0..40"));
  const TemporaryFolder folder;
  write_report(folder / "report.html", Schedule(cells), lstm.arguments({cells}));
  const std::string page = read_file(folder / "report.html");
  CHECK(has_text(page, "kept from step to step"));
  CHECK(has_text(page, "step t in 0..40"));
  CHECK(!has_text(page, "Recomputed"));

  std::vector<Array> arrays;
  for (const auto& [tensor, array] : lstm.values) arrays.push_back(array);
  arrays.push_back(junk({40, 2, 8}));
  CHECK(Exported(lower(auto_schedule({cells}), lstm.arguments({cells}), "test"))(arrays) == "0 ");
  expect_close(arrays.back(), evaluate({cells}, lstm.values)[0]);
}

}  // namespace
}  // namespace tenter::testing
