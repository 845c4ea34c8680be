// The buffers of a running function: every load and store is checked here.
#include "interpret/checked_memory.h"

#include <fmt/format.h>

#include "interpret/interpreter.h"
#include "ir/limits.h"
#include "support/errors.h"

namespace tenter::interpret {
namespace {

constexpr std::byte kJunk{0x7b};  // large in every type, so that as an index it is out of range

std::string element_name(const View& view, int64_t position) {
  return fmt::format("element {} of {}", position, view.buffer->name);
}

}  // namespace

View& CheckedMemory::view_of(const ir::Buffer& buffer) {
  if (const auto found = view_by_buffer_.find(buffer); found != view_by_buffer_.end()) {
    return *found->second;
  }
  std::vector<Term*> shape = compile(buffer->shape);
  views_.push_back({buffer, static_cast<uint32_t>(views_.size() + 1), type_of(buffer->dtype),
                    buffer->dtype.bytes(), std::move(shape)});
  if (buffer->swizzle_bytes != 0) views_.back().swizzle = ir::swizzle_of(buffer);
  return *(view_by_buffer_[buffer] = &views_.back());
}

int64_t CheckedMemory::measure(View& view) {
  view.shape.resize(view.shape_terms.size());
  view.elements = 1;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    view.shape[d] = std::max<int64_t>(get(view.shape_terms[d]).scalar.bits, 0);
    if (__builtin_mul_overflow(view.elements, view.shape[d], &view.elements) ||
        view.elements > ir::kMaxElements) {
      refuse<ArgumentError>("{} has too many elements at these sizes", view.buffer->name);
    }
  }
  return view.elements * view.element_bytes;
}

void CheckedMemory::renew(Memory& memory, int64_t bytes, int64_t threads) {
  const int64_t cells = (bytes + memory.cell_bytes - 1) / memory.cell_bytes;
  memory.thread_bytes = threads > 1 ? cells * memory.cell_bytes : 0;
  memory.owned.assign(cells * memory.cell_bytes * threads, kJunk);
  memory.data = memory.owned.data();
  memory.shadow.reset(++memories_, cells * threads, 0);
}

void CheckedMemory::attach(View& view, Memory& memory, void* data, bool is_output,
                           bool is_written) {
  const int64_t bytes = measure(view);
  view.memory = &memory;
  memory.data = static_cast<std::byte*>(data);
  memory.cell_bytes = view.element_bytes;
  memory.is_parameter = true;
  memory.is_writable = is_output;
  for (const Value& stride : get(compile(view.buffer->strides))) {
    const int64_t reach = (view.shape[view.strides.size()] - 1) * stride.scalar.bits;
    view.offset -= std::min<int64_t>(reach, 0) * view.element_bytes;
    view.strides.push_back(stride.scalar.bits);
  }
  if (!is_output) return;
  memory.owned.assign(memory.data, memory.data + bytes);
  memory.shadow.reset(++memories_, view.elements, is_written ? view.number : 0);
}

int64_t CheckedMemory::position(const View& view, std::span<Term* const> indices,
                                uint32_t& poison) {
  if (view.memory == nullptr) fault(view.buffer->name + " is used outside its allocation");
  const size_t rank = indices.size();
  const int64_t* extents = rank == 1 ? &view.elements : view.shape.data();
  int64_t flat = 0;
  for (size_t d = 0; d < rank; ++d) {
    const Value index = get(indices[d]);
    if (index.poison != 0) poison = index.poison;
    if (index.scalar.bits < 0 || index.scalar.bits >= extents[d]) {
      require_sound(index.poison, "an index of " + view.buffer->name);
      fault(fmt::format("index {} of {} is out of range: {} is {}, and the extent is {}", d,
                        view.buffer->name, to_string(indices[d]->source), index.scalar.bits,
                        extents[d]));
    }
    flat = view.strides.empty() ? flat * extents[d] + index.scalar.bits
                                : flat + index.scalar.bits * view.strides[d];
  }
  if (view.elements == 0) fault(view.buffer->name + " is empty, so any access is out of range");
  if (!view.swizzle || rank == 1) return flat;
  return view.swizzle->offset(flat / view.shape.back(), flat % view.shape.back());
}

Value CheckedMemory::access(const Term& term) {
  const View& view = *static_cast<const View*>(term.array);
  std::span<Term* const> indices = term.args;
  uint32_t poison = 0;
  if (term.op == ir::Op::MaskedLoad) {
    const Value mask = get(indices.back());
    if (mask.scalar.bits == 0) return {{0}, mask.poison};
    poison = mask.poison;
    indices = indices.first(indices.size() - 1);
  }
  Value value = load(view, position(view, indices, poison));
  if (poison != 0) value.poison = poison;
  return value;
}

Value CheckedMemory::load(const View& view, int64_t position) {
  Memory& memory = *view.memory;
  const int64_t byte =
      view.offset + position * view.element_bytes + clock.now.thread * memory.thread_bytes;
  Value value{read_element(view.type, memory.data + byte)};
  if (!memory.is_writable) return value;
  const int64_t first = byte / memory.cell_bytes;
  value.poison = memory.shadow[first].poison;
  for (int64_t cell = first; cell < first + view.element_bytes / memory.cell_bytes; ++cell) {
    const Shadow::Flaw flaw =
        memory.shadow.read(cell, view.number, &view == atomic_target, clock, known_);
    if (flaw != Shadow::kSound) value.poison = view.number * Shadow::kFlaws + flaw;
  }
  return value;
}

std::vector<Value> CheckedMemory::load_matrix(const View& view, int64_t position, int64_t rows,
                                              int64_t columns, bool is_transposed) {
  const target::Swizzle& layout = view.swizzle.value();
  const int64_t top = position % layout.panel() / layout.span();
  const int64_t left = position / layout.panel() * layout.span() + position % layout.span();
  if (top % target::kSwizzleRows != 0 || top + (is_transposed ? columns : rows) > layout.rows ||
      left + (is_transposed ? rows : columns) > view.shape.back()) {
    fault("a warpgroup's matrix is misplaced in " + view.buffer->name);
  }
  std::vector<Value> matrix;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const int64_t down = is_transposed ? j : i, along = is_transposed ? i : j;
      matrix.push_back(load(view, layout.offset(top + down, left + along)));
    }
  }
  return matrix;
}

void CheckedMemory::store(const View& view, int64_t position, Value value) {
  Memory& memory = *view.memory;
  if (!memory.is_writable) fault("a store to the input " + view.buffer->name);
  if (memory.is_parameter && value.poison != 0) {
    require_sound(value.poison, element_name(view, position));
  }
  const int64_t byte =
      view.offset + position * view.element_bytes + clock.now.thread * memory.thread_bytes;
  const int64_t first = byte / memory.cell_bytes;
  for (int64_t cell = first; cell < first + view.element_bytes / memory.cell_bytes; ++cell) {
    if (memory.shadow.write(cell, view.number, &view == atomic_target, clock, found_)) continue;
    const bool by_thread = clock.in_other_thread(memory.shadow[cell].written);
    fault(fmt::format("a race: {} is written by two {}", element_name(view, position),
                      by_thread ? "threads with no barrier between them"
                                : "iterations or blocks that run at once"));
  }
  memory.shadow[first].poison = value.poison;
  write_element(view.type, memory.data + byte, value.scalar);
}

void CheckedMemory::fail(const std::string& message, uint32_t poison) {
  require_sound(poison, "a check");
  if (!failure) failure = message;
}

void CheckedMemory::require_sound(uint32_t poison, std::string_view use) const {
  if (poison == 0) return;
  constexpr std::string_view kWhy[Shadow::kFlaws] = {
      "", "it was unwritten", "another buffer of its arena had overwritten it",
      "there was a race with a write to it by another thread, block or iteration"};
  fault(fmt::format("{} depends on an element of {} that was read while {}", use,
                    views_[poison / Shadow::kFlaws - 1].buffer->name,
                    kWhy[poison % Shadow::kFlaws]));
}

void CheckedMemory::fault(const std::string& what) const {
  throw Fault(stage == nullptr ? what : fmt::format("in {}: {}", *stage, what));
}

}  // namespace tenter::interpret
