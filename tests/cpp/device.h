// The same tests run on each back end. A test program links one of the device_*.cc files.
#pragma once

#include <cstddef>

namespace selfgate::test {

int DeviceUnderTest();

// Memory that both the host and the device can use.
void* Allocate(size_t bytes);
void Free(void* memory);

}  // namespace selfgate::test
