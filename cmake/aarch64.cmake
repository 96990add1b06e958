# Cross-compiles for 64-bit Arm with the conda-forge compiler under SCHUSS_CROSS, and runs the
# results under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(triple aarch64-conda-linux-gnu)
set(CMAKE_CXX_COMPILER $ENV{SCHUSS_CROSS}/bin/${triple}-g++)
# For the header-only libraries.
set(CMAKE_CXX_FLAGS_INIT "-idirafter /usr/include")
# The C++ and OpenMP runtimes lie outside the sysroot.
file(GLOB CMAKE_BUILD_RPATH $ENV{SCHUSS_CROSS}/lib/gcc/${triple}/*)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L $ENV{SCHUSS_CROSS}/${triple}/sysroot)
