# Private flags for every target of this project.
function(schuss_set_flags target)
  # The public headers keep to C++20, so that they do not choose a host's standard.
  target_compile_features(${target} PRIVATE cxx_std_23 INTERFACE cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  # The same bits everywhere need IEEE arithmetic as written, whatever a parent project asks for.
  target_compile_options(${target} PRIVATE -fno-fast-math -ffp-contract=off -fno-math-errno)
  if(PROJECT_IS_TOP_LEVEL)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wconversion -Wshadow)
  endif()
endfunction()
