// How a tuner sees the knobs of a sketch, and sets them, kernel by kernel.
//
// A knob's options have names that say what they are, not where they rank. A kernel has a key that
// says what it computes, not where it stands. So what was best for a kernel in one graph can be
// asked for in another, even after the prices have changed.
#pragma once

#include <functional>
#include <map>

#include "analysis/access.h"
#include "schedule/state.h"

namespace tenter::autoschedule {

/// One value of a knob.
struct KnobOption {
  std::string name;
  double cycles = 0;                     ///< its price, or 0 if it has none
  std::vector<std::string> traits = {};  ///< what it may have in common with the others
};

/// A knob, as one sketch met it.
struct KernelKnob {
  std::string name;                 ///< such as "0.nest", for the kernel's first stage
  std::vector<KnobOption> options;  ///< the default first
  size_t chosen;
};

/// For each knob that is not at its default, the name of its option.
using Picks = std::map<std::string, std::string>;

/// One kernel of a sketch.
struct SketchedKernel {
  std::string key;             ///< equal for kernels that differ only in names
  std::vector<size_t> stages;  ///< the root first; with those that its steps made
  std::vector<KernelKnob> knobs = {};
  const Picks* wanted = nullptr;

  /// What it really got: a wanted option may not have been on offer.
  Picks picks() const;
};

/// While one lives, it turns the knobs of this thread's sketches.
class Guide {
 public:
  /// Gives each kernel the options `wanted` for its key, which must outlive this. With
  /// `sees_all_options`, every kernel lists all of its options, and not just those with picks.
  explicit Guide(const std::map<std::string, Picks>& wanted, bool sees_all_options = false);
  Guide(const Guide&) = delete;
  ~Guide();

  /// The guide of the kernel that this thread is scheduling; null if there is none.
  static Guide* present();
  /// Whether that kernel should offer more than its best few options.
  bool wants_all_options() const;
  /// The place of the option that a stage of that kernel is to take.
  size_t choose(size_t stage, std::string_view knob, std::vector<KnobOption> options);

  /// The kernels so far, apart from those that no call runs.
  const std::vector<SketchedKernel>& kernels() const { return kernels_; }

 private:
  friend class KernelScope;

  const std::map<std::string, Picks>& wanted_;
  bool sees_all_options_;
  Guide* outer_;
  std::vector<SketchedKernel> kernels_;
  std::optional<size_t> open_;
  std::map<std::pair<const scheduling::State*, size_t>, size_t> kernel_of_stage_;
};

/// A sketch holds one while it schedules a kernel. It does nothing unless there is a guide.
class KernelScope {
 public:
  /// `stages` has the root first. If an earlier kernel listed that root, this continues it.
  KernelScope(const scheduling::State& schedule, const std::vector<size_t>& stages,
              const analysis::Layouts& layouts = {});
  KernelScope(const KernelScope&) = delete;
  ~KernelScope();

 private:
  const scheduling::State& schedule_;
  size_t stages_before_;
};

}  // namespace tenter::autoschedule
