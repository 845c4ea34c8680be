// Holds compiled schedules against both oracles, and shrinks the cases that disagree.
#pragma once

#include <string>

#include "fuzz/program.h"
#include "tenter/kernel.h"
#include "tenter/schedule.h"

namespace tenter::fuzz {

/// How one schedule fared.
struct Verdict {
  enum class Kind : uint8_t { Right, Refused, Wrong };
  Kind kind = Kind::Right;
  std::string reason = {};
};

/// Checks that the lowered IR and the finished IR, on the interpreter, and the compiled kernel, on
/// fenced arrays, all give exactly what `evaluate` does. Each pass's output is verified. Where the
/// target only approximates a function, the kernel must give what the plain schedule's does.
Verdict check(const Program& program, const Schedule& schedule, const Target& target,
              bool with_kernel = true);

/// What to fuzz.
struct Mode {
  bool gpu = false;         ///< on the emulator, or on the device if ON_GPU is set
  bool automatic = false;   ///< `auto_schedule`, for which a refusal is wrong too
  bool rounds = false;      ///< as in ProgramOptions
  bool scans = false;       ///< likewise
  bool hopper = false;      ///< with `gpu`: with steps for Hopper, and mostly on products
  bool quick = false;       ///< only the kernel is checked: not the passes, and not with NVRTC
  bool prefixes = false;    ///< as in ProgramOptions; a random schedule then carries them
  bool with_kernel = true;  ///< else only loop IR is checked
  bool state = false;       ///< as in ProgramOptions
  bool narrow = false;      ///< products of narrow types, on the matrix instructions of many CPUs
};

/// A program and a schedule, as genes.
struct Case {
  /// The case of a seed.
  Case(uint64_t seed, Mode mode);

  /// Builds it and checks it.
  Verdict run() const;
  /// The smallest case that is found, within `seconds`, to be wrong at the same step.
  Case shrunk(double seconds) const;
  /// The C++ that defines and schedules it.
  std::string to_cpp() const;
  /// The program that it describes.
  Program program() const;
  /// Its schedule, for the `program` that it describes.
  Schedule schedule(const Program& program) const;

  Mode mode;
  Target target;
  bool is_product;  ///< a product on the matrix units, as one random GPU case in 16 is
  std::vector<Genes> stages, moves, launches, cuts;
};

/// The case of a seed, and for one seed in three, the same genes as a program whose floats round.
std::vector<Case> cases_of(uint64_t seed, Mode mode);

/// The count of each verdict.
struct Tally {
  int64_t right = 0, refused = 0, wrong = 0;

  /// Counts one more.
  void add(const Verdict& verdict);
  /// A line with the counts and the share of schedules that were accepted.
  std::string summary() const;
};

}  // namespace tenter::fuzz
