/* SCHUSS_API marks what the shared library exports. Linked statically, schuss exports nothing. */
#pragma once

#ifdef SCHUSS_SHARED
#define SCHUSS_API __attribute__((visibility("default")))
#else
#define SCHUSS_API
#endif
