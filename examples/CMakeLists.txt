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

find_path(SCHUSS_armadillo_INCLUDE_DIR armadillo)
if(SCHUSS_armadillo_INCLUDE_DIR)
  schuss_example(matrices schuss_eigen)
  target_include_directories(matrices SYSTEM PRIVATE ${SCHUSS_armadillo_INCLUDE_DIR})
  target_compile_definitions(matrices PRIVATE ARMA_DONT_USE_WRAPPER)
endif()

if(SCHUSS_GGML_PREFIX)
  schuss_example(ggml_host ggml::ggml-cpu ggml::ggml-base)
endif()

if(SCHUSS_MPI)
  schuss_example(cluster schuss::mpi ZLIB::ZLIB)
endif()
