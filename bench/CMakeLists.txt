add_library(schuss_workload STATIC floor.cpp workload.cpp)
target_include_directories(schuss_workload PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(schuss_workload PUBLIC schuss PRIVATE OpenMP::OpenMP_CXX)

add_executable(schuss_bench steps.cpp)
target_link_libraries(schuss_bench PRIVATE schuss_workload benchmark::benchmark)

add_library(schuss_bridge MODULE bridge.cpp)
target_link_libraries(schuss_bridge PRIVATE schuss_workload)

foreach(target schuss_workload schuss_bench schuss_bridge)
  schuss_set_flags(${target})
endforeach()
