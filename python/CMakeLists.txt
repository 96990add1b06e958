find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS src/arrays.cpp src/fitting.cpp src/models.cpp
                    src/module.cpp src/optimizer.cpp src/rules.cpp src/torch_binding.cpp)
schuss_set_flags(_core)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE schuss::schuss)
nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

install(TARGETS _core DESTINATION schuss)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION schuss)
