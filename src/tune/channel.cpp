// Sends text as its length and its bytes, and an array as its bytes alone.
#include "tune/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/array_node.h"

namespace tenter::tuning {

Channel::~Channel() { close(socket_); }

void Channel::send(std::string_view text) const {
  const size_t length = text.size();
  write(&length, sizeof length);
  write(text.data(), length);
}

void Channel::send(const Array& array) const { write(array.data(), array->bytes()); }

std::string Channel::receive(Clock::time_point deadline) const {
  size_t length = 0;
  read(&length, sizeof length, deadline);
  std::string text(length, '\0');
  read(text.data(), length, deadline);
  return text;
}

Array Channel::receive(const std::vector<int64_t>& shape, DType dtype,
                       Clock::time_point deadline) const {
  Array array(shape, dtype);
  read(array.data(), array->bytes(), deadline);
  return array;
}

void Channel::write(const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::send(socket_, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) throw Broken{false};
    done += std::max<ssize_t>(count, 0);
  }
}

void Channel::read(void* data, size_t bytes, Clock::time_point deadline) const {
  for (size_t done = 0; done < bytes;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd waiting = {socket_, POLLIN, 0};
    if (poll(&waiting, 1, static_cast<int>(std::clamp<int64_t>(left.count(), 0, 60'000))) <= 0) {
      if (Clock::now() >= deadline) throw Broken{true};
      continue;
    }
    const ssize_t count = recv(socket_, static_cast<char*>(data) + done, bytes - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) throw Broken{false};
    done += std::max<ssize_t>(count, 0);
  }
}

}  // namespace tenter::tuning
