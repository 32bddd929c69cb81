add_executable(selfgate_calls calls.cc)
target_link_libraries(selfgate_calls PRIVATE selfgate)
