// Draws a schedule's dataflow in rows: each tensor sits one row above its nearest reader.
#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "inspect/html.h"
#include "ir/print.h"
#include "schedule/scans.h"

namespace tenter::inspect {
namespace {

constexpr int kBoxWidth = 176, kBoxHeight = 54, kColumnStep = 200, kRowStep = 80;
constexpr size_t kMostLetters = 23;

struct Box {
  std::vector<std::string> lines;
  const char* style;
  std::vector<size_t> inputs = {};  // earlier boxes
  int height = 0;                   // rows above the outputs
  int x = 0, y = 0;                 // of the middle of its top
};

Box box_of(const Tensor& tensor, const std::string& name, const std::string& note,
           const char* style) {
  return {{ir::printable(name), ir::to_string(tensor.dtype(), tensor.shape()), note}, style};
}

Box stage_box(const scheduling::State& schedule, const scheduling::StageState& stage) {
  const Tensor& result = stage.results[0];
  if (stage.is_inlined) return box_of(result, stage.name, "inlined", "inlined");
  if (stage.is_output) return box_of(result, stage.name, "output", "argument");
  if (result->kind == ir::Operation::Kind::Previous)
    return box_of(result, stage.name, "kept from step to step", "stored");
  std::string place = "the root";
  if (stage.attachment) {
    const scheduling::StageState& host = schedule.stages[stage.attachment->stage];
    place = ir::printable(host.axes[stage.attachment->axis].axis.name());
  }
  return box_of(result, stage.name, fmt::format("{}, at {}", ir::name_of(stage.scope), place),
                "stored");
}

std::vector<Box> boxes_of(const scheduling::State& schedule) {
  std::vector<Box> boxes;
  std::unordered_map<Tensor, size_t> place_of;
  for (const size_t place : schedule.order) {
    const scheduling::StageState& stage = schedule.stages[place];
    Box box = stage_box(schedule, stage);
    for (const Tensor& input : stage.definition.inputs()) {
      if (place_of.emplace(input, boxes.size()).second) {
        boxes.push_back(box_of(input, input.name(), "input", "argument"));
      }
      box.inputs.push_back(place_of[input]);
    }
    for (const Tensor& result : stage.results) place_of.emplace(result, boxes.size());
    boxes.push_back(std::move(box));
  }
  return boxes;
}

// Centres each row, and returns the picture's width and height.
std::pair<int, int> arrange(std::vector<Box>& boxes) {
  std::map<int, std::vector<Box*>> rows;
  for (Box& box : std::views::reverse(boxes)) {
    for (const size_t input : box.inputs)
      boxes[input].height = std::max(boxes[input].height, box.height + 1);
    rows[box.height].push_back(&box);
  }
  int columns = 0;
  for (const auto& [height, row] : rows) columns = std::max(columns, static_cast<int>(row.size()));
  const int width = (columns + 1) * kColumnStep, top = static_cast<int>(rows.size()) - 1;
  for (const auto& [height, row] : rows) {
    int x = (width + (static_cast<int>(row.size()) - 1) * kColumnStep) / 2;
    for (Box* box : row) {
      box->x = std::exchange(x, x - kColumnStep);
      box->y = (top - height) * kRowStep + 2;
    }
  }
  return {width, top * kRowStep + kBoxHeight + 4};
}

std::string draw_edge(const Box& from, const Box& to, int width) {
  if (from.height == to.height + 1) {
    return fmt::format("<path d='M{} {}L{} {}'/>\n", from.x, from.y + kBoxHeight,
                       to.x + (from.x - to.x) / 4, to.y);
  }
  // Around the rows between, on the nearer side.
  const bool on_left = from.x + to.x < width;
  const int side = on_left ? -kBoxWidth / 2 : kBoxWidth / 2, middle = kBoxHeight / 2;
  const int swing = std::min(45 * (from.height - to.height), 140);
  const int bow =
      side + (on_left ? std::min(from.x, to.x) - swing : std::max(from.x, to.x) + swing);
  return fmt::format("<path d='M{0} {1}C{2} {1} {2} {4} {3} {4}'/>\n", from.x + side,
                     from.y + middle, bow, to.x + side, to.y + middle);
}

std::string shortened(const std::string& text) {
  if (text.size() <= kMostLetters) return text;
  size_t end = kMostLetters - 1;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // not within a UTF-8 character
  return text.substr(0, end) + "…";
}

std::string draw_box(const Box& box) {
  std::string markup = fmt::format(
      "<g class='{}'><title>{}</title><rect x='{}' y='{}' width='{}' height='{}' rx='6'/>",
      box.style, escape(fmt::to_string(fmt::join(box.lines, "\n"))), box.x - kBoxWidth / 2, box.y,
      kBoxWidth, kBoxHeight);
  int y = box.y + 1;
  for (const std::string& line : box.lines) {
    y += 15;
    markup += fmt::format("<text x='{}' y='{}'>{}</text>", box.x, y, escape(shortened(line)));
  }
  return markup + "</g>\n";
}

}  // namespace

std::string draw_dataflow(const scheduling::State& schedule) {
  std::vector<Box> boxes = boxes_of(scheduling::with_steps_attached(schedule));
  const auto [width, height] = arrange(boxes);
  std::string markup = fmt::format(
      "<svg viewBox='0 0 {0} {1}' width='{0}'><marker id='arrow' viewBox='0 0 8 8' refX='8' "
      "refY='4' markerWidth='7' markerHeight='7' orient='auto'>"
      "<polygon points='0 0 8 4 0 8'/></marker>\n",
      width, height);
  for (const Box& box : boxes) {
    for (const size_t input : box.inputs) markup += draw_edge(boxes[input], box, width);
  }
  for (const Box& box : boxes) markup += draw_box(box);
  return markup + "</svg>\n";
}

}  // namespace tenter::inspect
