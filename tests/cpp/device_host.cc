#include <selfgate/selfgate.h>

#include <new>

#include "device.h"

namespace selfgate::test {

int DeviceUnderTest() { return SELFGATE_TEST_DEVICE; }
void* Allocate(size_t bytes) { return ::operator new(bytes); }
void Free(void* memory) { ::operator delete(memory); }

}  // namespace selfgate::test
