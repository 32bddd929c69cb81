set(SELFGATE_GTEST_SOURCE "" CACHE PATH "GoogleTest's sources, where no library of it is installed")
if(SELFGATE_GTEST_SOURCE)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${SELFGATE_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

# The tests that any back end has to pass.
add_library(selfgate_device_tests OBJECT cpp/accuracy_test.cc cpp/cases_test.cc
  cpp/channel_test.cc cpp/invariance_test.cc cpp/quantized_test.cc)
target_link_libraries(selfgate_device_tests PUBLIC selfgate_options GTest::gtest_main)
target_compile_options(selfgate_device_tests PRIVATE -O1)

add_executable(selfgate_tests cpp/device_host.cc cpp/batch_norm_test.cc cpp/errors_test.cc
  cpp/threads_test.cc)
target_compile_definitions(selfgate_tests PRIVATE SELFGATE_TEST_DEVICE=SELFGATE_CPU)
target_compile_options(selfgate_tests PRIVATE -O1)
target_link_libraries(selfgate_tests PRIVATE selfgate_device_tests selfgate)
add_test(NAME accuracy COMMAND selfgate_tests --gtest_filter=Accuracy*)
add_test(NAME kernels COMMAND selfgate_tests --gtest_filter=-Accuracy*:Large.*:Fork.*)
add_test(NAME fork COMMAND selfgate_tests --gtest_filter=Fork.*)
add_test(NAME large COMMAND selfgate_tests --gtest_filter=Large.*)

add_executable(selfgate_sweep cpp/sweep.cc)
target_link_libraries(selfgate_sweep PRIVATE selfgate selfgate_options Threads::Threads)
# The rule is tightest where the curves have their minima and inflections.
add_test(NAME dense COMMAND selfgate_sweep -2.5 -0.5)

option(SELFGATE_FUZZ "Link the fuzz targets with libFuzzer, and not with their replay" OFF)
foreach(name views graphs)
  add_executable(selfgate_fuzz_${name} fuzz/${name}.cc ${selfgate_objects})
  target_link_libraries(selfgate_fuzz_${name} PRIVATE selfgate_options ${selfgate_libraries})
  if(SELFGATE_FUZZ)
    target_link_options(selfgate_fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(selfgate_fuzz_${name} PRIVATE fuzz/replay.cc)
    file(GLOB kept_inputs CONFIGURE_DEPENDS fuzz/${name}.txt)
    add_test(NAME fuzz_${name} COMMAND selfgate_fuzz_${name} ${kept_inputs})
  endif()
endforeach()
target_link_libraries(selfgate_fuzz_graphs PRIVATE selfgate_analysis)

# Compiled here only so that the linter sees them. test_install.py builds them as a user would.
add_library(selfgate_examples OBJECT ../examples/installed/swiglu.cc ../examples/installed/silu.c)
target_link_libraries(selfgate_examples PRIVATE selfgate)

# The CUDA kernels as plain C++, over a simulated grid.
add_executable(selfgate_simulated_tests cpp/device_host.cc cpp/simulated/runtime.cc
  cpp/simulated/indexing_test.cc ${selfgate_cuda_kernels} ${selfgate_cpu_objects})
set_source_files_properties(${selfgate_cuda_kernels} PROPERTIES LANGUAGE CXX)
target_include_directories(selfgate_simulated_tests BEFORE PRIVATE cpp/simulated)
target_compile_definitions(selfgate_simulated_tests PRIVATE SELFGATE_TEST_DEVICE=SELFGATE_CUDA)
target_compile_options(selfgate_simulated_tests PRIVATE -Og ${selfgate_formula_options})
target_link_libraries(selfgate_simulated_tests PRIVATE selfgate_device_tests Threads::Threads)
add_test(NAME simulated_cuda COMMAND selfgate_simulated_tests
  --gtest_filter=-Large.*:*.LargeOutputs*)

if(SELFGATE_CUDA)
  add_executable(selfgate_gpu_tests cpp/device_cuda.cc)
  target_link_libraries(selfgate_gpu_tests PRIVATE selfgate_device_tests selfgate CUDA::cudart_static)
endif()
