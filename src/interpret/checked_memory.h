// The buffers of a running function: every load and store is checked here.
#pragma once

#include <unordered_map>

#include "interpret/calculator.h"
#include "interpret/shadow.h"
#include "ir/stmt.h"

namespace tenter::interpret {

/// A piece of memory: a parameter, a buffer, or an arena.
struct Memory {
  std::byte* data = nullptr;
  std::vector<std::byte> owned = {};  ///< what `data` points to; for an output, what it first held
  Shadow shadow = {};
  int64_t cell_bytes = 1;    ///< its smallest element
  int64_t thread_bytes = 0;  ///< the distance between the copies of a block's threads, if any
  bool is_parameter = false, is_writable = true;
};

/// A buffer, and where it lies at present.
struct View {
  ir::Buffer buffer;
  uint32_t number;  ///< counted from 1
  Type type;
  int64_t element_bytes;
  std::vector<Term*> shape_terms;
  Memory* memory = nullptr;  ///< null outside its allocation
  int64_t offset = 0;        ///< in bytes
  std::vector<int64_t> shape = {};
  int64_t elements = 0;
  std::optional<target::Swizzle> swizzle = {};
  std::vector<int64_t> strides = {};  ///< of a strided input
};

/// A Calculator whose loads and stores throw a Fault, or give poison, as interpreter.h says.
class CheckedMemory : public Calculator {
 protected:
  /// `known` is null on the first run, and what that run `found` on the second.
  CheckedMemory(const LateWrites* known, LateWrites* found) : known_(known), found_(found) {}

  /// The one View of `buffer`.
  View& view_of(const ir::Buffer& buffer);
  /// Evaluates its shape, and returns its size in bytes.
  int64_t measure(View& view);
  /// Gives `memory` a new, unwritten life, with a copy for each of `threads`.
  void renew(Memory& memory, int64_t bytes, int64_t threads);
  /// Puts a parameter at `data`.
  void attach(View& view, Memory& memory, void* data, bool is_output, bool is_written);

  /// The flat position of an element, which must be in range.
  int64_t position(const View& view, std::span<Term* const> indices, uint32_t& poison);
  /// The element at a position, as the present thread sees it.
  Value load(const View& view, int64_t position);
  void store(const View& view, int64_t position, Value value);
  /// The matrix of a swizzled buffer whose corner is at `position`: row by row, or its transpose.
  std::vector<Value> load_matrix(const View& view, int64_t position, int64_t rows, int64_t columns,
                                 bool is_transposed);

  /// Throws a Fault if `poison` is not 0: it has reached what `use` describes.
  void require_sound(uint32_t poison, std::string_view use) const;
  /// Throws a Fault that names the present stage.
  [[noreturn]] void fault(const std::string& what) const;

  Clock clock;
  const std::string* stage = nullptr;   ///< the innermost Produce or Launch
  const View* atomic_target = nullptr;  ///< while an atomic Store runs
  std::optional<std::string> failure;   ///< the first failed check

  void fail(const std::string& message, uint32_t poison) override;

 private:
  void* locate(const Expr& access) override { return &view_of(access->buffer()); }
  Value access(const Term& term) override;

  const LateWrites* known_;
  LateWrites* found_;
  std::deque<View> views_;
  std::unordered_map<ir::Buffer, View*> view_by_buffer_;
  uint64_t memories_ = 0;
};

}  // namespace tenter::interpret
