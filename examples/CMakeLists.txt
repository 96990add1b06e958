function(schuss_example name)
  add_executable(${name} ${name}.cpp)
  schuss_set_flags(${name})
  target_link_libraries(${name} PRIVATE schuss::schuss ${ARGN})
endfunction()

# These check their own answers.
foreach(name factorize identify pid valley)
  schuss_example(${name})
endforeach()

schuss_example(demo ZLIB::ZLIB)
schuss_example(network ZLIB::ZLIB schuss_eigen OpenMP::OpenMP_CXX)
# Eigen has no run-time dispatch, and this example's time is nearly all in its products.
if(NOT CMAKE_CROSSCOMPILING)
  target_compile_options(network PRIVATE -march=native -Wno-uninitialized)
endif()
