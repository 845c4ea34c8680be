// Random decisions, read from a list of numbers so that a failing case can be shrunk.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace tenter::fuzz {

/// The numbers behind one stage or one move. Any list is valid, and zeros give the simplest result.
using Genes = std::vector<uint16_t>;

/// `count` lists of `length` random numbers.
inline std::vector<Genes> random_genes(std::mt19937_64& engine, size_t count, size_t length) {
  std::vector<Genes> lists(count, Genes(length));
  for (Genes& genes : lists) {
    for (uint16_t& gene : genes) gene = static_cast<uint16_t>(engine());
  }
  return lists;
}

/// Reads genes in order, and zeros after their end. Take one choice in each C++ expression: the
/// order in which arguments are evaluated differs between compilers.
class Choices {
 public:
  explicit Choices(Genes genes = {}) : genes_(std::move(genes)) {}

  /// A number in [0, count).
  int64_t below(size_t count) {
    return static_cast<int64_t>((next_ < genes_.size() ? genes_[next_++] : 0) % count);
  }
  /// True about once in `count` times.
  bool one_in(int64_t count) { return below(count) == count - 1; }
  /// One of the options.
  template <class T>
  T pick(const std::vector<T>& options) {
    return options[below(options.size())];
  }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  /// The options in some order.
  template <class T>
  std::vector<T> shuffled(std::vector<T> options) {
    for (size_t at = 0; at + 1 < options.size(); ++at) {
      std::swap(options[at], options[at + below(options.size() - at)]);
    }
    return options;
  }

 private:
  Genes genes_;
  size_t next_ = 0;
};

}  // namespace tenter::fuzz
