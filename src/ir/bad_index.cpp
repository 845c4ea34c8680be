// Builds the printf formats of failed checks, and fills them in.
#include "ir/bad_index.h"

#include <fmt/printf.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ir/limits.h"
#include "ir/print.h"
#include "ir/walk.h"

namespace tenter::ir {
namespace {

// A user's text, as part of a format.
std::string verbatim(std::string_view text) {
  std::string format;
  for (const char c : text) format.append(c == '%' ? 2 : 1, c);
  return format;
}

// The reads under `index` whose own indices can be worked out anywhere, with no guard.
Tuple source_reads(const Expr& index) {
  Tuple reads;
  visit({index}, [&](const Expr& e) {
    const auto is_pure = [](const Expr& arg) { return arg->is_pure(); };
    if (is_access(e) && std::ranges::all_of(e->args, is_pure)) reads.push_back(e);
    return e->op != Op::Reduce && e->op != Op::Fail;
  });
  return reads;
}

// `origin_of`, with as many places as fit in `room` values.
Message origin_within(const Expr& index, size_t room) {
  Tuple values;
  std::vector<std::string> places;
  for (const Expr& read : source_reads(index)) {
    if (values.size() + read->args.size() > room || places.size() == room) break;
    values.insert(values.end(), read->args.begin(), read->args.end());
    const std::vector<std::string_view> numbers(read->args.size(), "%lld");
    places.push_back(
        fmt::format("{}[{}]", verbatim(accessed_name(read)), fmt::join(numbers, ", ")));
  }
  if (!places.empty()) return {fmt::format(" (from {})", fmt::join(places, " and ")), values};

  for (const Var& variable : free_variables({index})) {
    if (variable->variable().is_size || values.size() == room) continue;
    values.push_back(cast(i64, variable));
    places.push_back(verbatim(variable.name()) + " = %lld");
  }
  return {places.empty() ? "" : fmt::format(" (at {})", fmt::join(places, ", ")), values};
}

}  // namespace

bool is_access(const Expr& e) { return e->op == Op::Read || e->op == Op::Load; }

const Shape& accessed_shape(const Expr& access) {
  return access->op == Op::Read ? access->tensor().shape() : access->buffer().shape();
}

const std::string& accessed_name(const Expr& access) {
  return access->op == Op::Read ? access->tensor().name() : access->buffer().name();
}

Message origin_of(const Expr& index) { return origin_within(index, kMaxReportedValues); }

Message bad_index_message(const std::string& subject, const Expr& access,
                          const std::vector<size_t>& dimensions) {
  const Shape& shape = accessed_shape(access);
  Message message{
      verbatim(fmt::format("{}: an index into {}, which is {}, is out of range", subject,
                           accessed_name(access), to_string(access.dtype(), shape)))};
  // Each index and its extent come first, and places take what room is left.
  const size_t shown = std::min(dimensions.size(), kMaxReportedValues / 2);
  size_t spare = kMaxReportedValues - 2 * shown;
  for (const size_t d : std::span(dimensions).first(shown)) {
    const Expr& index = access->args[d];
    const Message origin = origin_within(index, spare);
    spare -= origin.values.size();
    const bool is_unsigned = index->op == Op::Cast && index->args[0].dtype() == u64;
    message.format += fmt::format("{} index {} is {}{}, and must be at least 0 and below %lld",
                                  d == dimensions[0] ? ':' : ';', d, is_unsigned ? "%llu" : "%lld",
                                  origin.format);
    message.values.push_back(index);
    message.values.insert(message.values.end(), origin.values.begin(), origin.values.end());
    message.values.push_back(shape[d]);
  }
  return message;
}

Message bad_box_message(const std::string& name, const std::string& base, size_t dimension,
                        const Expr& start, const Expr& length, const Expr& room) {
  return {fmt::format("tensor {}: the box leaves {} along dimension {}: it starts at %lld and is "
                      "%lld long, but there is room for %lld",
                      verbatim(name), verbatim(base), dimension),
          {start, length, room}};
}

std::string fill_in(const std::string& format, std::span<const int64_t> numbers) {
  std::array<int64_t, kMaxReportedValues> all{};
  std::ranges::copy(numbers, all.begin());
  return std::apply([&](auto... each) { return fmt::sprintf(format, each...); }, all);
}

}  // namespace tenter::ir
