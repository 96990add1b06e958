# A project outside schuss. WAY is find_package, add_subdirectory or FetchContent.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

set(flags_before "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
if(WAY STREQUAL find_package)
  find_package(schuss 0.1 REQUIRED)
elseif(WAY STREQUAL add_subdirectory)
  add_subdirectory(${SCHUSS_SOURCE} schuss)
else()
  include(FetchContent)
  FetchContent_Declare(schuss SOURCE_DIR ${SCHUSS_SOURCE})
  FetchContent_MakeAvailable(schuss)
endif()

get_target_property(leaked schuss::schuss INTERFACE_COMPILE_OPTIONS)
if(leaked OR TARGET schuss_tests
   OR NOT flags_before STREQUAL "${CMAKE_CXX_FLAGS}|${CMAKE_BUILD_TYPE}|${CMAKE_CXX_STANDARD}")
  message(FATAL_ERROR "schuss has changed its parent's build")
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE schuss::schuss)
