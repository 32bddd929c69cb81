// The formulas round with magic numbers and overflow on purpose. They need IEEE's default mode,
// whatever the caller has set, and every thread has to agree.
#pragma once

#include <cstdint>

namespace selfgate {

class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(Read()) {
    if (Differs()) Write(kDefault);
  }
  ~DefaultFloatMode() {
    if (Differs()) Write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#ifdef __x86_64__
  using Register = uint32_t;
  static constexpr Register kDefault = 0x1F80;
  static constexpr Register kFlags = 0x3F;
  static Register Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Register mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  using Register = uint64_t;
  static constexpr Register kDefault = 0;
  static constexpr Register kFlags = 0;
  static Register Read() {
    Register mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Write(Register mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  bool Differs() const { return (saved_ & ~kFlags) != kDefault; }

  Register saved_;
};

}  // namespace selfgate
