// Messages between the tuner and its worker process.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "tenter/array.h"

namespace tenter::tuning {

/// The clock of every deadline.
using Clock = std::chrono::steady_clock;

/// The descriptor at which a worker finds its end of the socket.
constexpr int kWorkerSocket = 3;

/// One end of a socket, which it owns.
class Channel {
 public:
  /// Thrown when the other end is gone, or a deadline has passed.
  struct Broken {
    bool timed_out;
  };

  /// Takes over `socket`.
  explicit Channel(int socket) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Sends text.
  void send(std::string_view text) const;
  /// Sends the elements of a dense array on the CPU.
  void send(const Array& array) const;
  /// Waits for text.
  std::string receive(Clock::time_point deadline = Clock::time_point::max()) const;
  /// Waits for the elements of an array.
  Array receive(const std::vector<int64_t>& shape, DType dtype,
                Clock::time_point deadline = Clock::time_point::max()) const;

 private:
  void write(const void* data, size_t bytes) const;
  void read(void* data, size_t bytes, Clock::time_point deadline) const;

  int socket_;
};

}  // namespace tenter::tuning
