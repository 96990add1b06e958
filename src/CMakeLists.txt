# Seldom run, or long chains of templates: small code matters more here than fast code.
set(cold_sources
  checkpoint/file.cpp
  optimizer/checkpoint.cpp
  rules/text.cpp
  runtime/cpu_quota.cpp
  training/minimize.cpp
  training/stopping.cpp)
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

if(SCHUSS_SHARED)
  add_library(schuss SHARED)
  target_compile_definitions(schuss PUBLIC SCHUSS_SHARED)
  set_target_properties(schuss PROPERTIES VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_options(schuss PRIVATE
                      $<$<NOT:$<PLATFORM_ID:Darwin>>:LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map>)
else()
  add_library(schuss STATIC)
endif()
add_library(schuss::schuss ALIAS schuss)
target_sources(schuss PRIVATE ${cold_sources}
  checkpoint/archive.cpp
  checkpoint/header.cpp
  checkpoint/record.cpp
  optimizer/operands.cpp
  optimizer/update.cpp
  rules/catalog.cpp
  runtime/dispatch.cpp
  runtime/storage.cpp
  runtime/team.cpp
  support/check.cpp
  training/schedule.cpp)

# A layer's files share their headers, so as one they compile in a third of the time.
function(schuss_add_layer folder)
  list(TRANSFORM ARGN REPLACE ".+" "${folder}/\\0.cpp" OUTPUT_VARIABLE sources)
  target_sources(schuss PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endfunction()
schuss_add_layer(capi base fitting models optimizer rules schedules update)
schuss_add_layer(optimizer engine lookahead loss_scaler optimizer rows step tensor)
schuss_add_layer(training dense_run gradient_check linear_model linear_problem pacer peer_run
                 progress sampler session shards sparse_run trainer)
# The tools that read compile commands need one for each file.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(schuss PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endif()

schuss_set_flags(schuss)
set_target_properties(schuss PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(schuss PRIVATE -ffunction-sections)
target_include_directories(schuss
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(schuss SYSTEM PRIVATE
                           $<TARGET_PROPERTY:schuss_json,INTERFACE_INCLUDE_DIRECTORIES>
                           $<TARGET_PROPERTY:schuss_xxhash,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(schuss PRIVATE Threads::Threads)
set_property(SOURCE runtime/dispatch.cpp PROPERTY COMPILE_DEFINITIONS
             SCHUSS_VERSION_TEXT="${PROJECT_VERSION}")
if(SCHUSS_OPENMP)
  target_sources(schuss PRIVATE runtime/openmp.cpp)
  target_link_libraries(schuss PRIVATE OpenMP::OpenMP_CXX)
else()
  target_sources(schuss PRIVATE runtime/no_openmp.cpp)
endif()

# One object for each instruction set, and the only place where its flags apply. The linker keeps
# one arbitrary copy of an inline function, so these objects must share none: they are optimised,
# which inlines the few they use, and kept out of LTO, in every configuration. GCC's jump
# threading would copy the loops' bodies for each mix of options.
function(schuss_add_target name)
  add_library(schuss_${name} OBJECT targets/${name}.cpp)
  schuss_set_flags(schuss_${name})
  target_include_directories(schuss_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_link_libraries(schuss_${name} PRIVATE schuss_xsimd)
  target_compile_options(schuss_${name} PRIVATE -O2 -fno-lto -fno-tree-vectorize
                         $<$<CXX_COMPILER_ID:GNU>:-fno-thread-jumps> ${ARGN} ${SCHUSS_KERNEL_FLAGS})
  set_target_properties(schuss_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden
                        INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
  target_sources(schuss PRIVATE $<TARGET_OBJECTS:schuss_${name}>)
  set_property(TARGET schuss APPEND PROPERTY SCHUSS_TARGET_OBJECTS $<TARGET_OBJECTS:schuss_${name}>)
  set_property(SOURCE runtime/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS SCHUSS_WITH_${name})
endfunction()

set(unknown ${SCHUSS_TARGETS})
list(REMOVE_ITEM unknown portable avx2 avx512 neon)
if(unknown)
  message(FATAL_ERROR "SCHUSS_TARGETS has ${unknown}; it may have portable, avx2, avx512 and neon")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  # A build for AVX-512 should not fall to scalar code on an older CPU.
  if(SCHUSS_TARGETS MATCHES avx)
    schuss_add_target(avx2 ${avx2})
  endif()
  if(avx512 IN_LIST SCHUSS_TARGETS)
    # Generic tuning spills a loop's flags to mask registers, whose tests delay the arithmetic.
    schuss_add_target(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mtune=znver5)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$" AND neon IN_LIST SCHUSS_TARGETS)
  schuss_add_target(neon)
endif()
schuss_add_target(portable)

if(SCHUSS_MPI)
  add_subdirectory(mpi)
endif()
