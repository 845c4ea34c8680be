// Printing loop IR: statements and functions.
#include <fmt/ranges.h>

#include <array>
#include <ostream>

#include "ir/expr_printer.h"
#include "ir/print.h"
#include "ir/stmt_walk.h"
#include "support/deep_stack.h"

namespace tenter {
namespace ir {
namespace {

std::string loop_prefix(const For& loop) {
  switch (loop.kind) {
    case LoopKind::Serial: return "";
    case LoopKind::Parallel: return "parallel ";
    case LoopKind::Vector: return "vectorize ";
    case LoopKind::Unrolled: return "unroll ";
    case LoopKind::UnrollHint: return "unroll(Hint) ";
    case LoopKind::Matrix: return "tensorize ";
    case LoopKind::Bound: return fmt::format("bind({}) ", name_of(loop.binding));
  }
  return "";
}

std::string attrs_text(const Attrs& attrs) {
  std::vector<std::string> entries;
  for (const auto& [key, value] : attrs) {
    const auto* text = std::get_if<std::string>(&value);
    const auto plain = [](const auto& number) { return fmt::to_string(number); };
    entries.push_back(
        fmt::format("{} = {}", printable(key), text ? quote(*text) : std::visit(plain, value)));
  }
  return fmt::format("{}", fmt::join(entries, ", "));
}

// A key also marks the stores that accumulate, since those may round another way.
enum class Purpose : uint8_t { Reading, Key, KeyWithoutNames };

class StmtPrinter {
 public:
  explicit StmtPrinter(Purpose purpose)
      : is_key_(purpose != Purpose::Reading),
        hides_names_(purpose == Purpose::KeyWithoutNames),
        exprs_(hides_names_) {}

  std::string finish() { return std::move(out_); }

  void print(const FunctionNode& function) {
    for (const Var& size : function.sizes) {
      if (hides_names_) exprs_.declare(size.name());
    }
    std::vector<std::string> parameters;
    for (const Parameter& parameter : function.parameters) {
      const Buffer& buffer = parameter.buffer;
      parameters.push_back(declaration(buffer) + (buffer->is_streamed ? " streamed" : "") +
                           (buffer->strides.empty() ? "" : " strided") +
                           (buffer->is_in_place ? " in place" : ""));
    }
    line(fmt::format("func {}({}) {{", printable(function.name), fmt::join(parameters, ", ")));
    ++depth_;
    for (const auto& [holds, message] : function.requirements) {
      share({holds});
      line(fmt::format("require {}, {}", exprs_.text(holds), quote(message)));
    }
    const auto& [given, computed, setup] = function.constants;
    for (const Constants::Given& one : given) line("constant " + declaration(one.buffer));
    for (const Buffer& buffer : computed) line("keep " + declaration(buffer));
    if (!is_nothing(setup)) braced("once", setup);
    print(function.body);
    out_ += '}';
  }

  void print(const Stmt& stmt) {
    share(expressions(stmt));
    const size_t outside = exprs_.mark();
    std::visit([this](const auto& node) { print_node(node); }, stmt->node);
    exprs_.leave(outside);
  }

 private:
  void line(std::string_view text) { out_.append(2 * depth_, ' ').append(text) += '\n'; }

  void share(const Tuple& roots) {
    for (const std::string& let : exprs_.share(roots)) line(let);
  }

  void indented(const Stmt& body) {
    ++depth_;
    print(body);
    --depth_;
  }

  void braced(const std::string& header, const Stmt& body) {
    line(header + " {");
    indented(body);
    line("}");
  }

  std::string declaration(const Buffer& buffer) {
    const std::string name = exprs_.declare(buffer.name());
    return fmt::format("{}: {}[{}]", name, buffer.dtype(), exprs_.list(buffer.shape()));
  }

  void print_node(const Store& store) {
    std::vector<std::string> targets, values;
    for (const auto& [buffer, indices, value] : store.writes) {
      targets.push_back(exprs_.element(buffer.name(), indices));
      values.push_back(exprs_.text(value, true));
    }
    if (is_key_ && store.accumulates) line("// accumulates");
    const char* prefix = store.atomic ? "atomic " : store.async ? "async " : "";
    line(fmt::format("{}{} = {}", prefix, fmt::join(targets, ", "), fmt::join(values, ", ")));
  }

  void print_node(const For& loop) {
    const std::string extent = exprs_.text(loop.extent);
    const std::string variable = exprs_.declare(loop.variable.name());
    braced(fmt::format("{}for {} in 0..{}", loop_prefix(loop), variable, extent), loop.body);
  }

  void print_node(const If& branch) {
    line(fmt::format("if {} {{", exprs_.text(branch.condition)));
    indented(branch.then);
    if (!is_nothing(branch.otherwise)) {
      line("} else {");
      indented(branch.otherwise);
    }
    line("}");
  }

  void print_node(const Block& block) {
    for (const Stmt& stmt : block.statements) print(stmt);
  }

  void print_node(const Allocate& allocate) {
    const auto& arena = allocate.arena;
    if (arena) line(fmt::format("arena of {} bytes", exprs_.text(arena->bytes)));
    for (size_t at = 0; at < allocate.buffers.size(); ++at) {
      const Buffer& buffer = allocate.buffers[at];
      std::string text = fmt::format("allocate {}", declaration(buffer));
      if (buffer->scope != Scope::Global) text.append(" in ").append(name_of(buffer->scope));
      if (buffer->swizzle_bytes != 0) text += fmt::format(" swizzled by {}", buffer->swizzle_bytes);
      if (arena) text.append(" at ").append(exprs_.text(arena->offsets[at]));
      line(text);
    }
    print(allocate.body);
  }

  void print_node(const Produce& produce) {
    const auto note = [&](const std::string& text) {
      line(fmt::format("// {}: {}", hides_names_ ? "" : printable(produce.stage), text));
    };
    if (!produce.attrs.empty() && !hides_names_) note(attrs_text(produce.attrs));
    if (produce.depth > 1)
      note(fmt::format("{}pipeline of {}", produce.is_bulk ? "bulk " : "", produce.depth));
    if (produce.on_warpgroup) note("on a warpgroup");
    if (produce.persistence) note(to_string(*produce.persistence));
    print(produce.body);
  }

  void print_node(const Check& check) {
    std::string text = fmt::format("check {}, {}", exprs_.text(check.holds), quote(check.message));
    for (const Expr& value : check.values) text += ", " + exprs_.text(value);
    line(text);
  }

  void print_node(const Prefetch& prefetch) {
    line(fmt::format("prefetch {}", exprs_.element(prefetch.buffer.name(), prefetch.indices)));
  }

  void print_node(const AllReduce& collective) {
    share(collective.combiner.result);
    std::vector<std::string> buffers;
    for (const Buffer& buffer : collective.buffers)
      buffers.push_back(exprs_.declare(buffer.name()));
    std::vector<std::string_view> across;
    for (Gpu index : collective.across) across.push_back(name_of(index));
    line(fmt::format("all_reduce {} by {} across {}", fmt::join(buffers, ", "),
                     exprs_.text(collective.combiner), fmt::join(across, ", ")));
  }

  void print_node(const Barrier& barrier) {
    const auto& left = barrier.batches_left;
    line(left ? fmt::format("barrier leaving {} batches", *left) : "barrier");
  }

  void print_node(const WarpOp& op) {
    const std::string_view load = op.kind == WarpOp::Kind::Load ? "load" : "load_transposed";
    const std::string operands = exprs_.list(op.operands);
    if (op.columns == 0)
      return line(fmt::format("warp {} {}", op.unit ? op.unit->name : load, operands));
    line(fmt::format("warpgroup {} {} over {} columns{}{}", op.unit->name, operands, op.columns,
                     op.is_transposed[0] ? ", left transposed" : "",
                     op.is_transposed[1] ? ", right transposed" : ""));
  }

  void print_node(const MatrixOp& op) {
    const auto list = [&](const std::vector<MatrixOp::Operand>& operands) {
      std::vector<std::string> texts;
      for (const auto& [first, pitch] : operands) {
        texts.push_back(exprs_.text(first));
        if (op.unit->cpu.has_tiles()) texts.back() += " by " + exprs_.text(pitch);
      }
      return fmt::format("({})", fmt::join(texts, ", "));
    };
    const std::string results = fmt::format("{} {}", op.unit->name, list(op.results));
    if (op.kind == MatrixOp::Kind::Clear) return line(results + " = 0");
    const std::string left = list(op.left);
    if (op.kind == MatrixOp::Kind::Copy) return line(fmt::format("{} = {}", results, left));
    line(fmt::format("{} += {} * {}", results, left, list(op.right)));
  }

  void print_node(const InFlight& flight) {
    braced(fmt::format("in flight {}", exprs_.declare(flight.sums.name())), flight.body);
  }

  void print_node(const Handover& turn) {
    const std::string slot = exprs_.declare(turn.slot.name());
    const std::string thread = exprs_.declare(turn.thread.name());
    line(fmt::format("loader {} fills {} of {} {{", thread, slot, turn.depth()));
    indented(turn.fill);
    line("} then {");
    indented(turn.use);
    line("}");
  }

  void print_node(const BoxCopy& copy) {
    braced(fmt::format("copy box ({}) at {} within ({}) to {} or else", fmt::join(copy.box, ", "),
                       exprs_.element(copy.source.name(), copy.origin), exprs_.list(copy.extents),
                       exprs_.text(copy.slot)),
           copy.body);
  }

  void print_node(const Launch& launch) {
    const std::string grid = exprs_.list(launch.grid);
    const auto declared = [&](const std::vector<Var>& indices) {
      for (const Var& index : indices) exprs_.declare(index.name());
      return exprs_.list(Tuple(indices.begin(), indices.end()));
    };
    const std::string blocks = declared(launch.block_index),
                      threads = declared(launch.thread_index);
    braced(
        fmt::format("launch {} blocks ({}) in ({}) threads ({}) in ({}){}", printable(launch.name),
                    blocks, grid, threads, fmt::join(launch.threads, ", "),
                    launch.persistence ? " on " + to_string(*launch.persistence) : ""),
        launch.body);
  }

  bool is_key_, hides_names_;
  ExprPrinter exprs_;
  std::string out_;
  size_t depth_ = 0;
};

template <class T>
std::string printed(const T& what, Purpose purpose = Purpose::Reading) {
  StmtPrinter printer(purpose);
  support::run_on_deep_stack([&] { printer.print(what); });
  return printer.finish();
}

}  // namespace

std::string to_string(const Stmt& stmt) { return printed(stmt); }

std::string key_text(const Function& function) {
  return printed(*function.operator->(), Purpose::Key);
}

std::string key_text_without_names(const FunctionNode& function) {
  return printed(function, Purpose::KeyWithoutNames);
}

std::string to_string(const Persistence& persistence) {
  const std::string count = persistence.blocks == 0 ? "" : fmt::format("{} ", persistence.blocks);
  return fmt::format("{}persistent blocks in bands of {}", count, persistence.band);
}

std::string_view name_of(Gpu index) {
  constexpr std::array kNames{"BlockX",  "BlockY",  "BlockZ", "ThreadX",
                              "ThreadY", "ThreadZ", "Virtual"};
  return kNames.at(static_cast<size_t>(index));
}

std::string_view name_of(Scope scope) {
  constexpr std::array kNames{"Global", "Shared", "Local"};
  return kNames.at(static_cast<size_t>(scope));
}

}  // namespace ir

std::string to_string(const Function& function) {
  return ir::printed(*function.operator->()) + '\n';
}

std::ostream& operator<<(std::ostream& out, const Function& function) {
  return out << to_string(function);
}

}  // namespace tenter
