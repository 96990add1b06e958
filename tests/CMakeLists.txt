set(suites capi checkpoint durability fused_step guard guest hosting kernels large linear lookahead loop
           memory minimize optimizer peers precision resume rows rules runtime sampler schedule
           sequences update)
list(TRANSFORM suites APPEND _test.cpp OUTPUT_VARIABLE sources)

add_executable(schuss_tests ${sources} allocations.cpp main.cpp reference.cpp)
schuss_set_flags(schuss_tests)
target_include_directories(schuss_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(schuss_tests PRIVATE schuss schuss_doctest schuss_xxhash OpenMP::OpenMP_CXX)
target_compile_definitions(schuss_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           SCHUSS_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_options(schuss_tests PRIVATE LINKER:--wrap=calloc,--wrap=free)
# The tests take longer to compile than to run.
target_compile_options(schuss_tests PRIVATE $<$<CONFIG:Release>:-O1>)

# C programs leave fields out of an initialiser on purpose.
set_source_files_properties(capi_test.cpp PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

add_executable(schuss_fuzzer EXCLUDE_FROM_ALL load_fuzzer.cpp)
schuss_set_flags(schuss_fuzzer)
target_link_libraries(schuss_fuzzer PRIVATE schuss schuss_xxhash -fsanitize=fuzzer)

list(REMOVE_ITEM suites large)
foreach(suite ${suites})
  add_test(NAME ${suite} COMMAND schuss_tests --source-file=*/${suite}_test.cpp)
  set_tests_properties(${suite} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

add_executable(schuss_fingerprint fingerprint.cpp)
schuss_set_flags(schuss_fingerprint)
target_link_libraries(schuss_fingerprint PRIVATE schuss)
set(fingerprint ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:schuss_fingerprint>)
add_test(NAME same_bits COMMAND ${CMAKE_COMMAND} "-DPROGRAM=${fingerprint}"
         -DOUTPUT=${PROJECT_BINARY_DIR}/fingerprint.txt -P ${CMAKE_CURRENT_SOURCE_DIR}/same_bits.cmake)

get_target_property(objects schuss SCHUSS_TARGET_OBJECTS)
add_test(NAME symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${objects}"
         -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)

foreach(way find_package FetchContent pkg-config)
  add_test(NAME consumer_${way} COMMAND ${CMAKE_COMMAND} -DWAY=${way} -DSOURCE=${PROJECT_SOURCE_DIR}
           -DBUILD=${PROJECT_BINARY_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${way}
           -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} -DNM=${CMAKE_NM}
           "-DOBJECTS=${objects}" -DWITH_MPI=${SCHUSS_MPI}
           -P ${CMAKE_CURRENT_SOURCE_DIR}/consumer.cmake)
  set_tests_properties(consumer_${way} PROPERTIES LABELS consumer)
endforeach()
set_tests_properties(same_bits PROPERTIES FIXTURES_SETUP fingerprint)
set_tests_properties(consumer_FetchContent PROPERTIES FIXTURES_REQUIRED fingerprint)

if(SCHUSS_MPI)
  add_executable(schuss_mpi_tests mpi/main.cpp mpi/minimize_test.cpp mpi/sharded_test.cpp)
  schuss_set_flags(schuss_mpi_tests)
  target_link_libraries(schuss_mpi_tests PRIVATE schuss::mpi schuss_doctest schuss_xxhash)
  target_compile_definitions(schuss_mpi_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
  target_compile_options(schuss_mpi_tests PRIVATE $<$<CONFIG:Release>:-O1>)
  foreach(ranks 1 2 3 5)
    add_test(NAME mpi_${ranks} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpi/on_this_machine ${ranks}
             $<TARGET_FILE:schuss_mpi_tests> --minimal)
    set_tests_properties(mpi_${ranks} PROPERTIES TIMEOUT 100 RUN_SERIAL ON LABELS mpi
                         ENVIRONMENT "OMP_WAIT_POLICY=passive;ASAN_OPTIONS=detect_leaks=0")
  endforeach()
endif()

# Never built. It gives clang-tidy the flags for the outside projects' sources.
add_library(schuss_consumers OBJECT EXCLUDE_FROM_ALL consumer/main.cpp consumer/mpi.cpp)
target_link_libraries(schuss_consumers PRIVATE schuss $<TARGET_NAME_IF_EXISTS:schuss::mpi>)
set_target_properties(schuss_consumers PROPERTIES CXX_EXTENSIONS OFF)
