// Tiny kernels that show where one instruction takes its elements from. They use the code
// generator's own text for it, and assume nothing about its layouts: each input holds its own
// place. So where a GPU's answer differs from the emulator's, the difference says what the layout
// really is.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace benchmark {

/// What one run shows: numbers, in rows that each have a label.
struct Finding {
  std::string title;
  std::vector<std::vector<int>> rows = {};
  std::function<std::string(size_t row)> label = [](size_t row) { return std::to_string(row); };
  std::function<std::string(int)> name = [](int number) { return std::to_string(number); };
};

/// Runs the kernel of one probe.
class Runner;

/// One instruction, or one family of its layouts.
struct Probe {
  std::string name;
  std::string architecture;  ///< the first that has it, as NVRTC names it
  std::string source;        ///< with a kernel called `probe`
  std::function<std::vector<Finding>(const Runner&)> look;
};

/// All of them.
std::vector<Probe> probes();
/// Whether the current GPU has the probe's instruction.
bool suits_gpu(const Probe& probe);
/// What a probe finds on the current GPU, or on the emulator.
std::vector<Finding> run_probe(const Probe& probe, bool on_gpu);
/// A title, and a line for each row.
std::string to_string(const Finding& finding);

/// A product of mma.sync is `a * kProbeSlots + b`, where each is `lane * elements + element`.
constexpr int kProbeSlots = 1024;
/// The shape of the array that the copy engine reads, in 16-bit elements, and the box's corner.
constexpr int kProbeRows = 24, kProbeColumns = 128, kProbeFirstRow = 12, kProbeFirstColumn = 8;

}  // namespace benchmark
