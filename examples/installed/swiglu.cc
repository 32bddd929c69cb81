// SwiGLU on the packed output of a fused gate and up projection.
#include <selfgate/selfgate.hpp>

#include <cstdio>
#include <vector>

int main() try {
  const std::vector<float> packed{1, 2, 10, 20, -1, -2, 30, 40};  // Two rows of [gate | up].
  std::vector<float> y(4);
  const auto [gate, up] = selfgate::halves({packed.data(), {2, 4}});
  selfgate::gated(selfgate::silu, gate, up, {y.data(), {2, 2}});
  std::printf("%.3f %.3f %.3f %.3f\n", y[0], y[1], y[2], y[3]);
} catch (const selfgate::Error& error) {
  std::puts(error.what());
  return 1;
}
