add_library(schuss_workload STATIC floor.cpp workload.cpp)
target_include_directories(schuss_workload PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(schuss_workload PUBLIC schuss PRIVATE OpenMP::OpenMP_CXX)

add_executable(schuss_bench steps.cpp)
target_link_libraries(schuss_bench PRIVATE schuss_workload benchmark::benchmark)

add_library(schuss_bridge MODULE bridge.cpp fit_bridge.cpp)
target_link_libraries(schuss_bridge PRIVATE schuss_workload)

foreach(target schuss_workload schuss_bench schuss_bridge)
  schuss_set_flags(${target})
endforeach()

# A peer, built as fast as it goes. `./run bench --peers` installs it and sets the prefix.
if(SCHUSS_ENSMALLEN_PREFIX)
  add_library(schuss_ensmallen MODULE EXCLUDE_FROM_ALL ensmallen_fit.cpp)
  target_include_directories(schuss_ensmallen SYSTEM PRIVATE ${SCHUSS_ENSMALLEN_PREFIX}/include)
  target_compile_definitions(schuss_ensmallen PRIVATE ARMA_NO_DEBUG ARMA_DONT_USE_WRAPPER
                             ENS_DISABLE_TYPE_CHECKS)
  target_compile_options(schuss_ensmallen PRIVATE -march=native -fno-math-errno)
  target_link_libraries(schuss_ensmallen PRIVATE ${SCHUSS_ENSMALLEN_PREFIX}/lib/libopenblas.so.0)
endif()

if(SCHUSS_GGML_PREFIX)
  add_executable(schuss_hosting hosting.cpp)
  schuss_set_flags(schuss_hosting)
  target_link_libraries(schuss_hosting PRIVATE schuss_workload ggml::ggml-cpu ggml::ggml-base)
endif()

if(SCHUSS_MPI)
  add_executable(schuss_cluster cluster.cpp)
  schuss_set_flags(schuss_cluster)
  target_link_libraries(schuss_cluster PRIVATE schuss_workload schuss::mpi)
endif()
