# Builds and runs consumer/ in WORK. For WAY find_package, it installs BUILD and moves the prefix.
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
file(COPY ${SOURCE}/tests/consumer DESTINATION ${WORK})
if(WAY STREQUAL find_package)
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed)
  file(RENAME ${WORK}/installed ${WORK}/moved)
  set(options -DCMAKE_PREFIX_PATH=${WORK}/moved)
else()
  set(options -DSCHUSS_SOURCE=${SOURCE})
endif()
run(${CMAKE_COMMAND} -S ${WORK}/consumer -B ${WORK}/build -G ${GENERATOR} -DWAY=${WAY} ${options}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=-ffast-math)
run(${CMAKE_COMMAND} --build ${WORK}/build)
run(${WORK}/build/consumer)
