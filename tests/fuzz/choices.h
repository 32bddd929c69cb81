// Turns a fuzzer's bytes into choices.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <span>

namespace selfgate::fuzz {

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  // 0 once the bytes run out.
  int Below(int count) {
    if (bytes_.empty()) return 0;
    const int byte = bytes_[0];
    bytes_ = bytes_.subspan(1);
    return byte % count;
  }

  bool Rarely() { return Below(64) == 63; }

  template <class T>
  T Among(std::initializer_list<T> options) {
    return options.begin()[Below(static_cast<int>(options.size()))];
  }

 private:
  std::span<const uint8_t> bytes_;
};

inline void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", what);
  std::abort();
}

}  // namespace selfgate::fuzz
