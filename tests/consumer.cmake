# Builds and runs the programs of consumer/ in WORK, against schuss taken in one WAY.
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(build_with_cmake)
  run(${CMAKE_COMMAND} -S ${WORK}/consumer -B ${WORK}/build -G ${GENERATOR} -DWAY=${WAY}
      -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=-ffast-math ${ARGN})
  run(${CMAKE_COMMAND} --build ${WORK}/build)
  run(${WORK}/build/consumer)
  run(${WORK}/build/c_consumer)
endfunction()

# The CPack archive, unpacked where it was not built for.
function(unpack_package)
  run(${CMAKE_CPACK_COMMAND} --config ${BUILD}/CPackConfig.cmake -B ${WORK}/package)
  file(GLOB archive ${WORK}/package/*.tar.gz)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${WORK}/unpacked)
  file(GLOB prefix ${WORK}/unpacked/*)
  file(RENAME ${prefix} ${WORK}/moved)
endfunction()

file(REMOVE_RECURSE ${WORK})
file(COPY ${SOURCE}/tests/consumer DESTINATION ${WORK})

if(WAY STREQUAL find_package)
  unpack_package()
  build_with_cmake(-DCMAKE_PREFIX_PATH=${WORK}/moved -DWITH_MPI=${WITH_MPI})
  if(WITH_MPI)
    run(${SOURCE}/tests/mpi/on_this_machine 2 ${WORK}/build/mpi_consumer)
  endif()

elseif(WAY STREQUAL pkg-config)
  unpack_package()
  file(GLOB_RECURSE description ${WORK}/moved/schuss.pc)
  execute_process(COMMAND pkg-config --cflags --libs ${description} OUTPUT_VARIABLE printed
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(flags UNIX_COMMAND "${printed}")
  set(strict -pedantic -Wall -Wextra -Werror)
  run(cc -std=c99 ${strict} -fsyntax-only -I${SOURCE}/include -include schuss/schuss.h -xc /dev/null)
  run(cc -std=c23 ${strict} ${WORK}/consumer/main.c ${flags} -Wl,--gc-sections -o ${WORK}/c)
  run(${WORK}/c)
  run(${NM} ${WORK}/c OUTPUT_FILE ${WORK}/symbols)
  file(READ ${WORK}/symbols symbols)
  string(REGEX MATCHALL "[a-z0-9]+\\.cpp" targets "${OBJECTS}")
  foreach(target ${targets})
    string(REPLACE .cpp _kernels table ${target})
    if(NOT symbols MATCHES ${table})
      message(FATAL_ERROR "The link dropped ${table}")
    endif()
  endforeach()
  file(WRITE ${WORK}/engine.cpp "#include <schuss/schuss.h>\n"
       "int main() { return schuss_set_target(\"none\") != SCHUSS_REFUSED; }\n")
  run(${COMPILER} -std=c++11 -fno-exceptions -fno-rtti ${WORK}/engine.cpp ${flags} -o ${WORK}/engine)
  run(${WORK}/engine)

else()
  # A repository of the sources as they are now. This build is also the one that is shared and has
  # no OpenMP.
  file(COPY ${SOURCE}/CMakeLists.txt ${SOURCE}/cmake ${SOURCE}/include ${SOURCE}/src DESTINATION ${WORK}/origin)
  set(git git -C ${WORK}/origin -c user.name=schuss -c user.email=schuss@example.invalid -c commit.gpgsign=false)
  run(${git} init --quiet --initial-branch=snapshot)
  run(${git} add .)
  run(${git} commit --quiet --message=snapshot)
  build_with_cmake(-DSCHUSS_URL=file://${WORK}/origin -DSCHUSS_SHARED=ON -DSCHUSS_OPENMP=OFF
                   -DSCHUSS_TARGETS=portable -DFINGERPRINT=${SOURCE}/tests/fingerprint.cpp)
  run(${WORK}/build/fingerprint 2 OUTPUT_FILE ${WORK}/fingerprint.txt)
  run(${CMAKE_COMMAND} -E compare_files ${WORK}/fingerprint.txt ${BUILD}/fingerprint.txt)

  set(library ${WORK}/build/_deps/schuss-build/src/libschuss.so)
  run(${NM} --dynamic --demangle ${library} OUTPUT_FILE ${WORK}/symbols)
  file(STRINGS ${WORK}/symbols exported REGEX "^[0-9a-f]+ ")
  list(FILTER exported EXCLUDE REGEX " [Tu] schuss(_[a-z_]+|::[A-Z]|::[a-z0-9_]+[[(]|::schedule::|::detail::TrainerBase)|for schuss::(File)?Error$")
  file(STRINGS ${WORK}/symbols openmp REGEX "omp_|GOMP_|kmpc_")
  if(exported OR openmp)
    message(FATAL_ERROR "${library} exports or needs too much: ${exported} ${openmp}")
  endif()
endif()
