# The CUDA back end. Code for sm_90 comes with its PTX, which later GPUs compile when they load it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
# CMake learned of nvcc's C++20 only after the 3.25.1 that Debian 12 has.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12 REQUIRED)

add_library(selfgate_cuda OBJECT ${selfgate_cuda_kernels} src/cuda/runtime.cc)
set_target_properties(selfgate_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
target_compile_options(selfgate_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false
  -Xfatbin=-compress-all -Xptxas=--warn-on-local-memory-usage,--warn-on-spills>)
target_link_libraries(selfgate_cuda PRIVATE CUDA::cudart_static)
list(APPEND selfgate_libraries CUDA::cudart_static)
