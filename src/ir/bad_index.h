// What a failed check of an index says: the value, where it came from, and the valid range.
#pragma once

#include <span>
#include <string>

#include "ir/node.h"

namespace tenter::ir {

/// A message whose numbers are known only when it is reported.
struct Message {
  std::string format;  ///< as for printf, with a 64-bit integer conversion for each value
  Tuple values = {};   ///< i64, and at most kMaxReportedValues
};

/// That `access`, a Read or a Load in `subject`, is out of range in one of `dimensions`.
Message bad_index_message(const std::string& subject, const Expr& access,
                          const std::vector<size_t>& dimensions);

/// That the box of the update `name` leaves `base` along `dimension`.
Message bad_box_message(const std::string& name, const std::string& base, size_t dimension,
                        const Expr& start, const Expr& length, const Expr& room);

/// Where `index` comes from: " (from ids[3])", or if it reads nothing, " (at i = 3)".
Message origin_of(const Expr& index);

/// The text of a message, given the numbers that its values had.
std::string fill_in(const std::string& format, std::span<const int64_t> numbers);

/// The shape and the name of what a Read or a Load names.
const Shape& accessed_shape(const Expr& access);
const std::string& accessed_name(const Expr& access);
/// Whether `e` is one of those.
bool is_access(const Expr& e);

}  // namespace tenter::ir
