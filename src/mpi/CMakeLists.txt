add_library(schuss_mpi STATIC minimize.cpp sharded_optimizer.cpp sharded_step.cpp traffic.cpp world.cpp)
add_library(schuss::mpi ALIAS schuss_mpi)
set_target_properties(schuss_mpi PROPERTIES EXPORT_NAME mpi CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
schuss_set_flags(schuss_mpi)
target_include_directories(schuss_mpi PRIVATE ..)
target_link_libraries(schuss_mpi PUBLIC schuss MPI::MPI_CXX)
# MPI's own C++ bindings left the standard in version 3.
target_compile_definitions(schuss_mpi PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
