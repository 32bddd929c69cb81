// Builds error messages, off the hot path.
#pragma once

#include <selfgate/selfgate.hpp>

#include <span>
#include <sstream>

namespace selfgate {

// Prints as [2, 3].
struct Listed {
  std::span<const int64_t> numbers;

  friend std::ostream& operator<<(std::ostream& out, const Listed& list) {
    out << '[';
    for (const int64_t& n : list.numbers) out << (&n == list.numbers.data() ? "" : ", ") << n;
    return out << ']';
  }
};

template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] __attribute__((cold, noinline)) void Fail(selfgate_status status, Parts... parts) {
  throw Error(status, Concat(parts...));
}

}  // namespace selfgate
