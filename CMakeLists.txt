cmake_minimum_required(VERSION 3.25)
file(STRINGS include/selfgate/selfgate.h version_line REGEX "define SELFGATE_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(selfgate VERSION ${version} LANGUAGES C CXX)

option(SELFGATE_PYTHON "Build the Python module" OFF)
option(SELFGATE_TESTS "Build the tests and benchmarks" OFF)
option(SELFGATE_CUDA "Build the CUDA back end" OFF)
option(SELFGATE_SHARED "Build a shared library rather than a static one" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
find_package(Threads REQUIRED)

# The formulas need every rounding as written, even in a project built with -ffast-math.
add_library(selfgate_options INTERFACE)
target_include_directories(selfgate_options INTERFACE include src)
target_compile_options(selfgate_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -fno-fast-math -ffp-contract=off -fno-math-errno
    -fno-semantic-interposition>)

# The formulas inline into thousands of temporaries, and checking each reference to one takes a
# sanitized build from seconds to an hour. Accesses to the arrays are still checked.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  set(selfgate_formula_options -fno-sanitize-address-use-after-scope
    -fno-sanitize=null,alignment,object-size,vptr,pointer-overflow)
endif()
# They have no branches for a fuzzer to learn from.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  list(APPEND selfgate_formula_options -fno-sanitize=fuzzer-no-link)
endif()

include(cmake/CpuKernels.cmake)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cc)
add_library(selfgate_api OBJECT ${api_sources} src/cpu/dispatch.cc)
target_link_libraries(selfgate_api PRIVATE selfgate_options)
list(APPEND selfgate_objects $<TARGET_OBJECTS:selfgate_api>)
set(selfgate_libraries Threads::Threads)

# The tests put a simulated CUDA back end on these.
set(selfgate_cpu_objects ${selfgate_objects})
file(GLOB selfgate_cuda_kernels CONFIGURE_DEPENDS src/cuda/*.cu)
if(SELFGATE_CUDA)
  include(cmake/Cuda.cmake)
else()
  add_library(selfgate_cuda OBJECT src/cuda/absent.cc)
endif()
target_link_libraries(selfgate_cuda PRIVATE selfgate_options)
list(APPEND selfgate_objects $<TARGET_OBJECTS:selfgate_cuda>)

if(SELFGATE_SHARED)
  add_library(selfgate SHARED ${selfgate_objects})
  # The pool's threads run the library's code for as long as the process lives.
  target_link_options(selfgate PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
else()
  add_library(selfgate STATIC ${selfgate_objects})
endif()
add_library(selfgate::selfgate ALIAS selfgate)
set_target_properties(selfgate PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_compile_features(selfgate INTERFACE cxx_std_20)
target_link_libraries(selfgate PRIVATE ${selfgate_libraries})
target_include_directories(selfgate INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
include(cmake/Install.cmake)

# What knows about models. It is no part of the kernel library.
if(SELFGATE_PYTHON OR SELFGATE_TESTS)
  file(GLOB analysis_sources CONFIGURE_DEPENDS
    src/statistics/*.cc src/graph/*.cc src/calibrate/*.cc src/fidelity/*.cc src/doctor/*.cc)
  add_library(selfgate_analysis OBJECT ${analysis_sources})
  target_link_libraries(selfgate_analysis PUBLIC selfgate_options)
endif()
if(SELFGATE_PYTHON)
  add_subdirectory(python)
endif()
if(SELFGATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
