# Fails if one of the per-target OBJECTS defines anything for the linker but its table, or runs
# code at start-up. Either could execute wide instructions on a CPU without them.
foreach(object ${OBJECTS})
  execute_process(COMMAND ${NM} --defined-only --demangle ${object}
                  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9a-f]+ [A-Zuvw] [^\n]*" shared "${listing}")
  list(FILTER shared EXCLUDE REGEX " V DW\\.ref\\.| __odr_asan") # Pointers and flags, not code.
  if(NOT shared MATCHES "^[0-9a-f]+ [DR] schuss::detail::[a-z0-9]+_kernels$")
    message(FATAL_ERROR "${object} shares more than its table: ${shared}")
  endif()
  if(listing MATCHES "_GLOBAL__sub_I|__cxx_global_var_init")
    message(FATAL_ERROR "${object} has a dynamic initialiser")
  endif()
endforeach()
