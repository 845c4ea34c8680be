// Text as markup: escaped, in a table, or compared line by line.
#include "inspect/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace tenter::inspect {
namespace {

class Lines {
 public:
  explicit Lines(const std::string& text) {
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) {
      places_[unindented(line)].push_back(lines_.size());
      lines_.push_back(line);
    }
  }

  bool at_end() const { return next_ == lines_.size(); }
  const std::string& take() { return lines_[next_++]; }

  // How many lines here come before one like the next of `other`.
  size_t distance_to_next_of(const Lines& other) const {
    if (other.at_end()) return lines_.size();
    const auto places = places_.find(unindented(other.lines_[other.next_]));
    if (places == places_.end()) return SIZE_MAX;
    const auto place = std::ranges::lower_bound(places->second, next_);
    return place == places->second.end() ? SIZE_MAX : *place - next_;
  }

 private:
  static std::string unindented(const std::string& line) {
    return line.substr(std::min(line.find_first_not_of(' '), line.size()));
  }

  std::vector<std::string> lines_;
  std::unordered_map<std::string, std::vector<size_t>> places_;
  size_t next_ = 0;
};

}  // namespace

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::string markup;
  for (const auto& row : rows) {
    const char* tag = markup.empty() ? "th" : "td";
    markup += "<tr>";
    for (const std::string& cell : row) markup += fmt::format("<{0}>{1}</{0}>", tag, escape(cell));
    markup += "</tr>\n";
  }
  return "<table>" + markup + "</table>\n";
}

// Greedy, so that long IR takes no quadratic time: it skips to whichever match is nearer.
Difference difference(const std::string& before, const std::string& after) {
  Lines old_lines(before), new_lines(after);
  Difference result;
  while (!old_lines.at_end() || !new_lines.at_end()) {
    const size_t to_remove = old_lines.distance_to_next_of(new_lines);
    const size_t to_add = new_lines.distance_to_next_of(old_lines);
    if (new_lines.at_end() || (!old_lines.at_end() && to_remove != 0 && to_remove <= to_add)) {
      result.markup += "<del>" + escape(old_lines.take()) + "\n</del>";
      ++result.removed;
    } else if (old_lines.at_end() || to_add != 0) {
      result.markup += "<ins>" + escape(new_lines.take()) + "\n</ins>";
      ++result.added;
    } else {
      old_lines.take();
      result.markup += escape(new_lines.take()) + "\n";
    }
  }
  return result;
}

}  // namespace tenter::inspect
