# Compiles src/cpu once for each instruction set, and lists the results in selfgate_objects.
# Only Highway's headers are used, so nothing links against it.
find_path(SELFGATE_HIGHWAY_DIR hwy/highway.h DOC "The folder that holds hwy/, 1.0.3 or later")
if(NOT SELFGATE_HIGHWAY_DIR)
  message(STATUS "Highway is not installed: downloading 1.4.0")
  include(FetchContent)
  FetchContent_Declare(highway
    GIT_REPOSITORY https://github.com/google/highway.git
    GIT_TAG 2607d3b5b0113992fe84d3848859eae13b3b52c1
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(highway)
  set(SELFGATE_HIGHWAY_DIR ${highway_SOURCE_DIR})
endif()
# A folder of its own keeps the rest of /usr/include out of a cross build.
set(highway_include ${PROJECT_BINARY_DIR}/highway)
file(MAKE_DIRECTORY ${highway_include})
file(CREATE_LINK ${SELFGATE_HIGHWAY_DIR}/hwy ${highway_include}/hwy SYMBOLIC)

function(selfgate_add_target name)
  set(library selfgate_${name})
  add_library(${library} OBJECT
    src/cpu/format_f32.cc src/cpu/format_f64.cc src/cpu/format_f16.cc src/cpu/format_bf16.cc
    src/cpu/target.cc)
  target_link_libraries(${library} PRIVATE selfgate_options)
  target_include_directories(${library} SYSTEM PRIVATE ${highway_include})
  target_compile_definitions(${library} PRIVATE SELFGATE_TARGET=${name}
    HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES HWY_IS_DEBUG_BUILD=0)
  # Optimised even in a debug build: a helper left out of line could be shared between targets.
  target_compile_options(${library} PRIVATE -O2 -Wno-psabi ${selfgate_formula_options} ${ARGN})
  # Keeps GCC from undoing the interleaving of each pair of vectors.
  target_compile_options(${library} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  set(selfgate_objects ${selfgate_objects} $<TARGET_OBJECTS:${library}> PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=znver3)
  selfgate_add_target(ssse3 -march=x86-64 -mssse3)
  selfgate_add_target(avx2 -march=x86-64 ${avx2_flags})
  selfgate_add_target(avx512 -march=x86-64 ${avx2_flags}
    -mavx512f -mavx512vl -mavx512dq -mavx512bw -mavx512cd)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway marks its NEON functions +crypto. No such instruction is used.
  selfgate_add_target(neon -march=armv8-a+crypto)
else()
  message(FATAL_ERROR "selfgate needs x86-64 or 64-bit Arm, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()
