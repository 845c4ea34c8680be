#include "autoschedule/guide.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analysis/estimate.h"
#include "ir/expr_printer.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"
#include "support/digest.h"

namespace tenter::autoschedule {
namespace {

thread_local Guide* innermost_guide = nullptr;

// Records are keyed by this: a change to it, or to how expressions print, makes them miss.
std::string key_of_kernel(const scheduling::State& schedule, const std::vector<size_t>& stages,
                          const analysis::Layouts& layouts) {
  ir::ExprPrinter printer(true);
  std::string text;
  const auto add_tensor = [&](const Tensor& tensor) {
    text += fmt::format("\n{} {} {:d}{:d}", printer.declare(tensor.name()), tensor.dtype().name(),
                        ir::depends_on_constants_alone(tensor), tensor->is_strided);
    for (const Expr& extent : tensor.shape())
      text += fmt::format(" {}", analysis::estimate(extent));
    if (layouts.contains(tensor)) text += fmt::format(" as {}", layouts.at(tensor));
  };
  const auto without_message = [](const Expr& e) {
    return e->op == ir::Op::Fail ? ir::fail(e.dtype(), "") : e;
  };
  for (const size_t stage : stages) {
    const ir::Definition definition =
        scheduling::with_inlined(schedule, schedule.stages[stage].definition);
    std::ranges::for_each(schedule.stages[stage].results, add_tensor);
    std::ranges::for_each(definition.inputs(), add_tensor);
    Tuple all(definition.axes.begin(), definition.axes.end());
    if (const ir::Reduction* reduction = definition.reduction()) {
      for (const ir::Domain& domain : reduction->domain) all.push_back(domain.axis);
      printer.share({});
      text += printer.text(reduction->combiner);
    }
    std::ranges::copy(ir::rewrite(definition.expressions(), without_message),
                      std::back_inserter(all));
    text += fmt::format("\n{} {}\n", definition.kind.index(), fmt::join(printer.share(all), "; "));
    text += printer.list(all);
  }
  return support::digest(text);
}

}  // namespace

Picks SketchedKernel::picks() const {
  Picks got;
  for (const auto& [name, options, chosen] : knobs) {
    if (chosen != 0) got.emplace(name, options[chosen].name);
  }
  return got;
}

Guide::Guide(const std::map<std::string, Picks>& wanted, bool sees_all_options)
    : wanted_(wanted),
      sees_all_options_(sees_all_options),
      outer_(std::exchange(innermost_guide, this)) {}

Guide::~Guide() { innermost_guide = outer_; }

Guide* Guide::present() {
  return innermost_guide != nullptr && innermost_guide->open_ ? innermost_guide : nullptr;
}

bool Guide::wants_all_options() const {
  const Picks* wanted = kernels_[*open_].wanted;
  return sees_all_options_ || (wanted != nullptr && !wanted->empty());
}

size_t Guide::choose(size_t stage, std::string_view knob, std::vector<KnobOption> options) {
  SketchedKernel& kernel = kernels_[*open_];
  const std::string name =
      fmt::format("{}.{}", std::ranges::find(kernel.stages, stage) - kernel.stages.begin(), knob);
  size_t chosen = 0;
  if (kernel.wanted != nullptr && kernel.wanted->contains(name)) {
    const auto found = std::ranges::find(options, kernel.wanted->at(name), &KnobOption::name);
    if (found != options.end()) chosen = static_cast<size_t>(found - options.begin());
  }
  if (std::ranges::count(kernel.knobs, name, &KernelKnob::name) == 0)
    kernel.knobs.push_back({name, std::move(options), chosen});
  return chosen;
}

KernelScope::KernelScope(const scheduling::State& schedule, const std::vector<size_t>& stages,
                         const analysis::Layouts& layouts)
    : schedule_(schedule), stages_before_(schedule.stages.size()) {
  Guide* guide = innermost_guide;
  const scheduling::StageState& root = schedule.stages[stages[0]];
  if (guide == nullptr || (ir::depends_on_constants_alone(root.results[0]) && !root.is_output))
    return;
  auto& owners = guide->kernel_of_stage_;
  const auto [owner, is_new] = owners.try_emplace({&schedule, stages[0]}, guide->kernels_.size());
  guide->open_ = owner->second;
  if (!is_new) return;
  for (const size_t stage : stages) owners.try_emplace({&schedule, stage}, owner->second);
  SketchedKernel& kernel = guide->kernels_.emplace_back(
      SketchedKernel{key_of_kernel(schedule, stages, layouts), stages});
  if (guide->wanted_.contains(kernel.key)) kernel.wanted = &guide->wanted_.at(kernel.key);
}

KernelScope::~KernelScope() {
  Guide* guide = Guide::present();
  if (guide == nullptr) return;
  for (size_t stage = stages_before_; stage < schedule_.stages.size(); ++stage) {
    guide->kernels_[*guide->open_].stages.push_back(stage);
    guide->kernel_of_stage_.try_emplace({&schedule_, stage}, *guide->open_);
  }
  guide->open_.reset();
}

}  // namespace tenter::autoschedule
