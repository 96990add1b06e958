# Each dependency is the installed one if there is one, and otherwise a pinned release.
include(FetchContent)

# Defines schuss_<name>, which carries the include folder of a header-only library. No project of
# theirs is configured, so nothing reaches a parent project or the installed package.
function(schuss_header_library name header repository commit folder)
  find_path(SCHUSS_${name}_INCLUDE_DIR ${header})
  set(headers ${SCHUSS_${name}_INCLUDE_DIR})
  if(NOT headers)
    FetchContent_Declare(schuss_${name} GIT_REPOSITORY ${repository} GIT_TAG ${commit}
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(schuss_${name})
    string(TOLOWER schuss_${name} content)
    set(headers ${${content}_SOURCE_DIR}/${folder})
  endif()
  add_library(schuss_${name} INTERFACE IMPORTED)
  target_include_directories(schuss_${name} INTERFACE ${headers})
endfunction()

if(SCHUSS_OPENMP OR SCHUSS_BUILD_EXAMPLES OR SCHUSS_BUILD_BENCHMARKS)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
endif()
find_package(Threads REQUIRED)
if(SCHUSS_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 REQUIRED COMPONENTS CXX)
endif()
schuss_header_library(xsimd xsimd/xsimd.hpp https://github.com/xtensor-stack/xsimd.git
                      e88a72831858123924f7118f345dfe5d70d95991 include) # 14.3.0
schuss_header_library(json nlohmann/json.hpp https://github.com/nlohmann/json.git v3.12.0 include)
schuss_header_library(xxhash xxhash.h https://github.com/Cyan4973/xxHash.git v0.8.3 .)

if(SCHUSS_BUILD_TESTS)
  schuss_header_library(doctest doctest/doctest.h https://github.com/doctest/doctest.git v2.5.2 .)
endif()

if(SCHUSS_BUILD_EXAMPLES OR SCHUSS_BUILD_BENCHMARKS)
  find_package(ZLIB REQUIRED)
  find_path(SCHUSS_eigen_INCLUDE_DIR Eigen/Core PATH_SUFFIXES eigen3)
  schuss_header_library(eigen Eigen/Core https://gitlab.com/libeigen/eigen.git 5.0.1 .)
  if(SCHUSS_GGML_PREFIX)
    find_package(ggml REQUIRED PATHS ${SCHUSS_GGML_PREFIX} NO_DEFAULT_PATH)
  endif()
endif()

if(SCHUSS_BUILD_BENCHMARKS)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  FetchContent_Declare(benchmark GIT_REPOSITORY https://github.com/google/benchmark.git
                       GIT_TAG v1.9.5 FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(benchmark)
endif()
