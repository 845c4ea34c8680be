// What the two kinds of search share.
#include "tune/search.h"

#include "schedule/trace.h"
#include "support/errors.h"

namespace tenter::tuning {

std::optional<Tuned> replay_winner(const SearchContext& context) {
  const std::vector<Tensor>& arguments = context.problem.arguments;
  for (const Record& record : context.records.nearest().by_merit()) {
    try {
      Schedule schedule = scheduling::replay(record.trace, arguments);
      lower(schedule, arguments);
      return Tuned{std::move(schedule), *record.seconds, 0, record.knobs};
    } catch (const Error& error) {
      context.notes.push_back(fmt::format("passed over a record of {:.3g} s for the next best: {}",
                                          *record.seconds, error.what()));
    }
  }
  return std::nullopt;
}

double median_of(const Outcome& outcome,
                 const std::function<double(const std::vector<Turn>&)>& value) {
  std::vector<double> values;
  for (const std::vector<Turn>& round : outcome.rounds) values.push_back(value(round));
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace tenter::tuning
