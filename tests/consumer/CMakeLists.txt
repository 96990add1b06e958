# A project outside schuss. WAY is find_package or FetchContent, which calls add_subdirectory.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES C CXX)

set(flags_before "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
if(WAY STREQUAL find_package)
  find_package(schuss 0.1 REQUIRED)
else()
  include(FetchContent)
  FetchContent_Declare(schuss GIT_REPOSITORY ${SCHUSS_URL} GIT_TAG snapshot)
  FetchContent_MakeAvailable(schuss)
endif()

get_target_property(leaked schuss::schuss INTERFACE_COMPILE_OPTIONS)
if(leaked OR TARGET schuss_tests
   OR NOT flags_before STREQUAL "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
  message(FATAL_ERROR "schuss has changed its parent's build")
endif()

link_libraries(schuss::schuss)
add_executable(consumer main.cpp)
add_executable(c_consumer main.c)
# A host's shared library needs position-independent code.
add_library(plugin MODULE main.cpp)

if(WITH_MPI)
  add_executable(mpi_consumer mpi.cpp)
  target_link_libraries(mpi_consumer PRIVATE schuss::mpi)
endif()

if(FINGERPRINT)
  add_executable(fingerprint ${FINGERPRINT})
  target_compile_options(fingerprint PRIVATE -O1 -fno-fast-math -ffp-contract=off)
  target_link_options(fingerprint PRIVATE -fno-fast-math)
endif()
