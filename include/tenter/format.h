// Lets the fmt library print expressions, types and functions.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>

#include "tenter/expr.h"
#include "tenter/loop_ir.h"

/// Prints an Expr, a Var or an Axis as `to_string` does.
template <std::derived_from<tenter::Expr> T>
struct fmt::formatter<T> : fmt::formatter<std::string> {
  format_context::iterator format(const tenter::Expr& expr, format_context& context) const {
    return formatter<std::string>::format(tenter::to_string(expr), context);
  }
};

/// Prints a type's name.
template <>
struct fmt::formatter<tenter::DType> : fmt::formatter<std::string> {
  format_context::iterator format(const tenter::DType& dtype, format_context& context) const {
    return formatter<std::string>::format(std::string(dtype.name()), context);
  }
};

/// Prints a function's IR.
template <>
struct fmt::formatter<tenter::Function> : fmt::formatter<std::string> {
  format_context::iterator format(const tenter::Function& function, format_context& context) const {
    return formatter<std::string>::format(tenter::to_string(function), context);
  }
};
