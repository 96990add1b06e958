# Cross-compiles for 64-bit Arm with the conda-forge compiler under SCHUSS_CROSS, and runs the
# results under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(triple aarch64-conda-linux-gnu)
set(CMAKE_CXX_COMPILER $ENV{SCHUSS_CROSS}/bin/${triple}-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L $ENV{SCHUSS_CROSS}/${triple}/sysroot)
