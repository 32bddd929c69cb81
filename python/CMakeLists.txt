find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources} ${selfgate_objects})
target_link_libraries(_core PRIVATE selfgate_analysis Python::NumPy ${selfgate_libraries})
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/stubs)
add_custom_command(OUTPUT ${stubs}/_core/__init__.pyi DEPENDS _core
  COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen -q -r -i $<TARGET_FILE_DIR:_core> -m _core -O ${stubs}
  COMMAND sed -i "s/^import _core/from selfgate import _core/" ${stubs}/_core/adapters.pyi VERBATIM)
add_custom_target(_core_stub ALL DEPENDS ${stubs}/_core/__init__.pyi)

install(TARGETS _core DESTINATION selfgate COMPONENT python)
install(DIRECTORY ${stubs}/_core DESTINATION selfgate COMPONENT python)
