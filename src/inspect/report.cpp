// The HTML report, section by section.
#include "inspect/html.h"
#include "inspect/work.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/files.h"
#include "target/machine.h"
#include "tenter/inspect.h"

namespace tenter {
namespace inspect {
namespace {

constexpr int64_t kAssumedSize = 1024;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1d2733; background: white;
  max-width: 1180px; margin: 0 auto; padding: 8px 24px 48px; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { font-size: 17px; border-bottom: 1px solid #d5dbe3 }
pre { font: 12px/1.4 monospace; background: #f5f7fa; padding: 10px; overflow: auto; max-height: 75vh }
ins, del { display: block; text-decoration: none; width: max-content; min-width: 100% }
ins { background: #d6f2dc } del { background: #fbdfdf }
summary { cursor: pointer; padding: 2px 0 } small { color: #5c6878 }
table { border-collapse: collapse; width: 100%; font-size: 13px }
:is(td, th):first-child { min-width: 9em } :is(td, th) + * { white-space: nowrap } section { overflow-x: auto }
td, th { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #edf0f4 }
.finding { background: #fff4e0; border-left: 4px solid #d9822b; padding: 6px 12px; margin: 8px 0 }
.columns { display: flex; flex-wrap: wrap; gap: 0 32px } .columns > * { flex: 1 1 440px; min-width: 0 }
svg { display: block; margin: auto; max-width: 100% } polygon { fill: #5c6878 }
path { fill: none; stroke: #5c6878; marker-end: url(#arrow) } rect { fill: #e3eefa; stroke: #2a6fb0 }
.argument rect { fill: #eef0f3; stroke: #5c6878 } .inlined rect { fill: white; stroke-dasharray: 4 }
text { font-size: 11px; text-anchor: middle } text:first-of-type { font-weight: bold; font-size: 12px }
</style>
)";

// Three digits and a prefix, such as "2.15 G".
std::string amount(double count, std::string_view unit = "") {
  size_t thousands = 0;
  for (; count >= 999.5 && thousands < 6; ++thousands) count /= 1000;
  const std::string suffix = std::string(thousands > 0 ? 1 : 0, " kMGTPE"[thousands]) += unit;
  return fmt::format("{:.3g}{}{}", count, suffix.empty() ? "" : " ", suffix);
}

std::string section(std::string_view heading, const std::string& markup) {
  return fmt::format("<section><h2>{}</h2>\n{}</section>\n", heading, markup);
}

std::string side_by_side(const std::string& left, const std::string& right) {
  return "<div class='columns'><div>" + left + "</div><div>" + right + "</div></div>\n";
}

std::string listing(const std::string& text) { return "<pre>" + escape(text) + "</pre>\n"; }

std::string folded(std::string_view heading, std::string_view note, const std::string& markup) {
  return fmt::format("<details><summary>{} <small>{}</small></summary>{}</details>\n", heading,
                     note, markup);
}

Sizes sizes_for(const Function& function, const ReportOptions& options) {
  Sizes sizes;
  for (const Var& size : function->sizes) sizes.emplace(size, ir::constant(i64, kAssumedSize));
  for (const auto& [size, value] : options.sizes) {
    if (!sizes.contains(size)) {
      refuse<ArgumentError>("write_report: {} is not a size of any argument. Leave it out.", size);
    }
    if (value < 0 || value > ir::kMaxExtent) {
      refuse<ArgumentError>("write_report: the size {} is {}, but must be from 0 to {}.", size,
                            value, ir::kMaxExtent);
    }
    sizes.at(size) = ir::constant(i64, value);
  }
  return sizes;
}

std::string summary_of(const Function& function, const Target& target, const Work& work,
                       const Sizes& sizes) {
  double bytes = 0;
  for (size_t at = 0; at < function->parameters.size(); ++at) bytes += work.buffers[at].bytes;
  std::string text = fmt::format("For {}. Operations in a call: {}. Arguments: {}.", target.name(),
                                 amount(work.total(&StageWork::operations)), amount(bytes, "B"));
  for (const Var& size : function->sizes) {
    text += fmt::format(" Counted with {} = {}.", size, sizes.at(size));
  }
  const std::string name = escape(ir::printable(function->name));
  return fmt::format("<title>{0}</title>\n<h1>{0}</h1><p>{1}</p>\n", name, escape(text));
}

std::string findings_list(const std::vector<Finding>& findings) {
  std::string markup;
  for (const auto& [title, detail] : findings) {
    markup += fmt::format("<p class='finding'><b>{}.</b> {}</p>\n", title, escape(detail));
  }
  return findings.empty() ? "<p>No scalar loop, recomputation or spill was found.</p>" : markup;
}

std::string work_table(const Work& work) {
  std::vector<std::vector<std::string>> rows = {
      {"stage", "operations", "loaded", "stored", "times computed"}};
  for (const StageWork& stage : work.stages) {
    const auto traffic = [&](double bytes) { return stage.is_inlined ? "" : amount(bytes, "B"); };
    rows.push_back({ir::printable(stage.name) + (stage.is_inlined ? " (inlined)" : ""),
                    amount(stage.operations), traffic(stage.loaded), traffic(stage.stored),
                    amount(stage.repeats)});
  }
  return table(rows);
}

// Nothing for a schedule that no cost model made.
std::string expected_section(const scheduling::State& state, const Target& target) {
  std::vector<std::vector<std::string>> rows = {
      {"kernel", target->is_gpu() ? "cycles" : "cycles on one thread", "bound by"}};
  for (const auto& [stages, cycles, bound] : state.expected) {
    std::string names;
    for (const size_t stage : stages)
      names += (names.empty() ? "" : ", ") + ir::printable(state.stages[stage].name);
    rows.push_back({names, amount(cycles), std::string(bound)});
  }
  return state.expected.empty() ? "" : section("What the cost model expects", table(rows));
}

std::string buffer_table(const Work& work) {
  std::vector<std::vector<std::string>> rows = {{"buffer", "type", "scope", "size", "where"}};
  for (const auto& [buffer, place, bytes] : work.buffers) {
    rows.push_back({ir::printable(buffer->name), ir::to_string(buffer->dtype, buffer->shape),
                    std::string(ir::name_of(buffer->scope)), amount(bytes, "B"), place});
  }
  return table(rows);
}

std::string pass_list(const Function& function, const Target& target) {
  std::string before = to_string(function);
  std::string markup = folded("lower", "the schedule as loops", listing(before));
  for (const auto& [pass, after] : trace_passes(function, target)) {
    const Difference change = difference(before, after);
    const std::string note =
        after == before ? "no change" : fmt::format("+{} −{} lines", change.added, change.removed);
    markup += folded(pass, note, "<pre>" + change.markup + "</pre>");
    before = after;
  }
  return markup;
}

std::string final_code(const Kernel& kernel, const Target& target) {
  if (target->is_gpu()) return folded("CUDA", "", listing(kernel.source(Code::Cuda)));
  return folded("LLVM IR", "", listing(kernel.source(Code::LlvmIr))) +
         folded("Assembly", "", listing(kernel.source(Code::Assembly)));
}

std::string page(const Schedule& schedule, const Function& function, const ReportOptions& options) {
  const scheduling::State& state = *schedule.operator->();
  const Target& target = options.target;
  const Sizes sizes = sizes_for(function, options);
  const Kernel kernel = compile(function, target);
  const Work work = count_work(state, function, sizes);
  return summary_of(function, target, work, sizes) +
         section("What costs speed", findings_list(find_slowness(work, kernel, target))) +
         expected_section(state, target) +
         side_by_side(section("Dataflow", draw_dataflow(state)),
                      section("Work", work_table(work)) + section("Buffers", buffer_table(work))) +
         section("Definition", listing(describe(state.outputs))) +
         side_by_side(section("Schedule", listing(to_string(schedule))),
                      section("Schedule as C++", listing(schedule.to_cpp()))) +
         section("Passes", pass_list(function, target)) +
         section("Final code", final_code(kernel, target));
}

}  // namespace
}  // namespace inspect

void write_report(const std::filesystem::path& path, const Schedule& schedule,
                  const std::vector<Tensor>& arguments, const ReportOptions& options) {
  const std::string body = support::on_deep_stack(
      [&] { return inspect::page(schedule, lower(schedule, arguments, options.name), options); });
  support::write_atomically(path, {inspect::kHead, body, "</html>\n"});
}

}  // namespace tenter
