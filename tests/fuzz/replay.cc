// Runs a fuzz target without libFuzzer: on kept inputs, and on seeded noise.
#include <cstdint>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// Each file has one input on each line, as decimal bytes. A comment may follow them.
int main(int count, char** paths) {
  for (int k = 1; k < count; ++k) {
    std::ifstream file(paths[k]);
    for (std::string line; std::getline(file, line);) {
      std::istringstream numbers(line);
      std::vector<uint8_t> bytes;
      for (int byte = 0; numbers >> byte;) bytes.push_back(byte);
      LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
    }
  }
  std::mt19937 random(1);
  std::vector<uint8_t> bytes(512);
  for (int round = 0; round < 3000; ++round) {
    for (uint8_t& byte : bytes) byte = random();
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
}
