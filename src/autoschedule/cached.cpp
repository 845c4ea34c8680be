// Keeps the automatic schedules of large graphs in the disk cache, as their steps.
#include "autoschedule/cached.h"

#include <fmt/core.h>

#include <bit>
#include <mutex>
#include <set>

#include "autoschedule/sketch.h"
#include "driver/cache.h"
#include "ir/serial.h"
#include "ir/walk.h"
#include "schedule/trace.h"

namespace tenter::autoschedule {
namespace {

// A smaller graph is scheduled in a few milliseconds.
constexpr size_t kLeastTensorsToCache = 16;

std::string schedule_key(const std::vector<Tensor>& outputs, const std::vector<Tensor>& tensors,
                         const Machine& machine) {
  std::string key =
      fmt::format("schedule {} {} {}", machine.is_gpu() ? 0 : target::threads_of(machine),
                  machine.multiprocessors, machine.shared_bytes);
  for (const Tensor& tensor : tensors) {
    for (const Var& size : ir::free_variables(tensor.shape()))
      key += fmt::format(" {}", typical_value(size).value_or(-1));
  }
  return key + one_line(ir::write_definition(outputs).at("structure"));
}

// An Expectation holds its bound as a view, so the text must outlive it. There are only a few.
std::string_view interned(const std::string& bound) {
  static std::mutex mutex;
  static std::set<std::string> bounds;
  const std::scoped_lock lock(mutex);
  return *bounds.insert(bound).first;
}

}  // namespace

Schedule cached_sketch(const std::vector<Tensor>& outputs, const Machine& machine) {
  std::optional<Schedule> fresh;
  const auto make = [&]() -> Schedule& {
    Trial defaults;
    return fresh.emplace(sketch(outputs, machine, defaults));
  };
  const auto tensors = driver::has_cache() ? ir::dataflow(outputs) : std::vector<Tensor>();
  if (tensors.size() < kLeastTensorsToCache) return std::move(make());

  const std::string text =
      driver::cached_text(schedule_key(outputs, tensors, machine), machine, [&] {
        Json entry = scheduling::write_trace(make(), outputs);
        for (const auto& [stages, cycles, bound] : (*fresh)->expected)
          entry["expected"].push_back(
              Json::array({stages, std::bit_cast<uint64_t>(cycles), bound}));
        return one_line(entry);
      });
  if (fresh) return std::move(*fresh);
  const Json entry = Json::parse(text);
  Schedule schedule = scheduling::replay(entry, outputs);
  for (const Json& kernel : entry.value("expected", Json::array())) {
    schedule->expected.push_back(
        {kernel[0], std::bit_cast<double>(kernel[1].get<uint64_t>()), interned(kernel[2])});
  }
  return schedule;
}

}  // namespace tenter::autoschedule
