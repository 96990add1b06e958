/* The version of the headers, for C and C++. The build reads it from here. */
#pragma once

#define SCHUSS_VERSION_MAJOR 0
#define SCHUSS_VERSION_MINOR 1
#define SCHUSS_VERSION_PATCH 0
