# A cross build has no GoogleTest library for its target, so it compiles the sources.
if(CMAKE_CROSSCOMPILING)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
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
