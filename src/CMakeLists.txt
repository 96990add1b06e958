add_library(schuss STATIC
  optimizer/engine.cpp
  optimizer/lookahead.cpp
  optimizer/loss_scaler.cpp
  optimizer/operands.cpp
  optimizer/optimizer.cpp
  optimizer/rows.cpp
  optimizer/step.cpp
  optimizer/tensor.cpp
  optimizer/update.cpp
  rules/catalog.cpp
  rules/parse.cpp
  runtime/cpu_quota.cpp
  runtime/dispatch.cpp
  runtime/storage.cpp
  runtime/team.cpp
  training/dense_run.cpp
  training/gradient_check.cpp
  training/linear_model.cpp
  training/linear_problem.cpp
  training/minimize.cpp
  training/pacer.cpp
  training/progress.cpp
  training/sampler.cpp
  training/schedule.cpp
  training/session.cpp
  training/shards.cpp
  training/sparse_run.cpp
  training/trainer.cpp)
add_library(schuss::schuss ALIAS schuss)
schuss_set_flags(schuss)
target_include_directories(schuss
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(schuss PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
# Cold, and instantiated for every rule.
set_source_files_properties(rules/parse.cpp PROPERTIES COMPILE_OPTIONS -Os)

# One object for each instruction set, and the only place where its flags apply. The linker keeps
# one arbitrary copy of an inline function, so these objects must share none: they are optimised,
# which inlines the few they use, and kept out of LTO, in every configuration. GCC's jump
# threading would copy the loops' bodies for each mix of formats.
function(schuss_add_target name)
  add_library(schuss_${name} OBJECT targets/${name}.cpp)
  schuss_set_flags(schuss_${name})
  target_include_directories(schuss_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_link_libraries(schuss_${name} PRIVATE schuss_xsimd)
  target_compile_options(schuss_${name} PRIVATE -O2 -fno-lto -fno-tree-vectorize
                         $<$<CXX_COMPILER_ID:GNU>:-fno-thread-jumps> ${ARGN} ${SCHUSS_KERNEL_FLAGS})
  set_target_properties(schuss_${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
  target_sources(schuss PRIVATE $<TARGET_OBJECTS:schuss_${name}>)
  set_property(TARGET schuss APPEND PROPERTY SCHUSS_TARGET_OBJECTS $<TARGET_OBJECTS:schuss_${name}>)
endfunction()

schuss_add_target(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  schuss_add_target(avx2 ${avx2})
  schuss_add_target(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  schuss_add_target(neon)
endif()
