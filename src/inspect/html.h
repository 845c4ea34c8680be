// Pieces of the report's markup. Each takes plain text, which stays text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schedule/state.h"

namespace tenter::inspect {

/// `text` as the content of an element.
std::string escape(std::string_view text);

/// A table, headings first.
std::string table(const std::vector<std::vector<std::string>>& rows);

/// The lines of two texts, merged and marked.
struct Difference {
  std::string markup;
  int added = 0, removed = 0;
};
/// What changed from `before` to `after`, indentation aside.
Difference difference(const std::string& before, const std::string& after);

/// The stages and inputs as an SVG graph, producers at the top.
std::string draw_dataflow(const scheduling::State& schedule);

}  // namespace tenter::inspect
